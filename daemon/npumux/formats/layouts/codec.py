"""Quantises and packs, or unpacks and dequantises, between buffers that the caller owns."""

import math
import threading
from dataclasses import dataclass

import numpy as np

from npumux.core.errors import BadArtifact
from npumux.core.tensors import Array, FixedPoint, Shape, TensorSpec
from npumux.formats.layouts.placement import ENTRY_BYTES, Element, Placement, place
from npumux.formats.layouts.tiles import TILE_ELEMENTS, Tile, tiles

_FLOAT32_MAX = float(np.finfo(np.float32).max)
LIMITS = {
    Element.INT8: (-128, 127),
    Element.INT16: (-32768, 32767),
    Element.INT15: (-32768, 32767),
    Element.HIGH_LOW: (-32768, 32767),
    Element.FLOAT32: (-_FLOAT32_MAX, _FLOAT32_MAX),
}


class _Scratch(threading.local):
    """Room for one tile, for each thread."""

    def __init__(self) -> None:
        self._floats = np.empty(TILE_ELEMENTS, np.float32)
        self._integers = np.empty(TILE_ELEMENTS, "<i2")

    def floats(self, shape: Shape) -> Array:
        return np.ndarray(shape, np.float32, self._floats)

    def integers(self, shape: Shape) -> Array:
        return np.ndarray(shape, "<i2", self._integers)


_scratch = _Scratch()


class TensorCodec:
    """Converts one tensor in either direction. Build it once; any thread may then use it."""

    def __init__(self, target: str, spec: TensorSpec) -> None:
        layout, fixed = spec.npu_layout, spec.quantisation
        if layout is None or spec.shape is None or not isinstance(fixed, FixedPoint):
            raise BadArtifact(f"tensor {spec.name!r} is not in an NPU layout; use a NEF's tensor")
        try:
            placement = place(target, layout, spec.shape)
            factors = _factors(fixed, placement, target)
        except BadArtifact as error:
            raise BadArtifact(
                f"tensor {spec.name!r} in layout {layout.name} cannot be converted: {error}; "
                "compile the model with other input and output formats"
            ) from None
        self.size_bytes = placement.size_bytes
        self._element = placement.element
        self._shape = placement.shape
        self._limits = tuple(map(np.float32, LIMITS[placement.element]))
        self._tiles = [(tile, tile.of_tensor(factors)) for tile in tiles(placement)]

    def encode_into(self, values: Array, out: Array) -> None:
        """Fill the first `size_bytes` of the flat uint8 `out` from real values in ONNX order."""
        tensor = values.reshape(self._shape)
        memory = out[: self.size_bytes]
        memory.fill(0)
        with np.errstate(all="ignore"):
            for tile, factor in self._tiles:
                scaled = _scratch.floats(tile.shape)
                np.multiply(tile.of_tensor(tensor), factor, out=scaled)
                scaled.clip(*self._limits, out=scaled)
                if math.isnan(scaled.min()):  # cheaper than a mask, and NaN is rare
                    np.nan_to_num(scaled, copy=False)
                self._store(scaled, tile, memory)

    def decode_into(self, raw: Array, out: Array) -> None:
        """Fill the C-contiguous float32 `out`, in ONNX order, from the flat uint8 `raw`."""
        if not out.flags.c_contiguous:
            raise ValueError("the output array must be C-contiguous")
        tensor = out.reshape(self._shape)
        with np.errstate(all="ignore"):
            for tile, factor in self._tiles:
                values = tile.of_tensor(tensor)
                self._fetch(raw, tile, values)
                # Multiplying by the reciprocal would differ from the vendor in the last bit.
                np.divide(values, factor, out=values)

    def _store(self, scaled: Array, tile: Tile, memory: Array) -> None:
        match self._element:
            case Element.INT8:
                _round_into(scaled, tile.of_memory(memory, "i1"))
            case Element.INT16:
                _round_into(scaled, tile.of_memory(memory, "<i2"))
            case Element.INT15:
                whole = _round_into(scaled, _scratch.integers(tile.shape))
                np.bitwise_and(whole, ~1, out=tile.of_memory(memory, "<i2"), order="C")
            case Element.HIGH_LOW:
                whole = _round_into(scaled, _scratch.integers(tile.shape))
                low, high = _low_and_high(tile, memory)
                np.right_shift(whole, 8, out=high, casting="unsafe", order="C")
                np.bitwise_and(whole, 0xFF, out=whole)
                np.right_shift(whole, 1, out=low, casting="unsafe", order="C")
            case Element.FLOAT32:
                np.copyto(tile.of_memory(memory, "<f4"), scaled)

    def _fetch(self, memory: Array, tile: Tile, values: Array) -> None:
        match self._element:
            case Element.INT8:
                np.copyto(values, tile.of_memory(memory, "i1"))
            case Element.INT16:
                np.copyto(values, tile.of_memory(memory, "<i2"))
            case Element.INT15:
                np.bitwise_and(tile.of_memory(memory, "<i2"), ~1, out=values)
            case Element.HIGH_LOW:
                whole = _scratch.integers(tile.shape)
                halves = whole[..., np.newaxis].view("i1")
                low, high = _low_and_high(tile, memory)
                np.left_shift(low, 1, out=halves[..., 0])
                np.copyto(halves[..., 1], high)
                np.copyto(values, whole)
            case Element.FLOAT32:
                np.copyto(values, tile.of_memory(memory, "<f4"))


@dataclass(frozen=True, slots=True)
class NpuTensor:
    """A RawTensor: an output's bytes, with the codec that understands them."""

    codec: TensorCodec
    raw: Array

    def decode_into(self, out: Array) -> None:
        self.codec.decode_into(self.raw, out)


def _round_into(scaled: Array, out: Array) -> Array:
    # Left to choose, numpy would make the few interleaved channels its inner loop.
    np.rint(scaled, out=out, casting="unsafe", order="C")
    return out


def _low_and_high(tile: Tile, memory: Array) -> tuple[Array, Array]:
    return tile.of_memory(memory, "i1"), tile.of_memory(memory, "i1", ENTRY_BYTES)


def _factors(fixed: FixedPoint, placement: Placement, target: str) -> Array:
    """Each element's scale * 2**radix, as a view that stores only the distinct values."""
    if not fixed.scales or len(fixed.scales) != len(fixed.radixes):
        raise BadArtifact("it lacks a scale or a radix")
    with np.errstate(all="ignore"):
        factors = np.ldexp(np.array(fixed.scales, np.float32), np.array(fixed.radixes, np.int32))
    if not (np.isfinite(factors).all() and factors.all()):
        raise BadArtifact("a scale and radix give a factor of zero or infinity")

    shape = placement.shape
    if (factors == factors[0]).all():
        return np.broadcast_to(factors[0], shape)
    # Before KL730 the pairs follow the channels, and that is the axis that is grouped.
    axis = placement.groups.axis if placement.groups and target != "kl730" else fixed.axis
    if not 0 <= axis < len(shape) or shape[axis] != factors.size:
        raise BadArtifact(f"it has {factors.size} scales for axis {axis} of {list(shape)}")
    return np.broadcast_to(factors.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)
