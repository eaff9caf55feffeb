"""Our schema, the ODP and LRE views, and identities. Kneron's is checked with the NEF reader."""

import json

import pytest

from npumux.core.errors import InvalidRequest
from npumux.formats import read_artifact
from npumux.formats.views import kneron_view, lre_view, model_names, odp_view, summary
from tests.formats.om_files import geared_model, om_file
from tests.formats.onnx_files import quantised, saved, small_cnn
from tests.support.files import nef_file


@pytest.fixture
def two_models():
    return read_artifact(nef_file("synthetic_kl720_flatbuffer_2models.nef"))


@pytest.fixture
def read(tmp_path):
    return lambda proto, name="model.onnx": read_artifact(saved(tmp_path, proto, name))


def identity(artifact):
    (model,) = summary("m", artifact)["models"]
    return {key: model[key] for key in ("uuid", "model_version", "interface_version")}


def changed(before, after):
    return {key for key, value in identity(before).items() if identity(after)[key] != value}


def test_only_the_models_of_a_shared_file_get_their_id_in_their_name(two_models):
    assert model_names("faces", two_models) == ["faces.32769", "faces.32770"]
    assert model_names("faces", read_artifact(nef_file("synthetic_kl630.nef"))) == ["faces"]


def test_a_nef_is_summarised_with_its_layouts_and_scales(two_models):
    first, second = json.loads(json.dumps(summary("faces", two_models)))["models"]
    assert (first["model_id"], first["artifact_crc"]) == (32769, 0xD50CBB0F)
    assert first["uuid"] != second["uuid"]
    assert first["inputs"] == [
        {
            "name": "images",
            "dtype": "float32",
            "shape": [1, 3, 32, 32],
            "layout": "4W4C8B",
            "npu_shape": [1, 3, 32, 32],
            "scales": [1.0],
            "radixes": [8],
            "stored_dtype": "int8",
            "packed_bytes": 4096,
        }
    ]
    assert second["outputs"][0]["quantized_axis"] == 3


def test_what_a_file_does_not_hold_is_left_out(read):
    described = summary("m", read(quantised()))
    (model,) = described["models"]
    assert not {"artifact_crc", "model_id", "locked_to", "gears"} & {*described, *model}
    assert model["inputs"][0]["zero_points"] == [-3]
    assert "quantized_axis" not in model["inputs"][0]


def test_identities_are_the_same_in_every_process_and_release():
    assert identity(read_artifact(nef_file("synthetic_kl630.nef"))) == {
        "uuid": "378c3800-9a24-53fb-88fe-aa7b1a6f155a",
        "model_version": 1050143088641745613,
        "interface_version": 11979412744858906116,
    }


def test_a_models_identity_does_not_depend_on_its_path(read):
    assert not changed(read(small_cnn(), "a.onnx"), read(small_cnn(), "b.onnx"))


def test_new_weights_leave_the_interface_version_alone(read):
    assert changed(read(small_cnn(1)), read(small_cnn(2))) == {"uuid", "model_version"}


@pytest.mark.parametrize(
    ("edit", "breaks_clients"),
    [
        (lambda value: setattr(value, "name", "other"), True),
        (lambda value: setattr(value.type.tensor_type, "elem_type", 10), True),
        (lambda value: setattr(value.type.tensor_type.shape.dim[1], "dim_value", 5), True),
        (lambda value: setattr(value.type.tensor_type.shape.dim[0], "dim_param", "n"), False),
    ],
)
def test_the_interface_version_changes_with_a_name_type_or_shape(read, edit, breaks_clients):
    proto = small_cnn()
    before = read(proto)
    edit(proto.graph.output[0])
    assert ("interface_version" in changed(before, read(proto))) == breaks_clients


def test_a_scale_is_part_of_the_interface_of_an_integer_tensor(read):
    assert "interface_version" in changed(read(quantised(0.5)), read(quantised(0.25)))


def test_the_odp_view_has_the_fields_of_the_struct(two_models):
    model = summary("faces", two_models)["models"][1]
    assert odp_view("faces", two_models, 1, engine_id=3) == {
        "name": "faces.32770",
        "model_version": model["model_version"],
        "interface_version": model["interface_version"],
        "engine_id": 3,
        "index": 1,
        "num_inputs": 2,
        "num_outputs": 1,
        "input_quant_info": 1,
        "output_quant_info": 1,
        "aux": 3,
    }


def test_odps_bits_say_which_side_is_quantised(read):
    proto = quantised()
    del proto.graph.node[0]
    assert odp_view("m", read(proto), 0, 1)["aux"] == 0b10
    assert odp_view("m", read(small_cnn()), 0, 1)["aux"] == 0


def test_the_lre_view_of_an_onnx_model_invents_nothing(read):
    artifact = read(small_cnn())
    assert lre_view("m", artifact, 0) == {
        "ModelID": identity(artifact)["uuid"],
        "ModelPrecision": "float32",
        "Target": "onnx",
        "NumberOfInputs": 1,
        "NumberOfOutputs": 1,
        "InputLayouts": ["NCHW"],
        "InputShapes": [[-1, 3, 6, 8]],
        "InputDimensions": [["batch", "channel", "height", "width"]],
        "InputDTypes": ["float32"],
        "OutputShapes": [[-1, 4, 1, 1]],
        "OutputDimensions": [["batch", "", "", ""]],
        "OutputDTypes": ["float32"],
        "InputWidth": 8,
        "InputHeight": 6,
    }


@pytest.mark.parametrize(("name", "precision"), [("kl630", "int16"), ("kl730", "int8")])
def test_the_lre_view_of_a_nef_has_its_image_size_and_quantisation(name, precision):
    view = lre_view("m", read_artifact(nef_file(f"synthetic_{name}.nef")), 0, device_id=0)
    assert (view["InputWidth"], view["InputHeight"], view["InputLayouts"]) == (48, 32, ["NCHW"])
    assert (view["DeviceID"], view["Target"], view["ModelPrecision"]) == (0, name, precision)
    assert set(view["Quantization"]["images"]) == {"scales", "radixes"}


def test_gears_are_in_the_summary(tmp_path):
    (tmp_path / "m.om").write_bytes(om_file(geared_model()))
    (model,) = summary("m", read_artifact(tmp_path / "m.om"))["models"]
    assert model["gears"] == {"kind": "batch", "choices": [[1], [4]]}


def test_a_view_that_makes_no_sense_names_those_that_do(read, two_models):
    with pytest.raises(InvalidRequest, match="json, odp or lre"):
        kneron_view(read(small_cnn()))
    with pytest.raises(InvalidRequest, match="0 to 1"):
        odp_view("m", two_models, 2, 1)
