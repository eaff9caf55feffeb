"""The .om reader on files from Huawei's compiler, and on our own for what those lack."""

import json
import struct

import pytest

from npumux.core.artifact import Gears
from npumux.core.errors import BadArtifact
from npumux.formats import read_artifact
from npumux.formats.om import read_ops
from npumux.formats.om.container import partition_tables, read_header
from npumux.formats.operators import ORIGINAL_NAMES, attr_text, list_operators, op_attr
from npumux.formats.views import summary
from tests.formats import om_files
from tests.formats.om_files import model, net_output, om_file, op, tensor
from tests.support.files import shared_file

REAL = [
    "a3c_pong_model",
    "hh_om",
    "nanotrack_backbone_127",
    "nanotrack_backbone_255",
    "nanotrack_head",
]


@pytest.fixture
def save(tmp_path):
    def save(data):
        (tmp_path / "model.om").write_bytes(data)
        return tmp_path / "model.om"

    return save


def matches_the_compilers_own_record(path, described):
    """Newer files repeat their inputs and outputs in partition 8, which the reader never opens."""
    with path.open("rb") as file:
        partitions = {each.type: each for each in next(partition_tables(file, read_header(file)))}
    if 8 not in partitions:
        return None
    data = path.read_bytes()[partitions[8].start :][: partitions[8].size_bytes]
    records = {}
    while data:
        kind, length = struct.unpack_from("<iI", data)
        records[kind], data = data[8 : 8 + length], data[8 + length :]
    recorded = []
    for record in (records[0][4:], records[1][4:]):
        while record:
            size, _, _, *lengths = struct.unpack_from("<Q2i4I", record)
            shape = struct.unpack_from(f"<{lengths[1] // 8}q", record, 32 + lengths[0])
            recorded.append((record[32 : 32 + lengths[0]].decode(), list(shape), size))
            record = record[32 + sum(lengths) :]
    tensors = described["inputs"] + described["outputs"]
    return recorded == [(each["name"], each["shape"], each["size_bytes"]) for each in tensors]


@pytest.mark.parametrize("name", REAL)
def test_every_expected_value_is_reproduced(name):
    path = shared_file(f"vendors/om/{name}.om")
    expected = json.loads(path.with_suffix(".expected.json").read_text())
    described = summary(name, read_artifact(path))
    (described_model,) = described["models"]
    fused = {op.name: list(op.original_names) for op in list_operators(path) if op.original_names}
    with path.open("rb") as file:
        having = [op_name for op_name, _, attrs in read_ops(file) if ORIGINAL_NAMES in attrs]
    empty = [op_name for op_name in having if op_name not in fused]
    found = {
        **described,
        **described_model,
        "file": path.name,
        "sha256": described["digest"],
        "io_matches_partition_8": matches_the_compilers_own_record(path, described_model),
        "ops_with_empty_list": len(empty),
        "ops_without_attribute": described["op_count"] - len(having),
        "example_op_with_empty_list": empty[0],
        "original_op_names": fused,
        "get_op_attr": {op_name: attr_text(names) for op_name, names in fused.items()},
    }
    assert {key: found.get(key) for key in expected} == expected


@pytest.mark.parametrize("wide", [False, True])
def test_both_table_widths_give_the_same_model(save, wide):
    artifact = read_artifact(save(om_file(om_files.plain_model(), wide=wide)))
    assert (artifact.format, artifact.target) == ("om", "ascend")
    (info,) = artifact.models
    assert [(spec.name, spec.shape, spec.axis_order) for spec in info.inputs + info.outputs] == [
        ("image", (1, 3, 8, 8), "NCHW"),
        ("output_0_last_0", (1, 10), None),
    ]


@pytest.mark.parametrize(
    ("given", "name"), [(["a"], "a:0"), (["a:1:b"], "a:1:b"), (["a", "b"], "output_0_last_0")]
)
def test_outputs_are_named_as_the_runtime_names_them(save, given, name):
    data = om_file(om_files.plain_model({"attr_model_out_nodes_name": given}))
    assert read_artifact(save(data)).models[0].outputs[0].name == name


def test_inputs_follow_their_index_and_may_be_dynamic_or_of_a_special_size(save):
    yuv = tensor([1, 8, 8, 3], om_files.UINT8, values={"_special_input_size": 96})
    ops = [
        op("c", "Data", [tensor([-2])], {"index": 2}),
        op("a", "Data", [yuv], {"index": 0}),
        op("b", "Data", [tensor([-1, 5], om_files.FLOAT16)], {"index": 1}),
        net_output([tensor([1])]),
    ]
    inputs = read_artifact(save(om_file(model(ops)))).models[0].inputs
    assert [(spec.name, spec.dtype, spec.shape, spec.facts["size_bytes"]) for spec in inputs] == [
        ("a", "uint8", (1, 8, 8, 3), 96),
        ("b", "float16", (-1, 5), None),
        ("c", "float32", None, None),
    ]


def test_gears_make_axes_dynamic_and_their_extra_input_is_hidden(save):
    (info,) = read_artifact(save(om_file(om_files.geared_model()))).models
    assert info.gears == Gears("batch", ((1,), (4,)))
    assert [(spec.name, spec.shape) for spec in info.inputs] == [("image", (-1, 3, 8, 8))]
    assert [spec.shape for spec in info.outputs] == [(-1, 10), (7,)]


def test_interned_names_and_values_are_looked_up(save):
    names = op_attr(save(om_file(om_files.interned_model())), "fused")
    assert attr_text(names) == "[6]卷积[4]relu"


def test_operators_come_from_every_model_in_the_file(save):
    path = save(om_file(om_files.geared_model(), om_files.plain_model()))
    assert read_artifact(path).models[0].gears
    assert op_attr(path, "conv") == ["conv1", "bn1", "relu1"]


def test_the_authors_paths_are_not_served(save):
    command = "atc --model=/home/ann/net.onnx --precision_mode=force_fp16 --output /home/ann/net"
    data = om_file(om_files.plain_model({"atc_cmdline": command}))
    described = summary("m", read_artifact(save(data)))
    assert described["compile_options"] == {"precision_mode": "force_fp16"}
    assert "/home/ann" not in json.dumps(described)


@pytest.mark.parametrize(
    ("position", "patch", "cause"),
    [
        (0, b"PICO", "PICO"),
        (0, b"PK\3\4", "om2"),
        (80, b"\1", "encrypted"),
        (156, b"\xff" * 4, "4294967295 models"),
        (184, b"\xff" * 8, "header promises"),
        (256, b"\xff" * 4, "4294967295 partitions"),
        (272, b"\xff" * 8, "past the end"),
        (288, b"\x18", "no graph of its own"),
    ],
)
def test_a_bad_container_is_refused_with_its_cause(save, position, patch, cause):
    data = bytearray(om_file(om_files.plain_model()))
    data[position : position + len(patch)] = patch
    with pytest.raises(BadArtifact, match=cause):
        read_artifact(save(data))


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ([op("x", "Relu")], "no output"),
        ([op("x", "Data")], "lacks its name or its descriptor"),
        ([op("out", "NetOutput", [tensor([1])])], "no source"),
        ([op("case", "Case", values={"_batch_num": 2**40})], "gears"),
        ([net_output([tensor([1], om_files.BFLOAT16)])], "element type 27"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(save, ops, cause):
    with pytest.raises(BadArtifact, match=cause):
        read_artifact(save(om_file(model(ops))))
