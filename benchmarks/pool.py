"""How close a pool of simulated dongles comes to what its NPUs could do.

python -m benchmarks.pool MODEL.nef
"""

import argparse
import statistics
import time
from itertools import repeat
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton

from npumux.formats import read_artifact
from tests.support.rig import rig

DONGLES, FRAME_MS, BATCH = 8, 20, 64


def frames_per_s(client, model, frame, count=2000):
    results = client.infer_many(model, repeat(frame, count), in_flight=3 * DONGLES)
    started = time.perf_counter()
    return sum(1 for _ in results) / (time.perf_counter() - started)


def took_ms(call):
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e3


def report(case, samples, ideal, unit):
    median = statistics.median(samples)
    spread = f"{min(samples):.0f} to {max(samples):.0f}"
    print(f"{case:34} {median:6.1f} {unit:8} {median / ideal:5.3f} of {ideal:.0f}  ({spread})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nef", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    dongles = f"{read_artifact(arguments.nef).target}:{DONGLES}"
    with (
        rig(dongles, arguments.nef, frame_ms=FRAME_MS, bus_mb_s=0) as ready,
        triton.InferenceServerClient(ready.daemon.address) as stock,
    ):
        model = ready.client.models()[0]
        name, (tensor,) = model.name, model.inputs
        batch = np.random.default_rng(0).random((BATCH, *tensor.shape[1:]), np.float32)
        filled = triton.InferInput(tensor.name, batch.shape, "FP32").set_data_from_numpy(batch)
        rates, ours, theirs = [], [], []
        for _ in range(arguments.rounds):
            rates.append(frames_per_s(ready.client, name, batch[:1]))
            ours += [took_ms(lambda: ready.client.infer(name, batch)) for _ in range(5)]
            theirs += [took_ms(lambda: stock.infer(name, [filled])) for _ in range(5)]
    print(f"{name} on {DONGLES} dongles at {FRAME_MS} ms a frame, bus unlimited; medians")
    report("single frames on one stream", rates, DONGLES * 1e3 / FRAME_MS, "frames/s")
    report(f"one batch of {BATCH}, npumux_client", ours, BATCH * FRAME_MS / DONGLES, "ms")
    report(f"one batch of {BATCH}, tritonclient", theirs, BATCH * FRAME_MS / DONGLES, "ms")


if __name__ == "__main__":
    main()
