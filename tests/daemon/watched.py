"""Runs the daemon and a client in one process, and prints what each frame cost in copies.

python -m tests.daemon.watched MODEL.nef HOST:PORT
"""

import json
import os
import signal
import sys
import tracemalloc
from pathlib import Path

import numpy as np

from npumux import app
from npumux.config import Config
from npumux.usb.usbip_backend import UsbIpBackend
from npumux_client import Client

writes = []  # the address and size of each, as pyusb hands them to its back end


def watch_writes():
    bulk_write = UsbIpBackend.bulk_write

    def watched(self, handle, endpoint, interface, data, timeout):
        writes.append(data.buffer_info())
        return bulk_write(self, handle, endpoint, interface, data, timeout)

    UsbIpBackend.bulk_write = watched


def offset_in_lane(address):
    """None for memory that is not a lane's."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= address < end and "/memfd:npumux-lane" in line:
            return address - start + int(line.split()[2], 16)
    return None


def measure(client, like, **options):
    with client.lane("m", like, slots=1, **options) as lane:
        (slot,) = lane.slots
        for turn in range(25):
            if turn == 5:
                tracemalloc.start()
            writes.clear()
            slot.submit()
            slot.result()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        # A check on an idle dongle may come in between, and its few bytes are no frame.
        pieces = [(offset_in_lane(address), size) for address, size in writes if size > 64]
    return {"peak_bytes": peak_bytes, "writes": pieces}


def report(address):
    try:
        with Client(address) as client:
            (info,) = client.model_info("m")["models"]
            (x,), crc = info["inputs"], info["artifact_crc"]
            likes = {
                "real": np.zeros(x["shape"], np.float32),
                "quantized": np.zeros(x["shape"], x["stored_dtype"]),
                "packed": np.zeros((1, x["packed_bytes"]), np.uint8),
            }
            costs = {
                encoding: measure(client, like, input_encoding=encoding, artifact_crc=crc)
                for encoding, like in likes.items()
            }
        print(json.dumps(costs))
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    nef, usbip = sys.argv[1:]
    watch_writes()
    config = Config(listen="127.0.0.1:0", metrics="off", paths=[nef], kneron={"usbip": [usbip]})
    app.run(lambda: config, report)
