"""NEF files for simulated dongles: true tensor descriptions, and an ONNX graph for NPU code.

The graph ends `all_models`, the only large part that every chip is sent. A trailer follows it.
Users keep these files, so a change to either needs a new version, and the old ones stay readable.
"""

import struct
import zlib
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np

from npumux.core.artifact import ModelInfo
from npumux.core.errors import BadArtifact
from npumux.core.tensors import FixedPoint, TensorSpec
from npumux.formats.layouts import TensorCodec
from npumux.formats.nef.codes import CHIPS, LAYOUTS
from npumux.formats.nef.container import SIMULATOR_COMPILER
from npumux.formats.nef.kne import OUTPUT_BUFFER
from npumux.formats.nef.setups import FLATBUFFER_MAGIC

VERSION = 1

_TRAILER = struct.Struct("<3I12s")  # the graph's length and CRC, the version, the signature
_SIGNATURE = b"npumux graph"
_LOAD_ADDRESS = {"kl520": 0x6000_0000, "kl720": 0x8022_0000, "kl630": 0x0100_0000}
_CHIP_CODES = {chip: code for code, chip in CHIPS.items()}
_FLOAT32 = np.int8(9)

# A FlatBuffers table, by field id. A numpy scalar or array says its own type; a list holds tables.
_Fields = Mapping[int, Any]


def write_packed(chip: str, model: ModelInfo, graph: bytes) -> bytes:
    """A whole NEF. `model` gives each tensor's name, shape, layout and one scale and radix."""
    model_id = model.model_id or 0
    input_bytes, output_bytes = (
        sum(TensorCodec(chip, spec).size_bytes for spec in specs)
        for specs in (model.inputs, model.outputs)
    )
    setup = _serialise(_kne(model, output_bytes) if chip == "kl730" else _setup(chip, model))
    trailer = _TRAILER.pack(len(graph), zlib.crc32(graph), VERSION, _SIGNATURE)
    all_models = setup + graph + trailer
    checksum = zlib.crc32(all_models)
    binaries = {1: all_models}
    if chip != "kl730":
        start = _LOAD_ADDRESS[chip]
        end = start + len(all_models)
        buffers = end, input_bytes, end + input_bytes, output_bytes, 0, 0
        code_weights_setup = start, 0, start + len(setup), len(graph), start, len(setup)
        listing = 1, model_id, 1, *buffers, *code_weights_setup, end, len(all_models), checksum
        fw_info = struct.pack("<19I", *listing, checksum)
        binaries[0] = fw_info + struct.pack("<I", zlib.crc32(fw_info))
    header = {
        0: chip.upper(),
        1: np.int32(_CHIP_CODES[chip] - 1),  # schema 0.0.0 counts chips from 0
        2: np.uint32(checksum),
        5: f"{SIMULATOR_COMPILER} {VERSION}",
        7: {},
    }
    body = _serialise({1: header, 2: [{1: np.uint32(model_id), 2: "1"}], 3: binaries})
    return body + struct.pack("<I", zlib.crc32(body))


def read_graph(all_models: bytes | memoryview) -> bytes | None:
    """The ONNX graph of a packed NEF. None for any other NEF."""
    if len(all_models) < _TRAILER.size or all_models[-len(_SIGNATURE) :] != _SIGNATURE:
        return None
    length, crc, version, _ = _TRAILER.unpack(all_models[-_TRAILER.size :])
    if version != VERSION:
        raise BadArtifact(
            f"the NEF was packed in format {version}, and this npumux reads {VERSION}; "
            "upgrade npumux or pack the model again"
        )
    graph = bytes(all_models[-_TRAILER.size - length : -_TRAILER.size])
    if zlib.crc32(graph) != crc:
        raise BadArtifact("the graph in the packed NEF is damaged; pack the model again")
    return graph


def _setup(chip: str, model: ModelInfo) -> _Fields:
    def tensor(spec: TensorSpec) -> _Fields:
        assert spec.npu_layout
        scale, radix = _pair(spec)
        return {
            0: spec.name,
            1: np.uint32(_layout_code(chip, spec.npu_layout.name)),
            2: np.array(spec.npu_layout.shape, "<i4"),
            3: np.array(spec.shape, "<i4"),
            4: {0: [{0: np.float32(scale), 1: np.int32(radix)}]},
        }

    return {
        0: np.uint32(FLATBUFFER_MAGIC),
        1: {1: np.int32(_CHIP_CODES[chip]), 2: {}, 6: {}},
        2: [tensor(spec) for spec in model.inputs],
        3: [tensor(spec) for spec in model.outputs],
    }


def _kne(model: ModelInfo, output_bytes: int) -> _Fields:
    def tensor(spec: TensorSpec) -> _Fields:
        assert spec.npu_layout
        scale, radix = _pair(spec)
        return {
            0: spec.name,
            1: np.uint8(_layout_code("kl730", spec.npu_layout.name)),
            5: np.array(spec.shape, "<i4"),
            6: np.array(spec.npu_layout.strides, "<u4"),
            7: {
                0: np.array([radix], "i1"),
                1: struct.pack("<f", scale),
                2: np.uint32(1),
                3: _FLOAT32,
            },
            12: np.uint8(1),
        }

    header = {
        0: np.uint32(model.model_id or 0),
        1: [tensor(spec) for spec in model.inputs],
        2: [tensor(spec) for spec in model.outputs],
        8: {},
        9: [{0: np.int8(OUTPUT_BUFFER), 2: np.uint64(output_bytes)}],
    }
    return {0: np.uint32(FLATBUFFER_MAGIC), 1: {}, 2: [{0: header}]}


def _pair(spec: TensorSpec) -> tuple[float, int]:
    assert isinstance(spec.quantisation, FixedPoint)
    return spec.quantisation.scales[0], spec.quantisation.radixes[0]


def _layout_code(chip: str, name: str) -> int:
    return next(code for code, known in LAYOUTS[chip].items() if known == name)


def _serialise(root: _Fields) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_add(builder, root))
    return bytes(builder.Output())


def _add(builder: Any, value: str | bytes | np.ndarray[Any, Any] | list[_Fields] | _Fields) -> Any:
    """Write a value that a table points to, and give its offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        return builder.CreateByteVector(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_add(builder, table) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {k: _add(builder, v) for k, v in value.items() if not isinstance(v, np.generic)}
    builder.StartObject(max(value, default=-1) + 1)
    for field, item in value.items():
        if field in children:
            builder.PrependUOffsetTRelativeSlot(field, children[field], 0)
        else:
            getattr(builder, f"Prepend{item.dtype.name.capitalize()}Slot")(field, item.item(), None)
    return builder.EndObject()
