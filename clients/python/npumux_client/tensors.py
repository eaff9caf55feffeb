"""numpy arrays to and from the raw contents of the Open Inference Protocol."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Buffer: TypeAlias = bytes | bytearray | memoryview

DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    "UINT8": np.dtype("u1"),
    "UINT16": np.dtype("<u2"),
    "UINT32": np.dtype("<u4"),
    "UINT64": np.dtype("<u8"),
    "INT8": np.dtype("i1"),
    "INT16": np.dtype("<i2"),
    "INT32": np.dtype("<i4"),
    "INT64": np.dtype("<i8"),
    "FP16": np.dtype("<f2"),
    "FP32": np.dtype("<f4"),
    "FP64": np.dtype("<f8"),
    "BYTES": np.dtype(object),
}
MAX_RANK = 32  # all that numpy 1 can hold

_DATATYPE_NAMES = {(dtype.kind, dtype.itemsize): name for name, dtype in DATATYPES.items()}
_PLAIN_DTYPES = {dtype for dtype in DATATYPES.values() if not dtype.hasobject}
_STRING_KINDS = "OSTU"
_ELEMENT_LENGTH = struct.Struct("<I")


def datatype_of(dtype: DTypeLike) -> str:
    """The protocol's name for a numpy dtype of either byte order. Raises ValueError."""
    dtype = np.dtype(dtype)
    if dtype.kind in _STRING_KINDS:
        return "BYTES"
    if name := _DATATYPE_NAMES.get((dtype.kind, dtype.itemsize)):
        return name
    raise ValueError(f"the protocol has no datatype for {dtype}")


def to_buffer(array: Array) -> memoryview:
    """The array's raw contents: a view of it, if it is C-contiguous and little-endian."""
    if array.dtype in _PLAIN_DTYPES and array.flags.c_contiguous and array.size:
        return array.data.cast("B")
    datatype = datatype_of(array.dtype)
    if datatype == "BYTES":
        return memoryview(b"".join(_prefixed_elements(array)))
    return np.ascontiguousarray(array, DATATYPES[datatype]).reshape(-1).view(np.uint8).data


def from_buffer(buffer: Buffer, datatype: str, shape: Sequence[int]) -> Array:
    """A view of raw contents, which may be unaligned. BYTES are copied into an object array.

    Raises ValueError, before it allocates anything, unless the contents fit the shape exactly.
    """
    if datatype not in DATATYPES:
        raise ValueError(f"unknown datatype {datatype[:32]!r}; expected {', '.join(DATATYPES)}")
    if len(shape) > MAX_RANK:
        raise ValueError(f"expected at most {MAX_RANK} axes, got {len(shape)}")
    shape = list(shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative length")
    contents = memoryview(buffer)
    if datatype == "BYTES":
        return _strings_from(contents, shape)
    expected_bytes = math.prod(shape) * DATATYPES[datatype].itemsize
    if contents.nbytes != expected_bytes:
        raise ValueError(
            f"expected {expected_bytes} bytes for {datatype} {shape}, got {contents.nbytes}"
        )
    return np.frombuffer(contents, DATATYPES[datatype]).reshape(shape)


def _prefixed_elements(array: Array) -> Iterator[bytes]:
    for element in array.ravel().tolist():
        encoded = element.encode() if isinstance(element, str) else element
        if not isinstance(encoded, bytes):
            raise ValueError(f"BYTES elements must be str or bytes, got {type(element).__name__}")
        yield _ELEMENT_LENGTH.pack(len(encoded))
        yield encoded


def _strings_from(contents: memoryview, shape: list[int]) -> Array:
    count = math.prod(shape)
    expected = f"expected {count} elements for BYTES {shape}"
    if count * _ELEMENT_LENGTH.size > contents.nbytes:
        room = contents.nbytes // _ELEMENT_LENGTH.size
        raise ValueError(f"{expected}, got {contents.nbytes} bytes, which hold at most {room}")
    end = 0
    for found in range(count):
        start = end + _ELEMENT_LENGTH.size
        end = start + int.from_bytes(contents[end:start], "little")
        if end > contents.nbytes:
            raise ValueError(f"{expected}, got {found} whole ones in {contents.nbytes} bytes")
    if end < contents.nbytes:
        raise ValueError(f"{expected}, got {contents.nbytes - end} more bytes after them")
    return np.fromiter(_elements(contents), object, count).reshape(shape)


def _elements(contents: memoryview) -> Iterator[bytes]:
    end = 0
    while end < contents.nbytes:
        start = end + _ELEMENT_LENGTH.size
        end = start + _ELEMENT_LENGTH.unpack_from(contents, end)[0]
        yield bytes(contents[start:end])
