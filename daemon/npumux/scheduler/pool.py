"""The pool as the rest of the daemon uses it. Every method is safe on any thread."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from threading import Event, Lock, Semaphore, Thread

from npumux.core.artifact import Artifact
from npumux.core.engine import Backend
from npumux.core.errors import BadArtifact, InvalidRequest, NotFound, Unavailable
from npumux.core.job import Request
from npumux.core.model import Model
from npumux.scheduler.admission import QueueLimits
from npumux.scheduler.catalog import variants
from npumux.scheduler.keeper import Keeper
from npumux.scheduler.lifecycle import Change, State
from npumux.scheduler.member import EngineStatus, Member
from npumux.scheduler.switchboard import Switchboard

SCAN_EVERY_S = 1.0
TICK_S = 0.25
BRING_UPS_AT_ONCE = 4  # so that a hub full of dongles comes back without swamping its bus
ORDER_TIMEOUT_S = 30.0
TRIAL_TIMEOUT_S = 120.0

log = logging.getLogger("npumux")


@dataclass(frozen=True)
class ModelStatus:
    model: Model
    ready: bool
    detail: str  # why it is not
    engine_ids: tuple[int, ...]
    waiting_jobs: int


class Pool:
    def __init__(self, limits: QueueLimits, pinned_ids: Mapping[str, int]) -> None:
        self._backends: Sequence[Backend] = ()
        self._on_stored: Callable[[Artifact], None] = lambda artifact: None
        self._board = Switchboard(limits, pinned_ids)
        self._members = self._board.roster.members
        self._keepers: list[Keeper] = []
        self._turnstile = Semaphore(BRING_UPS_AT_ONCE)
        self._scanning = Lock()
        self._stopped = Event()
        self._threads = [
            Thread(target=self._repeat, args=task, name=task[0].__name__, daemon=True)
            for task in ((self.scan, SCAN_EVERY_S), (self._board.tick, TICK_S))
        ]
        self.accepting = True
        self.events = self._board.events
        self.find_model = self._board.catalog.find
        self.abandon = self._board.abandon

    def start(self, backends: Sequence[Backend], on_stored: Callable[[Artifact], None]) -> None:
        """`on_stored` is told of the artifacts that devices have in their own storage."""
        self._backends, self._on_stored = backends, on_stored
        self.scan()
        for thread in self._threads:
            thread.start()

    def scan(self) -> None:
        """Adopt new devices, and wake the engines of those that are back."""
        with self._scanning:
            for backend in self._backends:
                for member in self._board.take_in(backend, backend.scan()):
                    keeper = Keeper(self._board, member, self._turnstile, self._on_stored)
                    self._keepers.append(keeper)
                    keeper.start()

    def wait_until_settled(self, timeout_s: float) -> bool:
        """Until every engine is serving, or is out of the pool for a reason."""
        members = self._members.values()
        return self._board.wait_until(
            lambda: all(member.is_settled or not member.is_live for member in members), timeout_s
        )

    def stop_accepting(self) -> None:
        self.accepting = False
        self.events.add("state", "stopping")

    def stop(self, timeout_s: float) -> None:
        """Fail whatever is still open, and release the devices."""
        deadline = time.monotonic() + timeout_s
        self.accepting = False
        self._stopped.set()
        with self._board.changing() as now:
            self._board.stopping = True
            for request in self._board.dispatcher.open_requests:
                self._board.dispatcher.settle(request, _stopping(), now)
        for backend in self._backends:
            backend.close()
        for thread in filter(Thread.is_alive, self._threads):
            thread.join(max(0.0, deadline - time.monotonic()))
        for keeper in self._keepers:
            keeper.join(deadline)

    def submit(self, request: Request) -> None:
        """Accept the request and give it one outcome later, or raise and give it none."""
        if not self.accepting:
            raise _stopping()
        try:
            self._board.submit(request)
        except Unavailable as error:
            with self._board.lock:
                why = self._why_not(request.model, request.terms.engine_id)
            raise Unavailable(f"{error}: {why}") from None

    @property
    def is_idle(self) -> bool:
        return not self._board.dispatcher.open_requests

    @property
    def queued_bytes(self) -> int:
        return self._board.dispatcher.open_requests.size_bytes

    def publish(self, source: str, models: Sequence[Model]) -> None:
        """Serve these models under `source`, in place of those before."""
        with self._board.changing():
            self._board.catalog.publish(source, models)

    def try_and_publish(self, source: str, models: Sequence[Model]) -> None:
        """The same, once an engine has taken each artifact that any could. One call at a time."""
        board = self._board
        with board.changing():
            board.catalog.on_trial = models
            for member in self._members.values():
                for _, variant in variants(models):
                    member.refusals.pop(variant.artifact.digest, None)
        in_time = board.wait_until(
            lambda: self._refusals(models) or self._all_placed(models), TRIAL_TIMEOUT_S
        )
        with board.changing():
            board.catalog.on_trial = ()
            refusals = self._refusals(models)
            if in_time and not refusals:
                board.catalog.publish(source, models)
                return
        raise BadArtifact(next(iter(refusals), f"no engine took it in {TRIAL_TIMEOUT_S:.0f} s"))

    def models(self) -> list[ModelStatus]:
        board = self._board
        with board.lock:
            prospects = board.planner.prospects(time.monotonic())
            waiting = board.dispatcher.waiting_jobs()
            seats = sorted(board.dispatcher.seats.items())
            return [
                ModelStatus(
                    model,
                    ready=self.accepting and bool(prospects[model.key]),
                    detail="" if prospects[model.key] else self._why_not(model),
                    engine_ids=tuple(number for number, seat in seats if model.key in seat.offers),
                    waiting_jobs=waiting[model.key],
                )
                for model in sorted(board.catalog.current, key=lambda model: model.name)
            ]

    def engines(self) -> list[EngineStatus]:
        with self._board.lock:
            return [self._status(member) for _, member in sorted(self._members.items())]

    def engine(self, engine_id: int) -> EngineStatus:
        with self._board.lock:
            return self._status(self._member(engine_id))

    def is_simulated(self, engine_id: int) -> bool:
        return self._members[engine_id].device.simulated

    def resolve(self, engine_id: int, usb_port_id: int | None) -> int:
        """The engine that a client means by either or both numbers; 0 for any."""
        if engine_id:
            self._member(engine_id)
        if usb_port_id is None:
            return engine_id
        members = [m for m in list(self._members.values()) if m.device.usb_port_id == usb_port_id]
        if engine_id:
            members = [member for member in members if member.engine_id == engine_id]
        members = [m for m in members if m.life.state is not State.ABSENT] or members[-1:]
        if not members:
            which = f"engine {engine_id} is not" if engine_id else "no dongle is"
            raise NotFound(f"{which} at usb_port_id {usb_port_id}; `npumux devices` lists them")
        if len(members) > 1:
            clash = " and ".join(f"{m.device.place} (engine {m.engine_id})" for m in members)
            raise InvalidRequest(
                f"usb_port_id {usb_port_id} is a clash between the dongles at {clash}; "
                "give an engine_id instead"
            )
        return members[0].engine_id

    def report(self, engine_id: int) -> Artifact | None:
        """What the device itself says that it holds."""
        return self._member(engine_id).engine.report()

    def drain(self, engine_id: int) -> None:
        self._order(self._member(engine_id), Change.DRAIN)

    def reset(self, engine_id: int) -> None:
        self._order(self._member(engine_id), Change.RESET)

    def _order(self, member: Member, order: Change) -> None:
        with self._board.changing():
            member.order = order
        if not self._board.wait_until(
            lambda: not member.order and (member.is_settled or not member.is_live), ORDER_TIMEOUT_S
        ):
            raise Unavailable(
                f"engine {member.engine_id} is still {member.state_name} after "
                f"{ORDER_TIMEOUT_S:.0f} s; the {order} goes on, and `npumux devices` shows its end"
            )

    def _member(self, engine_id: int) -> Member:
        if engine_id not in self._members:
            known = ", ".join(map(str, sorted(self._members))) or "none"
            raise NotFound(f"there is no engine {engine_id}; the engines are: {known}")
        return self._members[engine_id]

    def _status(self, member: Member) -> EngineStatus:
        offers = self._board.dispatcher.seats[member.engine_id].offers
        names = {model.name for model in self._board.catalog.current if model.key in offers}
        return EngineStatus(
            engine_id=member.engine_id,
            device=member.device,
            state=member.state_name,
            detail=member.detail or member.device.warning,
            artifacts=tuple(member.held),
            models=tuple(sorted(names)),
            jobs=member.jobs.copy(),
            faults=member.faults.copy(),
            busy_s=member.busy_s,
            retries=member.retries,
            loads=member.loads,
            last_success=member.last_success,
        )

    def _refusals(self, models: Sequence[Model]) -> list[str]:
        return [
            refusal.message
            for _, variant in variants(models)
            for member in self._members.values()
            if (refusal := member.refusals.get(variant.artifact.digest))
        ]

    def _all_placed(self, models: Sequence[Model]) -> bool:
        current = {v.artifact.digest for _, v in variants(self._board.catalog.current)}
        held = {digest for member in self._members.values() for digest in member.held}
        return all(
            variant.artifact.digest in held | current
            or not self._board.planner.eligible(model, variant, time.monotonic())
            for model, variant in variants(models)
        )

    def _why_not(self, model: Model, engine_id: int = 0) -> str:
        if refusals := self._refusals([model]):
            return refusals[0]
        fitting = [
            member
            for member in self._members.values()
            if engine_id in (0, member.engine_id)
            and any(member.engine.accepts(variant.artifact) for variant in model.variants)
        ]
        if down := [member for member in fitting if not member.is_live]:
            return f"engine {down[0].engine_id} is {down[0].state_name}: {down[0].detail}"
        if fitting:
            return "placement and pins give it other engines; `npumux models` lists them"
        return "it needs " + " or ".join(_needs(variant.artifact) for variant in model.variants)

    def _repeat(self, task: Callable[[], None], period_s: float) -> None:
        while not self._stopped.wait(period_s):
            try:
                task()
            except Exception:
                log.exception("%s failed, and will be tried again", task.__name__)


def _needs(artifact: Artifact) -> str:
    if artifact.locked_to is not None:
        return f"the {artifact.target} with serial {artifact.locked_to:08X}"
    return f"a {'simulated ' * artifact.simulated}{artifact.target} engine"


def _stopping() -> Unavailable:
    return Unavailable("the daemon is stopping; try again when it is back")
