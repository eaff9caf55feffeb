"""The ONNX reader, on models that the onnx package wrote."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from npumux.core.errors import BadArtifact
from npumux.core.tensors import DYNAMIC, Affine
from npumux.formats import file_digest, read_artifact
from tests.formats.om_files import field
from tests.formats.onnx_files import model, node, quantised, saved, small_cnn, value

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, [1])
SEQUENCE = helper.make_sequence_type_proto(FLOATS)


@pytest.fixture
def describe(tmp_path):
    return lambda proto: read_artifact(saved(tmp_path, proto)).models[0]


def saved_apart(folder, proto):
    path = folder / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_shapes_may_be_fixed_named_unknown_or_scalar(describe):
    inputs = [value("a", ["batch", None, 3, -1]), value("b", None), value("c", []), value("w")]
    info = describe(model([], inputs, [value("y", [0, 2])], w=np.zeros((1, 4), np.float32)))
    assert [(spec.name, spec.shape, spec.axis_names) for spec in info.inputs + info.outputs] == [
        ("a", (DYNAMIC, DYNAMIC, 3, DYNAMIC), ("batch", "", "", "")),
        ("b", None, ()),
        ("c", (), ()),
        ("y", (0, 2), ()),
    ]


def test_element_types_are_those_of_the_onnx_package(describe):
    types = range(TensorProto.FLOAT, TensorProto.UINT64 + 1)
    info = describe(model([], [value(f"x{code}", [1], code) for code in types], [value("y")]))
    assert [spec.dtype for spec in info.inputs] == list(map(helper.tensor_dtype_to_np_dtype, types))


@pytest.mark.parametrize(
    ("kind", "word"),
    [
        (SEQUENCE, "sequence"),
        (helper.make_map_type_proto(TensorProto.INT64, FLOATS), "map"),
        (helper.make_optional_type_proto(FLOATS), "optional"),
        (helper.make_tensor_type_proto(TensorProto.COMPLEX64, [1]), "complex64"),
        (helper.make_tensor_type_proto(TensorProto.BFLOAT16, [1]), "bfloat16"),
    ],
)
def test_what_no_message_can_carry_is_refused_unless_it_is_a_spare_output(describe, kind, word):
    odd = helper.make_value_info("odd", kind)
    with pytest.raises(BadArtifact, match=f"input 'odd' is .*{word}"):
        describe(model([], [odd], [value("y")]))
    with pytest.raises(BadArtifact, match=f"output 'odd' is .*{word}"):
        describe(model([], [value("x")], [odd]))
    info = describe(model([], [value("x")], [odd, value("label")]))
    assert ([spec.name for spec in info.outputs], info.omitted_outputs) == (["label"], ("odd",))


@pytest.mark.parametrize("save", [saved, saved_apart])
def test_integer_tensors_carry_their_scales_and_zero_points(tmp_path, save):
    (info,) = read_artifact(save(tmp_path, quantised())).models
    assert info.inputs[0].quantisation == Affine((0.5,), (-3,), "int8")
    assert info.outputs[0].quantisation == Affine((0.25, 2.0), (128, 7), "uint8", axis=1)


def test_float_tensors_carry_the_scales_of_the_nodes_next_to_them(describe):
    half = helper.make_tensor("", TensorProto.FLOAT16, [], [0.125])
    nodes = [
        node("Constant", [], ["scale"], value=half),
        node("QuantizeLinear", ["x", "scale"], ["q"], output_dtype=TensorProto.INT8),
        node("DequantizeLinear", ["q", "scale"], ["y"]),
    ]
    info = describe(model(nodes, [value("x")], [value("y")]))
    expected = Affine((0.125,), (0,), "int8")
    assert info.inputs[0].quantisation == info.outputs[0].quantisation == expected


def test_a_scale_that_is_computed_or_disputed_is_absent(describe):
    nodes = [
        node("QuantizeLinear", ["x", "one"], ["a"]),
        node("QuantizeLinear", ["x", "two"], ["b"]),
        node("DequantizeLinear", ["a", "given"], ["y"]),
    ]
    inputs = [value("x"), value("given", [])]
    info = describe(model(nodes, inputs, [value("y")], one=np.float32(1), two=np.float32(2)))
    assert info.inputs[0].quantisation is info.outputs[0].quantisation is None


@pytest.mark.parametrize(
    ("first", "order"),
    [
        (node("Cast", ["x"], ["t"], to=1), "NCHW"),
        (node("Transpose", ["x"], ["t"], perm=[0, 3, 1, 2]), "NHWC"),
        (node("Reshape", ["x", "shape"], ["t"]), None),
    ],
)
def test_an_images_axis_order_follows_from_its_path_to_a_convolution(describe, first, order):
    nodes = [first, node("Conv", ["t", "w"], ["y"])]
    info = describe(model(nodes, [value("x", [1, 3, 3, 3])], [value("y")]))
    assert info.inputs[0].axis_order == order


def test_the_digest_covers_external_data(tmp_path):
    path = saved_apart(tmp_path, small_cnn())
    before = read_artifact(path).digest
    assert file_digest(path) == before
    weights = tmp_path / "weights"
    weights.write_bytes(weights.read_bytes()[::-1])
    assert file_digest(path) == read_artifact(path).digest != before


def test_short_or_missing_external_data_is_named(tmp_path):
    path = saved_apart(tmp_path, small_cnn())
    (tmp_path / "weights").write_bytes(b"short")
    with pytest.raises(BadArtifact, match=r"external data .*weights: it has 5 bytes"):
        read_artifact(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(BadArtifact, match=r"external data .*weights: no such file"):
        read_artifact(path)


@pytest.mark.parametrize("location", ["../outside", "{folder}/outside"])
def test_external_data_must_be_in_the_models_folder_even_within_a_branch(tmp_path, location):
    (tmp_path / "outside").write_bytes(b"data")
    (tmp_path / "model").mkdir()
    far = TensorProto(name="far", data_type=1, data_location=TensorProto.EXTERNAL)
    far.external_data.add(key="location", value=location.format(folder=tmp_path))
    branch = helper.make_graph([], "branch", [], [value("far")], [far])
    proto = model([node("If", ["x"], ["y"], then_branch=branch)], [value("x")], [value("y")])
    with pytest.raises(BadArtifact, match="not inside the model's folder"):
        read_artifact(saved(tmp_path / "model", proto))


def test_a_forest_with_millions_of_listed_values_is_read(describe):
    many = 1_100_000
    forest = node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml")
    forest.attribute.add(name="nodes_values", floats=[0.5] * many)
    forest.attribute.add(name="nodes_treeids", ints=[1] * many)
    forest.attribute.add(name="nodes_modes", strings=[b"LEAF"] * many)
    assert describe(model([forest], [value("x")], [value("y")])).outputs[0].name == "y"


def test_graphs_nested_without_end_are_refused(tmp_path):
    graph = bytes(20_000)
    for _ in range(500):
        graph = field(1, field(5, field(6, graph)))
    (tmp_path / "deep.onnx").write_bytes(field(7, graph))
    with pytest.raises(BadArtifact, match="deeper"):
        read_artifact(tmp_path / "deep.onnx")


def test_reading_needs_neither_onnx_nor_a_runtime(tmp_path):
    script = (
        "import pathlib, sys, npumux.formats.operators, npumux.formats.views;"
        "npumux.formats.read_artifact(pathlib.Path(sys.argv[1]));"
        "sys.exit(bool({'onnx', 'onnxruntime'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, saved(tmp_path, small_cnn())], check=True)
