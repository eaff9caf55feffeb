"""The codec against what the vendor's own converters produced, bit for bit."""

import json

import numpy as np
import pytest

from npumux.core.tensors import FixedPoint, NpuLayout, TensorSpec
from npumux.formats.layouts import NpuTensor, TensorCodec
from tests.support.files import DATA


def load(name):
    with np.load(DATA / "layouts" / name) as arrays:
        return dict(arrays)


INDEX = {
    path.name: json.loads(str(load(path.name)["meta"]))
    for path in sorted((DATA / "layouts").glob("*.npz"))
}


def named(prefix):
    return [name for name in INDEX if name.startswith(prefix)]


def codec_for(chip, node):
    shape, strides = tuple(node["shape"]), node.get("stride_npu")
    fixed = FixedPoint(tuple(node["scale"]), tuple(node["radix"]), node.get("quantized_axis", 1))
    layout = NpuLayout(node["layout"], shape, strides=strides and tuple(strides))
    spec = TensorSpec("x", np.dtype("float32"), shape, quantisation=fixed, npu_layout=layout)
    return TensorCodec(chip.lower(), spec)


def decoded(chip, node, raw):
    values = np.full(node["shape"], np.nan, np.float32)
    tensor = NpuTensor(codec_for(chip, node), raw)
    tensor.decode_into(values)
    assert np.array_equal(np.divide(*tensor.stored(), dtype=np.float32), values)
    return values


def encoded(node, values):
    codec = codec_for(node["chip"], node)
    packed = np.full(codec.size_bytes, 0xEE, np.uint8)
    codec.encode_into(values, packed)
    return packed


@pytest.mark.parametrize("name", named("in_"))
def test_inputs_pack_as_the_vendor_packs_them(name):
    vector = load(name)
    assert encoded(INDEX[name], vector["values"]).tobytes() == vector["packed"].tobytes()


@pytest.mark.parametrize("name", named("out_"))
def test_outputs_unpack_as_the_vendor_unpacks_them(name):
    node, vector = INDEX[name], load(name)
    assert decoded(node["chip"], node, vector["raw"]).tobytes() == vector["values"].tobytes()
    assert codec_for(node["chip"], node).size_bytes == vector["raw"].size


@pytest.mark.parametrize("name", named("multi_"))
def test_each_node_of_a_result_unpacks(name):
    vector = load(name)
    for index, node in enumerate(INDEX[name]["nodes"]):
        values = decoded(INDEX[name]["chip"], node, vector[f"raw_{index}"])
        assert values.tobytes() == vector[f"values_{index}"].tobytes()


def test_scales_follow_their_axis_where_the_vendor_applies_them_to_blocks():
    name = "quirk_kl730_per_channel_axis3.npz"
    node, vector = INDEX[name], load(name)
    factors = np.float32(node["scale"]) * np.float32(2) ** np.float32(node["radix"])
    values = decoded("KL730", node, vector["raw"])
    assert np.array_equal(values, vector["fixed"].astype(np.float32) / factors)
    assert not np.array_equal(values, vector["values"])


def test_float_inputs_are_scaled_but_not_rounded_as_the_vendor_rounds_them():
    name = "quirk_kl730_RAW_FLOAT_1x19x3x7.npz"
    vector = load(name)
    stored = encoded(INDEX[name], vector["values"]).view("<f4")
    assert np.array_equal(stored, vector["values"].ravel() * 128)
    assert np.array_equal(np.rint(stored), vector["packed"].view("<f4"))
