"""Metrics for Prometheus. No label takes its value from a client, so their number is bounded."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from grpc import StatusCode
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from npumux.core.errors import Fault
from npumux.core.job import Request
from npumux.core.model import Model, Role
from npumux.scheduler.lifecycle import State
from npumux.scheduler.pool import Pool

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


@dataclass(slots=True)
class Totals:
    """One model version's running sums, for the protocol's own statistics call."""

    succeeded: int = 0
    failed: int = 0
    rows: int = 0
    jobs: int = 0
    queue_s: float = 0.0
    compute_s: float = 0.0
    failed_s: float = 0.0
    last_success: float = 0.0  # since the Unix epoch


class Metrics:
    """`count` is called on the event loop alone."""

    def __init__(self, pool: Pool) -> None:
        self.registry = registry = CollectorRegistry()
        self.totals: dict[tuple[str, str], Totals] = {}
        ProcessCollector(registry=registry)
        registry.register(_PoolCollector(pool))
        self._requests = Counter(
            "npumux_requests", "Inference requests.", ["model", "outcome"], registry=registry
        )
        self._spare_jobs = Counter(
            "npumux_fallback_jobs",
            "Jobs that a fallback or overflow artifact answered.",
            ["model", "role"],
            registry=registry,
        )
        self._queue_s, self._compute_s = (
            Histogram(name, text, ["model"], buckets=BUCKETS_S, registry=registry)
            for name, text in (
                ("npumux_queue_seconds", "From acceptance to the start of the first job."),
                ("npumux_compute_seconds", "From the start of the first job to the answer."),
            )
        )

    def count(self, model: Model | None, code: StatusCode, request: Request | None) -> None:
        self._requests.labels(model.name if model else "", code.name.lower()).inc()
        if model is None:
            return
        totals = self.totals.setdefault((model.name, model.version), Totals())
        if code is not StatusCode.OK:
            totals.failed += 1
            totals.failed_s += time.monotonic() - request.accepted_at if request else 0.0
            return
        assert request is not None
        assert request.started_at is not None
        assert request.settled_at is not None
        queue_s = request.started_at - request.accepted_at
        compute_s = request.settled_at - request.started_at
        self._queue_s.labels(model.name).observe(queue_s)
        self._compute_s.labels(model.name).observe(compute_s)
        totals.succeeded += 1
        totals.rows += request.rows
        totals.jobs += len(request.jobs)
        totals.queue_s += queue_s
        totals.compute_s += compute_s
        totals.last_success = time.time()
        for job in request.jobs:
            if job.variant and job.variant.role is not Role.PRIMARY:
                self._spare_jobs.labels(model.name, job.variant.role).inc()


class _PoolCollector(Collector):
    """Reads the pool's own counts at each scrape, so that a job pays nothing for them."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def collect(self) -> Iterator[Metric]:
        yield from self._models()
        yield from self._engines()

    def _models(self) -> Iterator[Metric]:
        ready = _gauge("model_ready", "1 if an engine holds it or could.", "model")
        depth = _gauge("queue_depth", "Jobs that wait for an engine.", "model")
        statuses = self._pool.models()
        for name in dict.fromkeys(status.model.name for status in statuses):
            versions = [status for status in statuses if status.model.name == name]
            ready.add_metric([name], all(status.ready for status in versions))
            depth.add_metric([name], sum(status.waiting_jobs for status in versions))
        size = _gauge("queue_bytes", "Inputs and outputs of the requests that are open.")
        size.add_metric([], self._pool.queued_bytes)
        yield from (ready, depth, size)

    def _engines(self) -> Iterator[Metric]:
        both = "engine_id", "usb_port_id"
        up = _gauge("engine_up", "1 while it is serving.", *both)
        state = _gauge("engine_state", "1, labelled with its state.", "engine_id", "state")
        last = _gauge("engine_last_success_timestamp_seconds", "Its last answer.", *both)
        jobs = _counter("engine_jobs", "Jobs answered.", *both, "model")
        busy = _counter("engine_busy_seconds", "Time spent on jobs.", *both)
        faults = _counter("engine_faults", "Failures.", "engine_id", "reason")
        retries = _counter("engine_retries", "Jobs queued again after it failed.", "engine_id")
        loads = _counter("artifact_loads", "Artifacts loaded.", "engine_id")
        for engine in self._pool.engines():
            number, port_id = str(engine.engine_id), engine.device.usb_port_id
            port = "" if port_id is None else str(port_id)
            up.add_metric([number, port], engine.state == State.READY)
            state.add_metric([number, engine.state], 1)
            busy.add_metric([number, port], engine.busy_s)
            retries.add_metric([number], engine.retries)
            loads.add_metric([number], engine.loads)
            if engine.last_success:
                last.add_metric([number, port], engine.last_success)
            for name in sorted({*engine.jobs, *engine.models}):
                jobs.add_metric([number, port, name], engine.jobs[name])
            # From zero, or the first fault would not show as an increase.
            for reason in Fault:
                faults.add_metric([number, reason], engine.faults[reason])
        yield from (up, state, last, jobs, busy, faults, retries, loads)


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"npumux_{name}", text, labels=labels)


def _counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"npumux_{name}", text, labels=labels)
