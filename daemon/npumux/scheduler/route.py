"""The requests that want the same engines, and which of those should take the next job."""

from collections.abc import Callable, Sequence

from npumux.core.job import Job
from npumux.core.model import Role
from npumux.scheduler.queues import FairQueue
from npumux.scheduler.seat import Seat

FASTER = 1.5  # engines closer in speed than this just take turns
WORTH_WAITING_S = 0.005  # a smaller gain is within the noise of the measurements
RETRIAL_JOBS = 200  # an engine passed over this often is tried again: it may have sped up
REPLY_S = 0.01  # allowed for a reply's way back, when judging whether a job can be in time


class Route:
    """For one key, with one pin or none."""

    def __init__(self, key: str, pin: int, stamp: Callable[["Route", Job], float]) -> None:
        self.key = key
        self.pin = pin
        self.queue = FairQueue(lambda job: stamp(self, job))
        self.is_open = False  # whether its requests have an engine to wait for
        self.seats: Sequence[Seat] = ()  # without a fallback that stands by
        self.primaries: Sequence[Seat] = ()

    def connect(self, holders: Sequence[Seat]) -> None:
        self.primaries = [seat for seat in holders if self._role(seat) is Role.PRIMARY]
        if self.pin:
            self.seats = [seat for seat in holders if seat.engine_id == self.pin]
        elif self.primaries:
            self.seats = [seat for seat in holders if self._role(seat) is not Role.FALLBACK]
        else:
            self.seats = holders

    def suits(self, seat: Seat, job: Job) -> bool:
        """Whether one of its seats may have the job, however fast the others are."""
        variant = seat.offers[self.key]
        if variant.generation < job.request.generation:
            return False
        if variant.role is Role.OVERFLOW and not self.pin:
            return not any(other.has_room for other in self.primaries)
        return True

    def others_are_sooner(
        self, seat: Seat, job: Job, now: float, jobs_started: int, backlog: Sequence["Route"]
    ) -> bool:
        """Whether faster engines will have emptied the queue before this one could end the job."""
        pace, key = seat.paces[self.key], self.key
        if pace.s_per_byte is None or not job.request.model.has_even_jobs:
            return False
        enough = pace.s_per_byte / FASTER
        faster = [s for s in self.primaries if (s.paces[key].s_per_byte or enough) < enough]
        if not faster or (jobs_started - pace.sampled_at > RETRIAL_JOBS and not seat.running):
            return False
        horizon = seat.free_at(now) + seat.expected_s(job) - WORTH_WAITING_S
        done_by_then = sum(
            max(0.0, horizon - other.free_at(now)) // other.expected_s(job)
            for other in faster
            # An engine with other work waiting may never get to this queue.
            if not any(route is not self and other in route.seats for route in backlog)
        )
        return done_by_then >= max(1, self.queue.job_count)

    def is_late(self, job: Job, now: float) -> bool:
        request = job.request
        if request.terms.deadline <= now:
            return True
        # Under overload the oldest request is always about to expire, and running it would make
        # every answer late. Estimates can be wrong, so one with nobody behind it gets its chance.
        if len(self.queue) == 1 or not request.model.has_even_jobs:
            return False
        rounds = max(1.0, len(request.waiting) / len(self.seats))
        latest_end = request.terms.deadline - REPLY_S
        for seat in self.seats:
            job_s = seat.measured_s(job)
            if job_s is None or seat.free_at(now) + rounds * job_s <= latest_end:
                return False
        return True

    def _role(self, seat: Seat) -> Role:
        return seat.offers[self.key].role
