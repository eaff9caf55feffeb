"""The compiled graph in an .om file, and the attributes of its parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from typing import Any

from npumux.core.errors import BadArtifact
from npumux.formats.files import damaged
from npumux.formats.om.container import Partition, partition_tables, read_header
from npumux.formats.protobuf import Schema

GRAPH_PARTITION = 0

SCHEMA = Schema(
    {
        "Model": {1: "string name", 7: "repeated Graph graphs", 11: "repeated Entry attrs"},
        "Graph": {6: "repeated Op ops"},
        "Op": {
            1: "string name",
            2: "string type",
            10: "repeated Entry attrs",
            24: "repeated string source_names",
            25: "repeated int64 source_indexes",
            33: "repeated Tensor inputs",
            34: "repeated Tensor outputs",
        },
        "Tensor": {
            2: "int32 dtype",
            3: "Shape shape",
            4: "string layout",
            5: "repeated Entry attrs",
            10: "int64 size",
        },
        "Shape": {1: "repeated int64 dims"},
        "Entry": {1: "string key", 2: "Attr value"},
        "Attr": {1: "List list", 2: "bytes text", 3: "int64 integer"},
        "List": {2: "repeated bytes texts", 3: "repeated int64 integers", 5: "repeated bool flags"},
    }
)


@dataclass(frozen=True)
class Interning:
    """Recent compilers store attribute names, and some text values, once for the whole model."""

    names: Sequence[str] = ()
    values: Sequence[str] = ()
    has_interned_value: Sequence[bool] = ()  # for each name

    def expand(self, key: str) -> tuple[str, bool]:
        """The attribute's name, and whether its integers stand for `values`."""
        if not (self.names and key.startswith("\0")):
            return key, False
        digits = key[1:6]  # in base 127, each plus 1, the least significant first
        position = sum((ord(digit) - 1) * 127**place for place, digit in enumerate(digits))
        if not 0 <= position < min(len(self.names), len(self.has_interned_value)):
            raise damaged("an attribute's name is missing from the model's table of names")
        return self.names[position], self.has_interned_value[position]

    def value(self, position: int) -> str:
        if not 0 <= position < len(self.values):
            raise damaged("an attribute's value is missing from the model's table of values")
        return self.values[position]


class Attrs:
    """The attributes of a model, an operator or a tensor. A missing one is None or empty."""

    def __init__(self, owner: Any, interning: Interning) -> None:
        self._interning = interning
        self._values: dict[str, Any] = {}
        self._interned: set[str] = set()
        for entry in owner.attrs:
            name, interned = interning.expand(entry.key)
            self._values[name] = entry.value
            if interned:
                self._interned.add(name)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def integer(self, name: str) -> int | None:
        return self._values[name].integer if name in self else None

    def integers(self, name: str) -> tuple[int, ...]:
        return tuple(self._values[name].list.integers) if name in self else ()

    def flags(self, name: str) -> tuple[bool, ...]:
        return tuple(self._values[name].list.flags) if name in self else ()

    def text(self, name: str) -> str | None:
        """For the model's own attributes, which are never interned."""
        return (_decode(self._values[name].text) or None) if name in self else None

    def texts(self, name: str) -> list[str]:
        if name in self._interned:
            return [self._interning.value(position) for position in self.integers(name)]
        return [_decode(text) for text in self._values[name].list.texts] if name in self else []


class Model:
    """One graph partition. Operators and tensors are the protobuf messages of SCHEMA."""

    def __init__(self, file: BufferedReader, partitions: Sequence[Partition]) -> None:
        found = next((each for each in partitions if each.type == GRAPH_PARTITION), None)
        if found is None:
            raise BadArtifact(
                "it has no graph of its own, like a bundle or a flow model; "
                "compile each model to a file of its own"
            )
        message = SCHEMA.read(file, found.start, found.size_bytes)
        if not message.graphs:
            raise damaged("its graph is empty")
        self.name: str = message.name
        self.root_ops = list(message.graphs[0].ops)
        self.ops = [op for graph in message.graphs for op in graph.ops]
        self.attrs = Attrs(message, Interning())
        self.interned = "om_compress_version" in self.attrs
        self._interning = Interning(
            names=self.attrs.texts("attr_name_enum"),
            values=self.attrs.texts("attr_value_enum"),
            has_interned_value=self.attrs.flags("attrs_use_string_value"),
        )

    def attrs_of(self, owner: Any) -> Attrs:
        return Attrs(owner, self._interning)


def read_ops(file: BufferedReader) -> Iterator[tuple[str, str, Attrs]]:
    """The name, type and attributes of every operator in the file."""
    for partitions in partition_tables(file, read_header(file)):
        model = Model(file, partitions)
        for op in model.ops:
            yield op.name, op.type, model.attrs_of(op)


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")
