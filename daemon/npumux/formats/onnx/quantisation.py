"""Finds the scale and zero point of a graph's inputs and outputs in its Q and DQ nodes."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from npumux.core.tensors import Affine, Array
from npumux.formats.files import open_model, size_bytes
from npumux.formats.onnx.external import extent
from npumux.formats.onnx.graph import DTYPES, type_name
from npumux.formats.protobuf import SMALL_BYTES

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
UINT8 = 2


class Quantisers:
    """Gives None where no one set of constants, for the tensor or along an axis, applies."""

    def __init__(self, graph: Any, folder: Path) -> None:
        self._folder = folder
        self._constants = {tensor.name: tensor for tensor in graph.initialisers}
        self._readers = defaultdict(list)
        self._writers = {}
        for node in graph.nodes:
            if node.op_type == "Constant" and node.outputs and node.attributes:
                self._constants[node.outputs[0]] = node.attributes[0].tensor
            elif node.op_type in (QUANTISE, DEQUANTISE) and len(node.inputs) > 1 and node.outputs:
                self._readers[node.inputs[0]].append(node)
                self._writers[node.outputs[0]] = node

    def of_input(self, value: Any) -> Affine | None:
        found = {self._affine(node, value) for node in self._readers.pop(value.name, [])}
        return found.pop() if len(found) == 1 else None

    def of_output(self, value: Any) -> Affine | None:
        node = self._writers.get(value.name)
        return None if node is None else self._affine(node, value)

    def _affine(self, node: Any, value: Any) -> Affine | None:
        attributes = {attribute.name: attribute.integer for attribute in node.attributes}
        scales = self._values(node.inputs[1])
        if scales is None or attributes.get("block_size") or not np.isfinite(scales).all():
            return None
        if len(node.inputs) > 2 and node.inputs[2]:
            zero_points = self._values(node.inputs[2])
            if zero_points is None or zero_points.dtype.kind not in "iu":
                return None
            stored_dtype = zero_points.dtype.name
        else:
            zero_points = np.zeros(scales.size, int)
            stored_dtype = type_name(self._stored_type(node, value))
        if zero_points.size != scales.size:
            return None

        axis = attributes.get("axis", 1)
        if axis < 0:
            axis += len(value.type.tensor.shape.axes)
        return Affine(
            scales=tuple(map(float, scales)),
            zero_points=tuple(zero_points.tolist()),
            stored_dtype=stored_dtype,
            axis=axis if scales.size > 1 and 0 <= axis < 2**31 else None,
        )

    def _stored_type(self, node: Any, value: Any) -> int:
        """The integer type on the quantised side of a node that has no zero point to tell it."""
        if node.op_type == DEQUANTISE:
            if node.inputs[0] == value.name:
                return int(value.type.tensor.element_type)
            node = self._writers.get(node.inputs[0], node)
        chosen = (each.integer for each in node.attributes if each.name == "output_dtype")
        return (next(chosen, 0) if node.op_type == QUANTISE else 0) or UINT8

    def _values(self, name: str) -> Array | None:
        """A small numeric constant, flattened."""
        tensor = self._constants.get(name)
        if tensor is None or DTYPES.get(tensor.data_type, "object") == "object":
            return None
        dtype = np.dtype(DTYPES[tensor.data_type]).newbyteorder("<")
        size = math.prod(tensor.dims[:8]) * dtype.itemsize
        if not 0 < size <= SMALL_BYTES:
            return None
        if place := extent(tensor):
            with open_model(self._folder / place.location) as file:
                file.seek(min(place.offset, size_bytes(file)))
                raw = file.read(size)
        elif tensor.floats:
            raw = np.array(tensor.floats, "<f4").tobytes()
        else:  # narrow types, float16 among them, are listed as the bits of one int32 each
            raw = tensor.raw or np.array(tensor.integers).astype(f"<u{dtype.itemsize}").tobytes()
        return np.frombuffer(raw, dtype) if len(raw) == size else None
