"""What is copied and allocated between a lane's slot and the USB call."""

import json
import subprocess
import sys

import numpy as np
import pytest

from npumux.simulator.pack import pack
from tests.support import models
from tests.support.files import ROOT
from tests.support.simulator import simulator

SHAPE = 1, 3, 320, 320
PACKED_BYTES = 320 * 320 * 4  # more than one USB transfer
PACKET_BYTES = 512


@pytest.fixture(scope="module")
def costs(tmp_path_factory):
    """The model's output is as large as its input, so both directions count."""
    folder = tmp_path_factory.mktemp("models")
    graph = models.scale(folder / "graph.onnx", shape=SHAPE)
    (folder / "m.nef").write_bytes(pack(graph, "kl520", np.ones(SHAPE)))
    with simulator("kl520") as sim:
        command = [sys.executable, "-m", "tests.daemon.watched", folder / "m.nef", str(sim.address)]
        done = subprocess.run(command, capture_output=True, cwd=ROOT, timeout=60, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_usb_reads_a_packed_frame_from_the_slot_but_for_its_first_and_last_packets(costs):
    first, *middle, last = costs["packed"]["writes"]
    assert first == last == [None, PACKET_BYTES]
    offset = PACKET_BYTES
    for start, size_bytes in middle:
        assert start == offset
        offset += size_bytes
    assert offset == PACKED_BYTES - PACKET_BYTES


def test_a_frame_that_needs_packing_is_sent_from_the_daemons_own_buffer(costs):
    offsets, sizes = zip(*costs["real"]["writes"], strict=True)
    assert (set(offsets), sum(sizes)) == ({None}, PACKED_BYTES)


@pytest.mark.parametrize("encoding", ["real", "quantized", "packed"])
def test_a_job_allocates_nothing_of_a_frames_size(costs, encoding):
    assert costs[encoding]["peak_bytes"] < np.prod(SHAPE) / 2
