"""Which engine runs which job, and when a request has its outcome.

Pure: no threads, no I/O and no clock. Tell it what happened, call `dispatch`, then act on the jobs
that it returns and the requests in `settled`.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from operator import attrgetter

from npumux.core.errors import (
    EngineFault,
    JobFailed,
    NpumuxError,
    Superseded,
    TooLate,
    Unavailable,
)
from npumux.core.job import Job, Request
from npumux.core.model import Role, Variant
from npumux.scheduler.admission import Admission, QueueLimits
from npumux.scheduler.queues import FairQueue
from npumux.scheduler.seat import UNMEASURED_JOB_S, Pace, Seat

MAX_KILLS = 3  # engines that may fail under one job before the job is taken for the cause
FASTER = 1.5  # engines closer in speed than this just take turns
WORTH_WAITING_S = 0.005  # a smaller gain is within the noise of the measurements
RETRIAL_JOBS = 200  # an engine passed over this often is tried again: it may have sped up
REPLY_S = 0.01  # allowed for a reply's way back, when judging whether a job can be in time


class Dispatcher:
    def __init__(self, limits: QueueLimits) -> None:
        self.open_requests = Admission(limits)
        self.seats: dict[int, Seat] = {}
        self.settled: list[Request] = []
        self._queues: dict[tuple[str, int], FairQueue] = {}  # by model key and pin; never empty
        self._holders: dict[str, list[Seat]] = {}
        self._prospects: Mapping[str, Collection[int]] = {}
        self._turn = 0

    def update(
        self,
        offers: Mapping[int, Mapping[str, Variant]],
        prospects: Mapping[str, Collection[int]],
        now: float,
    ) -> None:
        """Say what each seat can run now, and which engines each model's requests may wait for."""
        self._prospects = prospects
        if any(seat.offers.keys() != offers.get(n, {}).keys() for n, seat in self.seats.items()):
            # Queues are about to meet other engines. On a clock that lagged, newcomers would get
            # early stamps and keep those who are already waiting out.
            latest = max(seat.virtual_time for seat in self.seats.values())
            for seat in self.seats.values():
                seat.virtual_time = latest
        self._holders = {}
        for seat in self.seats.values():
            seat.offers = offers.get(seat.engine_id, {})
            seat.paces = {key: seat.paces.get(key) or Pace() for key in seat.offers}
            for key in seat.offers:
                self._holders.setdefault(key, []).append(seat)
        for queue in list(self._queues.values()):
            if error := self._stranded(queue.head.request):
                for request in queue:
                    self.settle(request, error, now)

    def submit(self, request: Request, now: float, *, divisible: bool = False) -> None:
        """Accept the request, or raise. `divisible` allows a batch to be cut into shares."""
        if error := self._stranded(request):
            raise error
        self.open_requests.check_size(request)
        request.accepted_at = now
        primaries = self._primaries(request) if divisible and not request.terms.engine_id else ()
        request.split(len(primaries))
        queue = self._queue_for(request)
        older = queue.older_frame(request)
        queue.add(request)
        self.open_requests.add(request)
        if older:
            self.settle(older, Superseded("a newer frame of its stream took its place"), now)
        while request.settled_at is None and (excess := self.open_requests.excess(request)):
            self.settle(*excess, now)

    def settle(self, request: Request, error: NpumuxError | None, now: float) -> None:
        """Give a request its outcome, unless it has one. Its waiting jobs reach no engine."""
        if request.settled_at is not None:
            return
        request.settled_at, request.error = now, error
        self.open_requests.remove(request)
        if queue := self._queues.get(_route(request)):
            queue.discard(request)
            if not queue:
                del self._queues[_route(request)]
        self.settled.append(request)

    def finished(self, job: Job, error: NpumuxError | None, now: float) -> float:
        """A sound engine is done with a job. Returns the time that the job kept it busy."""
        seat, request = self.seats[job.engine_id], job.request
        took_s = seat.finish(job, now)
        if error is None and (pace := seat.paces.get(request.model.key)):
            pace.record(job, took_s)
        request.unfinished -= 1
        if not (error or request.unfinished or request.settled_at is not None):
            for outdated in request.outdated_jobs():
                request.unfinished += 1
                self._requeue(outdated, now)
        if error or not request.unfinished:
            self.settle(request, error, now)
        return took_s

    def interrupted(self, job: Job, fault: EngineFault, now: float) -> bool:
        """The job's engine failed. Returns whether the job will run again."""
        self.seats[job.engine_id].running.remove(job)
        request = job.request
        job.kills += fault.blames_job
        if job.kills >= MAX_KILLS:
            cause = f"{MAX_KILLS} engines failed while running this input, the last with: {fault}"
            self.settle(request, JobFailed(f"{cause}; it is not tried again"), now)
        self._requeue(job, now)
        return request.settled_at is None

    def dispatch(self, now: float) -> list[Job]:
        """Start what can start: the emptiest engine first, then the one that has waited longest."""
        started: list[Job] = []
        while self._queues:
            seats = [seat for seat in self.seats.values() if seat.offers and seat.has_room]
            seats.sort(key=lambda seat: (len(seat.running), seat.last_turn))
            progress = len(started) + len(self.settled)
            for seat in seats:
                if self._queues and (queue := self._choose(seat, now)):
                    started.append(self._start(seat, queue, now))
            if progress == len(started) + len(self.settled):
                break
        return started

    def waiting_jobs(self) -> Counter[str]:
        """By the model's key."""
        counts: Counter[str] = Counter()
        for (key, _), queue in self._queues.items():
            counts[key] += queue.job_count
        return counts

    def _requeue(self, job: Job, now: float) -> None:
        if error := self._stranded(job.request):
            self.settle(job.request, error, now)
        elif job.request.settled_at is None:
            self._queue_for(job.request).put_back(job)

    def _choose(self, seat: Seat, now: float) -> FairQueue | None:
        while True:
            queues = sorted(self._queues_of(seat), key=attrgetter("rank"))
            queue = next((queue for queue in queues if self._should_take(seat, queue, now)), None)
            if queue is None or not self._is_late(queue, now):
                return queue
            error = TooLate("no engine could answer before the deadline; allow more time")
            self.settle(queue.head.request, error, now)

    def _start(self, seat: Seat, queue: FairQueue, now: float) -> Job:
        seat.virtual_time = max(seat.virtual_time, queue.rank[1])
        job = queue.pop()
        request = job.request
        if not queue:
            del self._queues[_route(request)]
        if request.started_at is None:
            request.started_at = now
        self._turn += 1
        seat.last_turn = self._turn
        seat.running.append(job)
        key = request.model.key
        job.engine_id, job.variant, job.started_at = seat.engine_id, seat.offers[key], now
        request.generation = job.variant.generation
        for holder in self._holders[key]:
            holder.paces[key].passed_over += 1
        return job

    def _should_take(self, seat: Seat, queue: FairQueue, now: float) -> bool:
        request = queue.head.request
        variant = seat.offers[request.model.key]
        if variant.generation < request.generation:
            return False
        if request.terms.engine_id:
            return True
        if self._stands_by(seat, request):
            return False
        if variant.role is Role.OVERFLOW and any(
            other.has_room for other in self._primaries(request)
        ):
            return False
        return not self._others_would_finish_sooner(seat, queue, now)

    def _stands_by(self, seat: Seat, request: Request) -> bool:
        is_fallback = seat.offers[request.model.key].role is Role.FALLBACK
        return is_fallback and not request.terms.engine_id and bool(self._primaries(request))

    def _others_would_finish_sooner(self, seat: Seat, queue: FairQueue, now: float) -> bool:
        """Whether faster engines will have emptied the queue before this one could end a job."""
        job = queue.head
        model = job.request.model
        own_s, pace = seat.measured_s(job), seat.paces[model.key]
        if own_s is None or not model.has_even_jobs:
            return False
        if pace.passed_over > RETRIAL_JOBS and not seat.running:
            return False
        horizon = seat.free_at(now) + own_s - WORTH_WAITING_S
        done_by_then = 0.0
        for other in self._primaries(job.request):
            other_s = other.measured_s(job)
            # An engine with other work waiting may never get to this queue.
            if other_s and other_s * FASTER < own_s and self._queues_of(other) == [queue]:
                done_by_then += max(0.0, horizon - other.free_at(now)) // other_s
        return done_by_then >= queue.job_count

    def _is_late(self, queue: FairQueue, now: float) -> bool:
        job = queue.head
        request = job.request
        if request.terms.deadline <= now:
            return True
        # Under overload the oldest request is always about to expire, and running it would make
        # every answer late. Estimates can be wrong, so one with nobody behind it gets its chance.
        if len(queue) == 1 or not request.model.has_even_jobs:
            return False
        holders = [
            seat for seat in self._holders_for(request) if not self._stands_by(seat, request)
        ]
        rounds = max(1.0, len(request.waiting) / len(holders))
        return all(
            (job_s := seat.measured_s(job)) is not None
            and seat.free_at(now) + rounds * job_s + REPLY_S > request.terms.deadline
            for seat in holders
        )

    def _stamp(self, job: Job) -> float:
        request = job.request
        holders = self._holders_for(request)
        if not holders:
            return UNMEASURED_JOB_S / request.terms.weight
        # A client that queues for several of an engine's models still gets only one share.
        flows = sum(queue.has_flow_of(request) for queue in self._queues_of(holders[0]))
        cost_s = holders[0].expected_s(job) * max(1, flows) / request.terms.weight
        return max(seat.virtual_time for seat in holders) + cost_s

    def _queue_for(self, request: Request) -> FairQueue:
        if _route(request) not in self._queues:
            self._queues[_route(request)] = FairQueue(self._stamp)
        return self._queues[_route(request)]

    def _queues_of(self, seat: Seat) -> list[FairQueue]:
        return [
            queue
            for (key, pin), queue in self._queues.items()
            if key in seat.offers and pin in (0, seat.engine_id)
        ]

    def _holders_for(self, request: Request) -> list[Seat]:
        key, pin = _route(request)
        holders = self._holders.get(key, [])
        return [seat for seat in holders if seat.engine_id == pin] if pin else holders

    def _primaries(self, request: Request) -> list[Seat]:
        key = request.model.key
        return [
            seat for seat in self._holders.get(key, ()) if seat.offers[key].role is Role.PRIMARY
        ]

    def _stranded(self, request: Request) -> Unavailable | None:
        key, pin = _route(request)
        prospects = self._prospects.get(key, ())
        if pin in prospects if pin else prospects:
            return None
        who = f"engine {pin} cannot" if pin else "no engine can"
        return Unavailable(f"{who} serve {request.model.name!r} now")


def _route(request: Request) -> tuple[str, int]:
    return request.model.key, request.terms.engine_id
