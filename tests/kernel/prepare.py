"""Makes the guest's files on the host, where that is quick."""

import numpy as np
import onnxruntime
from onnx import helper

from npumux.simulator.pack import pack
from tests.kernel.files import SHAPE
from tests.support.models import save, tensor

EXAMPLES = 4


def write(files):
    """The model flips signs by a pattern in its weights.

    Whole numbers up to 127 survive quantisation, so a dongle must match ONNX Runtime exactly.
    """
    random = np.random.default_rng(0)
    signs = random.choice(np.float32([-1, 1]), SHAPE)
    frames = random.integers(-127, 128, (EXAMPLES, *SHAPE)).astype(np.float32)
    node = helper.make_node("Mul", ["x", "signs"], ["y"])
    tensors = [tensor("x", SHAPE)], [tensor("y", SHAPE)]
    graph = save(files.graph, [node], *tensors, signs=signs)

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    np.save(files.frames, frames)
    np.save(files.answers, [session.run(["y"], {"x": frame})[0] for frame in frames])
    for chip in ("kl520", "kl720"):
        files.nef(chip).parent.mkdir(parents=True, exist_ok=True)
        files.nef(chip).write_bytes(pack(graph, chip, frames[:, 0]))

    files.firmware.mkdir()
    (files.firmware / "fw_scpu.bin").write_bytes(random.bytes(90_000))
    (files.firmware / "fw_ncpu.bin").write_bytes(random.bytes(64 * 1024))  # needs an end marker
