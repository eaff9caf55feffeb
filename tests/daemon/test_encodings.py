"""Requests in the NPU's own numbers."""

import threading

import numpy as np
import pytest

from npumux.simulator.pack import pack
from npumux_client import Client, InvalidArgument
from tests.support import models
from tests.support.files import nef_file
from tests.support.rig import frames, rig, scale_nef

COMMAND_MAGIC, END_MARKER = bytes.fromhex("13cd67ab"), bytes.fromhex("44332211")


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    """Model m is on a KL520, a KL720 and the CPU, and its two NEFs have different scales."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "m").mkdir()
    scale_nef(folder / "m/a.nef", chip="kl520", peak=127)
    scale_nef(folder / "m/b.nef", chip="kl720", peak=254)
    models.scale(folder / "cpu.onnx")
    with rig("kl520,kl720,kl730", folder, nef_file("synthetic_kl730_2models_all_layouts.nef")) as r:
        yield r


@pytest.fixture(params=[True, False], ids=["lane", "grpc"])
def client(request, ready):
    with Client(ready.daemon.address, use_lane=request.param) as client:
        yield client


def held_by(client, engine_id):
    return client.model_info(engine_id=engine_id)["models"]


def factor(tensor):
    return np.float32(tensor["scales"][0] * 2 ** tensor["radixes"][0])


@pytest.mark.parametrize("engine_id", [1, 2])
def test_quantised_numbers_run_only_on_the_nef_that_they_name(client, engine_id):
    (info,) = held_by(client, engine_id)
    x = 2 * (frames(1, rows=8) // 2)
    stored = np.rint(x * factor(info["inputs"][0])).astype(info["inputs"][0]["stored_dtype"])

    result = client.infer(
        "m",
        stored,
        input_encoding="quantized",
        output_encoding="quantized",
        artifact_crc=info["artifact_crc"],
    )

    assert set(result.engine_ids) == {engine_id}
    assert result["y"].dtype == np.int8
    assert result.factors["y"] == factor(info["outputs"][0])
    assert np.array_equal(result["y"] / result.factors["y"], 2 * x)


def test_packed_bytes_are_the_npus_layout(client):
    (info,) = held_by(client, 1)
    (tensor,), x = info["inputs"], frames(1, rows=2)
    assert (tensor["layout"], tensor["packed_bytes"]) == ("4W4C8B", 256)
    packed = np.zeros((2, 4, 16, 4), np.int8)  # rows of 16 pixels, with 4 channels each
    packed[:, :, :4, 0] = x[:, 0]
    options = {"input_encoding": "packed", "artifact_crc": info["artifact_crc"]}
    result = client.infer("m", packed.view(np.uint8).reshape(2, -1), **options)
    assert np.array_equal(result["y"], 2 * x)


def test_the_factors_give_the_real_outputs_in_every_layout(client):
    random, per_channel = np.random.default_rng(0), 0
    for info in held_by(client, 3):
        name = info["name"]
        (served,) = [model for model in client.models() if model.name == name]
        inputs = {x.name: random.random((2, *x.shape[1:]), np.float32) for x in served.inputs}
        real = client.infer(name, inputs)
        stored = client.infer(name, inputs, output_encoding="quantized")
        for output, values in real.outputs.items():
            np.testing.assert_allclose(stored[output] / stored.factors[output], values, rtol=1e-6)
            per_channel += stored.factors[output].size > 1
    assert per_channel >= 2


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("m", {"input_encoding": "quantized"}, "name it with artifact_crc"),
        ("m", {"output_encoding": "quantized"}, "name it with artifact_crc"),
        ("m", {"input_encoding": "packed", "artifact_crc": 1}, "read the model's info again"),
        ("m", {"input_encoding": "int8"}, "quantized"),
        ("m", {"output_encoding": "packed"}, "quantized"),
        ("cpu", {"output_encoding": "quantized"}, "has no NEF"),
    ],
)
def test_numbers_that_no_one_nef_is_named_for_are_refused(client, model, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        client.infer(model, frames(1), **options)


def test_numbers_made_for_a_nef_are_refused_once_it_is_replaced(tmp_path):
    with rig("kl520", scale_nef(tmp_path / "m.nef").parent) as ready:
        crc = held_by(ready.client, 1)[0]["artifact_crc"]
        options = {"input_encoding": "quantized", "artifact_crc": crc}
        with ready.client.lane("m", frames(1).astype(np.int8), **options) as lane:
            slot = lane.slots[0]
            slot.submit()
            slot.result()
            scale_nef(tmp_path / "m.nef", peak=254)
            ready.client.load("m")
            slot.submit()
            with pytest.raises(InvalidArgument, match="read the model's info again"):
                slot.result()


@pytest.mark.parametrize("chip", ["kl520", "kl720"])
def test_a_client_that_rewrites_a_slot_in_flight_cannot_wedge_a_dongle(tmp_path, chip):
    shape = 1, 3, 33, 16
    graph = models.scale(tmp_path / "graph.onnx", shape=shape)
    (tmp_path / "m.nef").write_bytes(pack(graph, chip, np.full(shape, 127.0)))
    stop = threading.Event()

    def scribble(frame):
        traps = np.frombuffer(COMMAND_MAGIC, np.uint8), np.frombuffer(END_MARKER, np.uint8)
        while not stop.is_set():
            frame[:4], frame[-4:] = traps
            frame[:4] = frame[-4:] = 0

    with rig(chip, tmp_path / "m.nef", frame_ms=0) as ready:
        (info,) = held_by(ready.client, 1)
        like = np.zeros((1, info["inputs"][0]["packed_bytes"]), np.uint8)
        options = {"input_encoding": "packed", "artifact_crc": info["artifact_crc"]}
        with ready.client.lane("m", like, slots=1, **options) as lane:
            (slot,) = lane.slots
            scribbler = threading.Thread(target=scribble, args=[slot.input[0]])
            scribbler.start()
            try:
                for _ in range(150):
                    slot.submit()
                    slot.result()
            finally:
                stop.set()
                scribbler.join()
        assert ready.engine(1).faults == 0
        assert ready.control.stats("1-1")["damage"] == []
        x = np.ones(shape, np.float32)
        assert np.array_equal(ready.client.infer("m", x)["y"], 2 * x)
