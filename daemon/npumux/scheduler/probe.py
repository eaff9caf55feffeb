"""Jobs that the pool makes up, to learn about an engine or a model before clients depend on it."""

import zlib
from collections.abc import Sequence
from threading import Timer

import numpy as np

from npumux.core.artifact import Artifact, ModelInfo
from npumux.core.engine import Engine, Work
from npumux.core.errors import BadArtifact, InvalidRequest, JobFailed
from npumux.core.tensors import DYNAMIC, Array, RawTensor, TensorSpec

PROBE_TIMEOUT_S = 10.0
PROBE_ROWS = 4
PROBE_LENGTH = 32  # for other dynamic axes; most image models need a multiple of this


def fingerprint(engine: Engine, artifact: Artifact) -> int:
    """A checksum of what each of the artifact's models answers to a fixed input."""
    checksum = 0
    for model in artifact.models:
        try:
            outputs = _run(engine, artifact, model, _made_up(model.inputs, rows=1))
        except (InvalidRequest, JobFailed) as error:
            raise BadArtifact(f"it loads but does not run: {error}") from error
        for output in outputs:
            checksum = zlib.crc32(output.tobytes(), checksum)
    return checksum


def rows_are_independent(engine: Engine, artifact: Artifact) -> bool:
    """Whether a batch gives the same answer whole as row by row.

    A first axis of any length may be time, or be summed over, and then cutting it would give
    wrong answers without a sign. Where the probe cannot tell, the answer is no.
    """
    (model,) = artifact.models
    inputs = _made_up(model.inputs, PROBE_ROWS)
    try:
        whole = _run(engine, artifact, model, inputs)
        rows = [
            _run(engine, artifact, model, [x[row : row + 1] for x in inputs])
            for row in range(PROBE_ROWS)
        ]
        joined = [np.concatenate(parts) for parts in zip(*rows, strict=True)]
    except (InvalidRequest, JobFailed, ValueError):
        return False
    return all(len(a) == PROBE_ROWS and _agree(a, b) for a, b in zip(whole, joined, strict=True))


def _agree(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    # Kernels round differently at different batch sizes.
    return np.allclose(a, b, rtol=1e-4, atol=1e-5 * float(np.abs(a).max(initial=0)))


def _made_up(specs: Sequence[TensorSpec], rows: int) -> list[Array]:
    random = np.random.default_rng(0)
    arrays = []
    for spec in specs:
        shape = [
            length if length != DYNAMIC else PROBE_LENGTH if axis else rows
            for axis, length in enumerate(spec.shape or ())
        ]
        # Integers are often indices, and every table has an entry 0 and 1.
        values = random.random(shape, np.float32) - 0.5
        if spec.dtype.kind != "f":
            values = np.asarray(values > 0, np.float32)
        arrays.append(values.astype("S" if spec.dtype == object else spec.dtype).astype(spec.dtype))
    return arrays


def _run(engine: Engine, artifact: Artifact, model: ModelInfo, inputs: list[Array]) -> list[Array]:
    arrays: list[Array] = []

    def finish(outputs: Sequence[Array | RawTensor]) -> None:
        for output, spec in zip(outputs, model.outputs, strict=True):
            if isinstance(output, np.ndarray):
                arrays.append(output)
            else:
                arrays.append(np.empty(spec.shape or (), spec.dtype))
                output.decode_into(arrays[-1])

    work = Work(artifact, model, inputs, finish)
    alarm = Timer(PROBE_TIMEOUT_S, engine.cancel, [work])
    alarm.start()
    try:
        engine.run(work)
    finally:
        alarm.cancel()
        alarm.join()
    return arrays
