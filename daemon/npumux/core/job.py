"""A request, and the jobs that it becomes."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from npumux.core.engine import Work
from npumux.core.errors import JobFailed, NpumuxError
from npumux.core.model import Batching, Model, Variant
from npumux.core.tensors import Array, RawTensor, Shape

DEFAULT_PRIORITY = 5


@dataclass(frozen=True, slots=True)
class Terms:
    """Who is asking, and on what conditions."""

    client_id: str
    deadline: float = math.inf  # on the monotonic clock
    priority: int = DEFAULT_PRIORITY  # 1 is the most urgent
    weight: float = 1.0  # this client's share of engine time, relative to the others'
    engine_id: int = 0  # 0 means any
    stream_id: str = ""
    latest_only: bool = False


class Request:
    """Inputs that fit a model. Once accepted, it gets exactly one call of `on_outcome`.

    The inputs are borrowed, and must not change until then.
    """

    def __init__(
        self,
        model: Model,
        inputs: Sequence[Array],
        terms: Terms,
        on_outcome: Callable[["Request"], None],
    ) -> None:
        self.model = model
        self.inputs = inputs
        self.terms = terms
        self.on_outcome = on_outcome
        self.rows = 1 if model.batching is Batching.WHOLE else len(inputs[0])
        self.input_bytes = sum(map(_size_bytes, inputs))
        # A small input can ask for a large output, so the queue counts both.
        self.size_bytes = self.input_bytes + sum(4 * math.prod(s) for s in self._batch_shapes())
        self.jobs: list[Job] = []
        self.waiting: deque[Job] = deque()
        self.unfinished = 0
        self.generation = 0  # of the newest variant that has been given one of its jobs
        self.batch: list[Array] = []
        self.accepted_at = 0.0
        self.started_at: float | None = None
        self.settled_at: float | None = None
        self.error: NpumuxError | None = None

    def split(self, engines: int) -> None:
        """Make the jobs, given how many engines may each take a share."""
        if self.model.batching is Batching.ROWS:
            count = self.rows
            self.batch = [np.empty(shape, np.float32) for shape in self._batch_shapes()]
        elif self.model.batching is Batching.SHARES and len(set(map(len, self.inputs))) == 1:
            count = max(1, min(engines, self.rows))
        else:
            count = 1
        edges = [self.rows * index // count for index in range(count + 1)]
        self.jobs = [Job(self, slice(start, stop)) for start, stop in pairwise(edges)]
        self.waiting.extend(self.jobs)
        self.unfinished = count

    def outdated_jobs(self) -> list["Job"]:
        """Those that ran before a reload, if others ran after it. An answer has one author."""
        return [j for j in self.jobs if j.variant and j.variant.generation < self.generation]

    def outputs(self) -> Sequence[Array]:
        """The answer to a request that succeeded, with its rows in order."""
        if self.batch:
            return self.batch
        if len(self.jobs) == 1:
            return self.jobs[0].outputs
        try:
            shares = zip(*(job.outputs for job in self.jobs), strict=True)
            return [np.concatenate(parts) for parts in shares]
        except ValueError as error:
            raise JobFailed(
                f"the parts of this batch gave outputs of different shapes ({error}); "
                f"set split_batches = false for model {self.model.name!r}"
            ) from error

    def release(self) -> None:
        """Let go of the jobs, which point back here, so that no frame waits for the collector."""
        self.jobs = []
        self.waiting.clear()

    def _batch_shapes(self) -> list[Shape]:
        if self.model.batching is not Batching.ROWS:
            return []
        return [(self.rows, *(spec.shape or ())[1:]) for spec in self.model.outputs]


@dataclass(eq=False, slots=True)
class Job:
    """Some rows of a request, for one engine."""

    request: Request
    rows: slice
    engine_id: int = 0
    variant: Variant | None = None
    started_at: float = 0.0
    kills: int = 0  # how many engines have failed while running it
    outputs: list[Array] = field(default_factory=list)

    @property
    def size_bytes(self) -> int:
        share = (self.rows.stop - self.rows.start) / max(1, self.request.rows)
        return max(1, round(self.request.input_bytes * share))

    def work(self, variant: Variant) -> Work:
        """The job as an engine takes it: views of the request's inputs, never copies."""
        inputs = self.request.inputs
        if self.request.model.batching is Batching.ROWS:
            shapes = [spec.shape or () for spec in variant.info.inputs]
            inputs = [x[self.rows].reshape(shape) for x, shape in zip(inputs, shapes, strict=True)]
        elif self.rows != slice(0, self.request.rows):
            inputs = [x[self.rows] for x in inputs]
        return Work(variant.artifact, variant.info, inputs, self._finish)

    def _finish(self, outputs: Sequence[Array | RawTensor]) -> None:
        if not self.request.batch:
            self.outputs = [np.asarray(output) for output in outputs]
            return
        for output, batch in zip(outputs, self.request.batch, strict=True):
            rows = batch[self.rows]
            if isinstance(output, np.ndarray):
                rows[...] = output.reshape(rows.shape)
            else:
                output.decode_into(rows)


def _size_bytes(array: Array) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)
