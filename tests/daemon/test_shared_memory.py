"""Triton's system shared memory, from the stock client."""

import os
import queue
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from npumux.config import Config
from tests.support import models
from tests.support.daemon import Daemon, wait_for
from tests.support.rig import frames, rig, scale_nef

FRAME_BYTES = 64


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    scale_nef(folder / "m.nef")
    models.sum_and_difference(folder / "pair.onnx")
    (folder / "limits.toml").write_text("[limits]\nregions = 3\n")
    with rig("kl520", folder, "--config", folder / "limits.toml") as ready:
        yield ready


@pytest.fixture
def client(ready):
    with triton.InferenceServerClient(ready.daemon.address) as client:
        yield client
        client.unregister_system_shared_memory()


@pytest.fixture
def memory():
    """Makes a file of 4 KiB, as shm_open would."""

    def make():
        file, name = tempfile.mkstemp(dir="/dev/shm", prefix="npumux-test-")
        os.ftruncate(file, 4096)
        os.close(file)
        stack.callback(Path(name).unlink, missing_ok=True)
        return Path(name)

    with ExitStack() as stack:
        yield make


def put(path, offset, array):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), array.tobytes(), offset)


def tensors(x_at=0, x_bytes=FRAME_BYTES, y_at=1024, y_bytes=FRAME_BYTES, region="r"):
    x, y = triton.InferInput("x", [1, 1, 4, 4], "FP32"), triton.InferRequestedOutput("y")
    x.set_shared_memory(region, x_bytes, x_at)
    y.set_shared_memory(region, y_bytes, y_at)
    return {"inputs": [x], "outputs": [y]}


def test_tensors_are_read_and_written_where_the_request_says(client, memory):
    path = memory()
    client.register_system_shared_memory("r", f"/{path.name}", 2048, offset=100)
    for seed in range(2):
        put(path, 100 + 3, frames(seed))
        client.infer("m", **tensors(x_at=3))
        assert path.read_bytes()[1124:][:FRAME_BYTES] == (2 * frames(seed)).tobytes()

    status = client.get_system_shared_memory_status().regions["r"]
    assert (status.key, status.offset, status.byte_size) == (f"/{path.name}", 100, 2048)
    client.unregister_system_shared_memory("r")
    assert not client.get_system_shared_memory_status().regions
    assert path.exists()


def test_one_request_may_mix_shared_and_raw_tensors(client, memory):
    path, values = memory(), np.float32([[1, 2]])
    client.register_system_shared_memory("r", path.name, 4096)
    put(path, 0, 10 * values)
    a, b = (triton.InferInput(name, [1, 2], "FP32") for name in "ab")
    a.set_shared_memory("r", 8)
    b.set_data_from_numpy(values)
    outputs = [triton.InferRequestedOutput(name) for name in ("sum", "difference")]
    outputs[0].set_shared_memory("r", 100, 8)

    result = client.infer("pair", [a, b], outputs=outputs)

    assert np.frombuffer(path.read_bytes(), "f4", 2, 8).tolist() == [11, 22]
    assert result.as_numpy("difference").tolist() == [[9, 18]]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ({"region": "other"}, "register it first"),
        ({"x_at": 2048 - 63}, "do not fit the 2048 bytes"),
        ({"x_at": -8}, "shared_memory_offset"),
        ({"x_bytes": 60}, "64 bytes"),
        ({"y_at": 2**63 - 1}, "do not fit the 2048 bytes"),
        ({"y_bytes": 60}, "raise its shared_memory_byte_size"),
    ],
)
def test_offsets_and_sizes_are_checked(client, memory, spans, cause):
    path = memory()
    put(path, 0, frames(1))
    before = path.read_bytes()
    client.register_system_shared_memory("r", path.name, 2048)
    with pytest.raises(InferenceServerException, match=cause):
        client.infer("m", **tensors(**spans))
    assert path.read_bytes() == before


def test_a_key_names_one_file_of_shared_memory_that_is_large_enough(client, memory, tmp_path):
    path, link, elsewhere = memory(), memory(), tmp_path / "file"
    elsewhere.write_bytes(bytes(4096))
    link.unlink()
    link.symlink_to(elsewhere)
    for key, size_bytes, cause in [
        (f"../..{elsewhere}", 64, "expected a key"),
        ("", 64, "expected a key"),
        (link.name, 64, "cannot open"),
        (path.name + "-absent", 64, "No such file"),
        (path.name, 4097, "do not fit the 4096 bytes"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.register_system_shared_memory("r", key, size_bytes)
    client.register_system_shared_memory("r", path.name, 4096)
    with pytest.raises(InferenceServerException, match="registered already"):
        client.register_system_shared_memory("r", path.name, 4096)


@pytest.mark.parametrize("mishap", ["shrunk", "unregistered", "removed"])
def test_a_mishap_in_flight_fails_that_request_at_worst(ready, client, memory, mishap):
    path, outcomes = memory(), queue.Queue()
    client.register_system_shared_memory("r", path.name, 4096)
    ready.control.slow("1-1", 700)
    client.async_infer("m", **tensors(), callback=lambda result, error: outcomes.put(error))
    wait_for(lambda: ready.daemon.metric("npumux_queue_bytes"))
    if mishap == "shrunk":
        os.truncate(path, 0)
    elif mishap == "unregistered":
        client.unregister_system_shared_memory("r")
    else:
        path.unlink()

    error = outcomes.get(timeout=30)

    ready.control.slow("1-1", 1)
    assert error is None if mishap == "removed" else mishap in error.message()
    if mishap == "shrunk":
        assert path.stat().st_size == 0
        with pytest.raises(InferenceServerException, match="has shrunk"):
            client.infer("m", **tensors())
    ready.ask()


def test_at_the_limit_only_a_region_whose_file_has_gone_makes_way(client, memory):
    paths = [memory() for _ in range(4)]
    for name, path in zip("abc", paths, strict=False):
        client.register_system_shared_memory(name, path.name, 64)
    with pytest.raises(InferenceServerException, match=r"limits\.regions"):
        client.register_system_shared_memory("d", paths[3].name, 64)
    paths[1].unlink()
    with pytest.raises(InferenceServerException):
        client.register_system_shared_memory("d", "no/such/key", 64)
    assert len(client.get_system_shared_memory_status().regions) == 3
    client.register_system_shared_memory("d", paths[3].name, 64)
    assert sorted(client.get_system_shared_memory_status().regions) == ["a", "c", "d"]


def test_it_can_be_turned_off(client, memory, config, tmp_path):
    assert "system_shared_memory" in client.get_server_metadata().extensions
    with (
        Daemon(models.scale(tmp_path / "m.onnx"), *config("shared_memory = false")) as daemon,
        triton.InferenceServerClient(daemon.address) as other,
    ):
        assert "system_shared_memory" not in other.get_server_metadata().extensions
        with pytest.raises(InferenceServerException, match="shared_memory = true"):
            other.register_system_shared_memory("r", memory().name, 64)


@pytest.mark.parametrize(
    ("listen", "is_on"),
    [
        ("127.0.0.1:8001", True),
        ("localhost:8001", True),
        ("[::1]:8001", True),
        ("unix:/run/npumux.sock", True),
        ("0.0.0.0:8001", False),
        ("192.0.2.7:8001", False),
    ],
)
def test_it_is_opt_in_where_other_hosts_can_call(listen, is_on):
    assert Config(listen=listen).allows_shared_memory is is_on
    assert Config(listen=listen, shared_memory=True).allows_shared_memory
