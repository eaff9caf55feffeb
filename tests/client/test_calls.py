import tracemalloc
from contextlib import closing

import grpc
import numpy as np
import pytest

from npumux_client import (
    DeadlineExceeded,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unavailable,
)
from tests.support import models
from tests.support.daemon import Daemon, wait_for

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def test_one_array_needs_no_name(client):
    result = client.infer("double", X)
    assert result["y"].tolist() == (2 * X).tolist()
    assert set(result.engine_ids) in ({1}, {2}, {1, 2})
    assert (result.simulated, result.fallback) == (False, False)


def test_inputs_and_outputs_go_by_name(client):
    result = client.infer("pair", {"b": X.T, "a": 3 * X.T}, outputs=["difference"])
    assert list(result.outputs) == ["difference"]
    assert result["difference"].tolist() == (2 * X.T).tolist()


def test_strings_and_scalars_make_the_trip(client):
    assert client.infer("strings", np.array(["é", ""]))["y"].tolist() == ["é".encode(), b""]
    assert client.infer("counter", np.int64(5))["y"].tolist() == 5


def test_a_version_and_an_engine_can_be_chosen(client):
    newest = client.infer("versioned", X, engine_id=1)
    oldest = client.infer("versioned", X, version="1", engine_id=2, priority=1)
    assert (newest.model_version, set(newest.engine_ids), newest["y"][0, 1]) == ("2", {1}, 2)
    assert (oldest.model_version, set(oldest.engine_ids), oldest["y"][0, 1]) == ("1", {2}, 1)


def test_a_38_mb_request_is_copied_once(client):
    batch = np.ones((64, 3 * 224 * 224), np.float32)
    tracemalloc.start()
    try:
        with pytest.raises(NotFound):  # so that no reply is in the count
            client.infer("absent", batch)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * batch.nbytes
    finally:
        tracemalloc.stop()


def test_a_reply_may_be_larger_than_grpcs_default_limit(client):
    batch = np.ones((2, 1_000_000), np.float32)
    assert (client.infer("double", batch)["y"] == 2).all()


@pytest.mark.parametrize(
    ("model", "inputs", "options", "error", "cause"),
    [
        ("absent", X, {}, NotFound, "absent"),
        ("double", X, {"engine_id": 9}, NotFound, "9"),
        ("double", X, {"usb_port_id": 77}, NotFound, "77"),
        ("double", X.astype(np.int32), {}, InvalidArgument, "FP32"),
        ("double", {"x": X.astype(complex)}, {}, InvalidArgument, "cannot send x"),
        ("double", np.zeros((1, 2**24), np.float32), {}, ResourceExhausted, str(2**26)),
        ("counter", np.int64(2**60), {"timeout_s": 0.05}, DeadlineExceeded, "(?i)deadline"),
        ("double", X, {"engine": 1}, TypeError, "'engine'"),
    ],
)
def test_each_refusal_has_its_class(client, model, inputs, options, error, cause):
    with pytest.raises(error, match=cause):
        client.infer(model, inputs, **options)


def test_a_missing_daemon_is_named_with_the_cure(connect, tmp_path):
    address = f"unix:{tmp_path}/absent"
    client = connect(address)
    assert not client.ready()
    for call in (
        client.engines,
        lambda: next(client.events()),
        lambda: next(client.infer_many("double", [X] * 50)),
    ):
        with pytest.raises(Unavailable, match=f"{address}.*npumux serve") as caught:
            call()
        assert caught.value.code is grpc.StatusCode.UNAVAILABLE


def test_a_client_finds_a_daemon_that_starts_later_on_a_unix_socket(connect, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unix")  # short, as a socket's path must be
    client = connect(f"unix:{folder}/socket")
    assert not client.ready()
    with Daemon(models.scale(folder / "double.onnx"), "--listen", f"unix:{folder}/socket"):
        wait_for(lambda: client.ready("double"))
        assert client.infer("double", X)["y"].tolist() == (2 * X).tolist()


def test_proxy_variables_are_ignored(connect, daemon, monkeypatch):
    # The daemon's metrics port is a server of our own that would fail as a proxy.
    monkeypatch.setenv("grpc_proxy", f"http://{daemon.metrics_address}")
    monkeypatch.setenv("no_grpc_proxy", "")
    assert connect(daemon.address).ready()


def test_the_pool_is_listed(client):
    assert [(e.engine_id, e.kind) for e in client.engines()] == [
        (1, "onnxruntime"),
        (2, "onnxruntime"),
    ]
    (pair,) = (model for model in client.models() if model.name == "pair")
    assert [(tensor.name, tensor.shape) for tensor in pair.inputs] == [
        ("a", [-1, -1]),
        ("b", [-1, -1]),
    ]


def test_a_model_is_described_in_each_format(client):
    (entry,) = client.model_info("pair")["models"]
    assert (entry["name"], entry["engine_ids"]) == ("pair", [1, 2])
    assert client.model_info("pair", format="odp", engine_id=2)["engine_id"] == 2
    assert client.model_info("pair", format="lre")["NumberOfInputs"] == 2


def test_operators_and_their_attributes(client):
    (operator,) = client.operators("double")
    attribute = client.op_attr("double", operator.name)
    assert (attribute.text, attribute.values) == ("[5]scale", ["scale"])
    assert client.op_attr("double", "absent").text == ""


def test_a_model_is_unloaded_and_loaded(client):
    client.unload("spare")
    assert not client.ready("spare")
    client.load("spare")
    wait_for(lambda: client.ready("spare"))


def test_a_drain_and_a_reset_show_in_the_events(client):
    drained = client.drain(2).state
    assert drained != "ready"
    assert set(client.infer("double", X).engine_ids) == {1}
    client.reset(2)
    wait_for(lambda: all(model.engine_ids == [1, 2] for model in client.models()))

    with closing(client.events(replay=True)) as events:
        assert any((event.engine_id, event.reason) == (2, drained) for event in events)
