"""Fused operators. Those of real .om files are checked with the .om reader."""

import numpy as np
import onnx
import pytest

from npumux.core.errors import BadArtifact, InvalidRequest
from npumux.formats.operators import Operator, attr_text, list_operators, op_attr
from tests.formats.om_files import om_file, plain_model
from tests.formats.onnx_files import model, node, saved, small_cnn, value
from tests.support import models
from tests.support.files import nef_file


@pytest.mark.parametrize("external", [False, True])
def test_onnx_runtimes_fusions_are_traced_to_the_original_nodes(tmp_path, external):
    path = tmp_path / "cnn.onnx"
    onnx.save(small_cnn(), path, save_as_external_data=external, size_threshold=0)
    fused, pool = list_operators(path)
    assert fused.type == "FusedConv"
    assert attr_text(op_attr(path, fused.name)) == "[5]conv1[3]bn1[5]relu1"
    assert pool == Operator("GlobalAveragePool_3", "GlobalAveragePool", ("GlobalAveragePool_3",))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_quantised_operator_stands_for_itself_and_its_conversions(tmp_path, dtype):
    def convert(kind, source, target):
        return onnx.helper.make_node(f"{kind}Linear", [source, "s", "z"], [target], name=target)

    nodes = [
        convert("Quantize", "x", "xq"),
        convert("Dequantize", "xq", "xd"),
        convert("Dequantize", "w", "wd"),
        onnx.helper.make_node("Conv", ["xd", "wd"], ["c"], name="conv"),
        convert("Quantize", "c", "cq"),
        convert("Dequantize", "cq", "y"),
    ]
    tensors = ([models.tensor(name, [1, 1, 4, 4])] for name in "xy")
    constants = {"s": np.float32(0.1), "z": dtype(0), "w": np.ones((1, 1, 1, 1), dtype)}
    path = models.save(tmp_path / "qdq.onnx", nodes, *tensors, **constants)
    assert op_attr(path, "conv") == ["xd", "wd", "conv", "cq"]


def test_no_value_is_told_apart_from_a_failure(tmp_path):
    path = tmp_path / "net.om"
    path.write_bytes(om_file(plain_model()))
    assert op_attr(path, "no such operator") == op_attr(path, "image") == []
    assert attr_text([]) == ""
    with pytest.raises(InvalidRequest, match="ask for _datadump_original_op_names"):
        op_attr(path, "conv", "strides")


def test_a_nef_has_no_operators_to_list():
    with pytest.raises(InvalidRequest, match=r"only \.om and \.onnx"):
        list_operators(nef_file("synthetic_kl630.nef"))


def test_a_model_that_the_runtime_refuses_is_a_bad_artifact(tmp_path):
    proto = model([node("NoSuchOp", ["x"], ["y"])], [value("x")], [value("y")])
    with pytest.raises(BadArtifact, match=r"model\.onnx: ONNX Runtime refuses it .*NoSuchOp"):
        list_operators(saved(tmp_path, proto))
