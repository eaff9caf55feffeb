"""Dynamic batching: jobs that are waiting anyway ride along with the one that starts.

Nothing is ever held back to make a batch, and an engine gets batches only while they pay.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from npumux.core.engine import Work
from npumux.core.errors import JobFailed
from npumux.core.job import Job
from npumux.core.model import Variant
from npumux.core.tensors import Array, RawTensor

MOST_JOBS = 32
MOST_BYTES = 16 << 20
WORTHWHILE = 0.8  # of the time that its jobs would have taken one by one
# Whoever comes next waits for the whole batch, so it may take only this many times a job's own.
MOST_SLOWDOWN = 2
NEGLIGIBLE_S = 0.002
RETRIAL_JOBS = 200


class BatchLimit:
    """How many jobs one engine may run at once for one model, learnt from how long they take."""

    def __init__(self) -> None:
        self.jobs = 2
        self._lone_jobs = 0

    def record(self, jobs: int, took_s: float, one_by_one_s: float) -> None:
        allowed_s = max(NEGLIGIBLE_S, MOST_SLOWDOWN * one_by_one_s / jobs)
        if took_s > min(allowed_s, WORTHWHILE * one_by_one_s):
            self.jobs, self._lone_jobs = jobs // 2, 0
        elif jobs == self.jobs:
            self.jobs = min(MOST_JOBS, jobs + 1 + jobs // 4)

    def record_lone_job(self) -> None:
        self._lone_jobs += 1
        if self.jobs == 1 and self._lone_jobs >= RETRIAL_JOBS:
            self.jobs = 2


def can_ride(rider: Job, lead: Job) -> bool:
    """Whether their inputs can be stacked. A job can ride with itself if it can ride at all."""
    return (
        rider.row_count > 0
        and not rider.runs_alone
        and all(
            len(ours) == rider.request.rows and ours.shape[1:] == theirs.shape[1:]
            for ours, theirs in zip(rider.request.inputs, lead.request.inputs, strict=True)
        )
    )


class Stacker:
    """Makes one Work of a job and its riders, in room that it keeps. For one thread."""

    def __init__(self) -> None:
        self._room: dict[int, Array] = {}

    def work(self, lead: Job, variant: Variant) -> Work:
        jobs = [lead, *lead.riders]
        by_input = zip(*(job.inputs() for job in jobs), strict=True)
        inputs = [self._stack(position, parts) for position, parts in enumerate(by_input)]
        return Work(variant.artifact, variant.info, inputs, partial(_share_out, jobs))

    def _stack(self, position: int, parts: Sequence[Array]) -> Array:
        first, size_bytes = parts[0], sum(part.nbytes for part in parts)
        if first.dtype.hasobject:
            return np.concatenate(parts)
        if len(self._room.get(position, ())) <= size_bytes:
            self._room[position] = np.empty(size_bytes + 1, np.uint8)
        shape = sum(map(len, parts)), *first.shape[1:]
        return np.concatenate(parts, out=np.ndarray(shape, first.dtype, self._room[position]))


def _share_out(jobs: Sequence[Job], outputs: Sequence[Array | RawTensor]) -> None:
    arrays = list(map(np.asarray, outputs))
    ends = list(accumulate(job.row_count for job in jobs))
    if any(array.shape[:1] != (ends[-1],) for array in arrays):
        raise JobFailed("the model does not give one row of output for each row of input")
    for job, end in zip(jobs, ends, strict=True):
        # Copies, or one slow reader would keep everybody's outputs alive.
        job.outputs = [array[end - job.row_count : end].copy() for array in arrays]
