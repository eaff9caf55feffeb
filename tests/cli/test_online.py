import json
import subprocess

import numpy as np
import pytest

from npumux_client import Client
from tests.support import models
from tests.support.daemon import COMMAND, Daemon, wait_for
from tests.support.files import nef_file

NEF = nef_file("synthetic_kl520_doc_example.nef")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models.scale(folder / "double.onnx", shape=("N", 6))
    models.scale(folder / "versioned/2/model.onnx", 2, ("N", 1))
    models.identity(folder / "versioned/10/model.onnx", np.uint8, ("N", 1))
    models.identity(folder / "strings.onnx", np.dtype(object), ("N",))
    models.sum_and_difference(folder / "pair.onnx")
    (folder / "broken.onnx").write_bytes(b"not a model")
    with Daemon(folder, NEF, "--simulate", "kl520:2") as daemon, Client(daemon.address) as client:
        wait_for(lambda: sum(bool(engine.models) for engine in client.engines()) == 3)
        wait_for(lambda: sum(model.ready for model in client.models()) == 6)
        yield daemon


@pytest.fixture(autouse=True)
def _server(daemon, monkeypatch):
    monkeypatch.setenv("NPUMUX_SERVER", daemon.address)


@pytest.fixture
def npy(tmp_path):
    def save(values, dtype=None):
        np.save(tmp_path / "input.npy", np.array(values, dtype))
        return tmp_path / "input.npy"

    return save


@pytest.fixture
def dongle(npumux):
    engines = json.loads(npumux("devices", "--json").stdout)
    return next(engine for engine in engines if engine.get("port_path") == "1-2")


def test_devices_json_has_numbers_and_leaves_out_what_an_engine_lacks(npumux, dongle):
    engines = json.loads(npumux("devices", "--json").stdout)
    (cpu,) = (engine for engine in engines if engine["kind"] == "onnxruntime")

    assert (dongle["kind"], dongle["state"], dongle["simulated"]) == ("kneron", "ready", True)
    assert [type(dongle[key]) for key in ("usb_port_id", "jobs", "serial")] == [int, int, str]
    assert not cpu.keys() & {"usb_port_id", "port_path", "serial"}


def test_the_devices_table_has_a_line_for_each_engine(npumux, dongle):
    (line,) = (line for line in npumux("devices").stdout.splitlines() if " 1-2 " in line)
    assert line.startswith(f"{dongle['engine_id']} ")
    assert all(word in line for word in ("(sim)", "ready", dongle["serial"], NEF.stem))


def test_models_says_why_one_is_not_ready(npumux):
    table = npumux("models").stdout
    listed = {model["name"]: model for model in json.loads(npumux("models", "--json").stdout)}

    assert "float32[?, 6]" in table
    assert f"broken: {listed['broken']['detail']}" in table
    assert listed["double"]["inputs"][0]["shape"] == [-1, 6]


def test_the_server_flag_beats_the_variable(refusal, tmp_path):
    line = refusal("devices", "--server", f"unix:{tmp_path}/absent")
    assert f"unix:{tmp_path}/absent; start one with `npumux serve`" in line


def test_infer_adds_the_batch_axis_casts_and_names_the_top_classes(npumux, npy):
    lines = npumux("infer", "double", npy([0.1, 0, 4, 0, 3, 0])).stdout.splitlines()
    assert lines[0].startswith("double version 1 ran on engine ")
    assert "simulated" not in lines[0]
    assert lines[1:] == ["y: float32 [1, 6]", "  top class 2 (8), class 4 (6), class 0 (0.2)"]


def test_infer_cuts_a_long_batch_short(npumux, npy):
    lines = npumux("infer", "double", npy(np.ones((100, 6)))).stdout.splitlines()
    assert len(lines) == 11
    assert "92 more" in lines[-1]


def test_infer_fits_the_input_to_the_version_that_will_run(npumux, npy):
    assert npumux("infer", "versioned", npy([200.0])).stdout.endswith("uint8 [1, 1]\n  200\n")
    assert npumux("infer", "versioned", npy([200]), "--model-version", 2).stdout.endswith("400\n")


@pytest.mark.parametrize(
    ("model", "values", "lost"),
    [
        ("versioned", [300], "300"),
        ("versioned", [-1], "-1"),
        ("versioned", [0.5], "0.5"),
        ("versioned", [np.nan], "nan"),
        ("double", [1e300] * 6, "1e+300"),
        ("double", [2**24 + 1] * 6, "16777217"),
    ],
)
def test_infer_refuses_a_cast_that_changes_a_value(refusal, npy, model, values, lost):
    assert refusal("infer", model, npy(values)).endswith(f"cannot hold the file's {lost}")


def test_infer_reads_and_writes_npz_and_prints_valid_json(npumux, tmp_path):
    np.savez(tmp_path / "in.npz", a=[[5, np.inf]], b=[[3, 1]])
    run = npumux("infer", "pair", tmp_path / "in.npz", "--json", "-o", tmp_path / "out.npz")

    answer = json.loads(run.stdout)
    assert answer["outputs"]["sum"] == {"dtype": "float32", "shape": [1, 2], "data": [[8, None]]}
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["difference"].tolist() == [[2, np.inf]]


def test_infer_shows_and_saves_strings(npumux, npy, tmp_path):
    file = npy(["é", "\x1b[2J"])
    printed = npumux("infer", "strings", file, "-o", tmp_path / "out.npz").stdout
    answer = json.loads(npumux("infer", "strings", file, "--json").stdout)

    assert printed.endswith("  'é', '\\x1b[2J'\n")
    assert answer["outputs"]["y"]["data"] == ["é", "\x1b[2J"]
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["y"].tolist() == ["é".encode(), b"\x1b[2J"]


@pytest.mark.parametrize("pin", ["engine_id", "usb_port_id"])
def test_infer_says_which_dongle_answered_and_that_it_is_simulated(npumux, npy, dongle, pin):
    (model,) = json.loads(npumux("inspect", NEF, "--json").stdout)["models"]
    file = npy(np.zeros(model["inputs"][0]["shape"]), np.float32)
    printed = npumux("infer", NEF.stem, file, f"--{pin.replace('_', '-')}", dongle[pin]).stdout
    assert f"ran on engine {dongle['engine_id']}, simulated\n" in printed


def test_infer_names_each_mistake(refusal, npy, tmp_path):
    (tmp_path / "text.npy").write_text("1 2 3")

    assert "absent" in refusal("infer", "absent", npy([1]))
    assert "6" in refusal("infer", "double", npy([1, 2]))
    assert ".npz file with a, b" in refusal("infer", "pair", npy([1]))
    assert "numpy.save" in refusal("infer", "double", tmp_path / "text.npy")
    assert "numpy.save" in refusal("infer", "double", npy([{}], object))
    assert "No such file" in refusal("infer", "double", tmp_path / "absent.npy")
    assert "cannot write" in refusal("infer", "double", npy([1] * 6), "-o", tmp_path / "no/out")


def test_info_says_which_engines_hold_a_model(npumux, dongle):
    by_name = npumux("info", NEF.stem).stdout
    by_port = json.loads(npumux("info", "--usb-port-id", dongle["usb_port_id"], "--json").stdout)

    assert ", on engines " in by_name.splitlines()[0]
    assert by_name.splitlines()[1:] == npumux("inspect", NEF).stdout.splitlines()[1:]
    assert dongle["engine_id"] in by_port["models"][0]["engine_ids"]


def test_info_by_port_is_the_vendors_text(npumux, dongle):
    printed = npumux("info", "--usb-port-id", dongle["usb_port_id"], "--format", "kneron").stdout
    assert printed == NEF.with_suffix(".json").read_text()


def test_info_alone_describes_every_model(npumux):
    names = {model["name"] for model in json.loads(npumux("info", "--json").stdout)["models"]}
    assert names == {"double", "versioned", "strings", "pair", NEF.stem}
    assert "needs MODEL" in npumux("info", "--format", "odp", exit_code=2).stderr


def test_op_attr_asks_the_daemon_about_a_served_model(npumux):
    (operator,) = json.loads(npumux("op-attr", "double", "--json").stdout)
    assert npumux("op-attr", "double", operator["name"]).stdout == "[5]scale\n"


def test_a_model_is_unloaded_and_loaded(npumux, refusal, npy):
    assert npumux("unload", "double").stdout == "unloaded double\n"
    assert "double" in refusal("infer", "double", npy([1] * 6))
    assert npumux("load", "double").stdout == "loaded double\n"
    npumux("infer", "double", npy([1] * 6))
    assert "absent" in refusal("load", "absent")
    assert "not utf-8" in refusal("load", "\udcff")


def test_a_drain_and_a_reset_show_in_the_events(npumux, refusal, daemon, dongle):
    engine_id = dongle["engine_id"]
    drained = json.loads(npumux("drain", engine_id, "--json").stdout)["state"]
    assert drained != "ready"
    assert npumux("reset", engine_id).stdout.startswith(f"engine {engine_id}: ")
    assert "99" in refusal("drain", 99)

    for flags, wanted in [
        ([], f"engine {engine_id}  {drained}"),
        (["--json"], f'"reason": "{drained}", "engine_id": {engine_id}'),
    ]:
        command = [*COMMAND, "events", "--replay", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as events:
            try:
                assert any(wanted in line for line in events.stdout)
            finally:
                events.kill()
    with Client(daemon.address) as client:
        wait_for(lambda: all(engine.models for engine in client.engines()))


@pytest.mark.parametrize("mode", ["unary", "stream", "shm", "local"])
def test_bench_counts_no_more_than_the_daemon_answered(npumux, daemon, mode):
    def answered():
        return daemon.metric("npumux_requests_total", model="pair", outcome="ok")

    before = answered()
    flags = "--mode", mode, "--concurrency", 3, "--seconds", 0.1, "--json"
    figures = json.loads(npumux("bench", "pair", *flags).stdout)

    assert (figures["mode"], figures["concurrency"], figures["simulated"]) == (mode, 3, False)
    assert 0 < figures["requests"] < answered() - before
    assert figures["infer_per_s"] == pytest.approx(figures["requests"] / figures["seconds"])
    assert 0 < figures["p50_ms"] <= figures["p99_ms"]


def test_bench_says_that_its_dongles_are_simulated(npumux):
    assert ", simulated" in npumux("bench", NEF.stem, "--seconds", 0.05).stdout


def test_bench_names_what_it_cannot_run(refusal):
    assert "absent" in refusal("bench", "absent")
    assert "cannot carry strings" in refusal("bench", "strings", "--mode", "local")
