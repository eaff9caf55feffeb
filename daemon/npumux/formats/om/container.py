"""The header and partition tables around an .om file's graph and weights."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from typing import NamedTuple

from npumux.core.errors import BadArtifact
from npumux.formats.files import damaged, size_bytes

# magic, version, length, encrypted, model count, 64-bit length
HEADER = struct.Struct("<4s 4x I 64x I B 75x I 24x Q 64x")
MAGIC = b"IMOD"
OTHER_FORMATS = {b"PICO": "a HiSilicon PICO model", b"PK\3\4": 'a ZIP-based "om2" package'}
FIRST_VERSION_WITH_MODEL_COUNT = 0x20000000

# A table's count and its entries, by the width of its offsets.
TABLES = {
    32: (struct.Struct("<I"), struct.Struct("<3I")),
    64: (struct.Struct("<I 4x"), struct.Struct("<I 4x 2Q")),
}
MAX_PARTITIONS = 1024
MAX_MODELS = 4096


class Partition(NamedTuple):
    type: int
    start: int  # in the file
    size_bytes: int


@dataclass(frozen=True)
class Header:
    version: int
    table_bits: int
    model_count: int  # a model with dynamic shapes is a root followed by its compiled parts
    end: int


def read_header(file: BufferedReader) -> Header:
    file.seek(0)
    data = file.read(HEADER.size)
    if other := OTHER_FORMATS.get(data[:4]):
        raise BadArtifact(f"it is {other}; compile the model to a plain .om file with ATC")
    if len(data) < HEADER.size or not data.startswith(MAGIC):
        raise damaged("it does not start with an .om header")
    _, version, length, encrypted, model_count, long_length = HEADER.unpack(data)
    if encrypted:
        raise BadArtifact("it is encrypted; compile the model again without encryption")
    end = HEADER.size + (long_length or length)
    if end > size_bytes(file):
        raise damaged(f"it has {size_bytes(file)} bytes, but its header promises {end}")
    if version < FIRST_VERSION_WITH_MODEL_COUNT:
        model_count = 1
    if model_count > MAX_MODELS:
        raise damaged(f"its header promises {model_count} models")
    # It is the long length, not the version, that goes with the wide table.
    return Header(version, 64 if long_length else 32, max(model_count, 1), end)


def partition_tables(file: BufferedReader, header: Header) -> Iterator[list[Partition]]:
    """The partitions of each model, the root's first."""
    count_field, entry = TABLES[header.table_bits]
    position = HEADER.size
    for _ in range(header.model_count):
        file.seek(position)
        count = int.from_bytes(file.read(count_field.size)[:4], "little")
        data_start = position + count_field.size + count * entry.size
        if not 0 < count <= MAX_PARTITIONS or data_start > header.end:
            raise damaged(f"its table cannot have {count} partitions")
        partitions = [
            Partition(kind, data_start + offset, size)
            for kind, offset, size in entry.iter_unpack(file.read(count * entry.size))
        ]
        position = max(partition.start + partition.size_bytes for partition in partitions)
        if position > header.end:
            raise damaged("a partition runs past the end of the file")
        yield partitions
