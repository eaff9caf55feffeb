import numpy as np
import pytest

from npumux_client import Client, InvalidArgument, Unavailable
from tests.support import models
from tests.support.daemon import Daemon

X = np.ones((1, 4), np.float32)


def test_options_and_addresses_as_people_type_them_work_or_name_the_cause(tmp_path):
    with Daemon(models.scale(tmp_path / "m.onnx"), "--engine", "onnxruntime") as daemon:
        with Client(daemon.address) as client:
            result = client.infer(
                "m", X, version=1, stream_id=3, outputs="y", engine_id=np.int64(1)
            )
            assert (result.model_version, list(result.outputs)) == ("1", ["y"])
            with pytest.raises(InvalidArgument, match="priority cannot be -1"):
                client.infer("m", X, priority=-1)
        with Client(f"http://{daemon.address}") as client, pytest.raises(Unavailable, match="URL"):
            client.infer("m", X)


def test_an_infinite_timeout_is_taken_as_a_long_one(client):
    x = np.ones((1, 2), np.float32)
    results = [client.infer("double", x, timeout_s=np.inf)]
    results += client.infer_many("double", [x], timeout_s=np.inf)
    assert [result["y"].tolist() for result in results] == [[[2, 2]]] * 2
