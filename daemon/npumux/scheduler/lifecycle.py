"""An engine's states, and how far each step of its recovery goes. Pure."""

from dataclasses import dataclass
from enum import StrEnum

from npumux.core.errors import Fault


class State(StrEnum):
    STARTING = "starting"
    LOADING = "loading"
    READY = "ready"
    RECOVERING = "recovering"
    QUARANTINED = "quarantined"
    BLOCKED = "blocked"
    ABSENT = "absent"
    DRAINED = "drained"


class Change(StrEnum):
    FOUND = "found"
    OPENED = "opened"
    PROBED = "probed"
    REASSIGNED = "reassigned"
    FAULTED = "faulted"
    KEPT_FAULTING = "kept faulting"
    OBSTRUCTED = "obstructed"
    LOST = "lost"
    DRAIN = "drain"
    RESET = "reset"


# Requests may wait for an engine in these states. In the others they fail at once.
LIVE = frozenset({State.STARTING, State.LOADING, State.READY, State.RECOVERING})
_OPENING = frozenset({State.STARTING, State.RECOVERING, State.QUARANTINED, State.BLOCKED})

# Each change, with the states that it can happen in and the state that it leads to. Any other pair
# is a bug in the caller. A test checks the diagram in docs/healing.md against this table.
NEXT = {
    Change.FOUND: (frozenset({State.ABSENT}), State.STARTING),
    Change.OPENED: (_OPENING, State.LOADING),
    Change.PROBED: (frozenset({State.LOADING}), State.READY),
    Change.REASSIGNED: (frozenset({State.READY}), State.LOADING),
    Change.FAULTED: (LIVE | _OPENING, State.RECOVERING),
    Change.KEPT_FAULTING: (LIVE | _OPENING, State.QUARANTINED),
    Change.OBSTRUCTED: (LIVE | _OPENING, State.BLOCKED),
    Change.LOST: (LIVE | _OPENING, State.ABSENT),
    Change.DRAIN: (frozenset(State), State.DRAINED),
    Change.RESET: (frozenset(State), State.RECOVERING),
}

QUEUE_RESET, REBOOT, QUARANTINE = 1, 2, 4  # rungs of the ladder; there are two tries at rebooting
FIRST_BACK_OFF_S = 2.0
LONGEST_BACK_OFF_S = 60.0
FORGIVEN_AFTER_S = 10.0  # this long in service, and the ladder starts from the bottom again
BLOCKED_RETRY_S = 1.0

# A queue reset does not restart the NPU, nor replace damaged weights.
_NEEDS_REBOOT = frozenset({Fault.HUNG, Fault.WRONG_ANSWER})


@dataclass
class Life:
    state: State = State.STARTING
    since: float = 0.0
    rung: int = 0
    served_s: float = 0.0  # time spent ready since its last fault
    needs_reboot: bool = False
    retry_at: float = 0.0

    def apply(self, change: Change, now: float) -> None:
        allowed, target = NEXT[change]
        if self.state not in allowed:
            raise AssertionError(f"an engine that is {self.state} cannot be {change}")
        self._credit_service(now)
        self.state, self.retry_at = target, now
        if change is Change.OPENED:
            self.needs_reboot = False
        elif change is Change.RESET:
            self.rung, self.needs_reboot = 0, True
        elif change is Change.OBSTRUCTED:
            self.retry_at = now + BLOCKED_RETRY_S
        elif change is Change.KEPT_FAULTING:
            doublings = min(self.rung - QUARANTINE, 16)
            self.retry_at = now + min(FIRST_BACK_OFF_S * 2**doublings, LONGEST_BACK_OFF_S)

    def climb(self, fault: Fault, now: float) -> Change:
        """Go up the ladder, and return the change to apply."""
        if fault is Fault.GONE:
            return Change.LOST
        self._credit_service(now)
        if self.served_s >= FORGIVEN_AFTER_S:
            self.rung = 0
        self.served_s = 0.0
        self.rung = max(self.rung + 1, REBOOT if fault in _NEEDS_REBOOT else QUEUE_RESET)
        self.needs_reboot = self.needs_reboot or self.rung >= REBOOT
        return Change.KEPT_FAULTING if self.rung >= QUARANTINE else Change.FAULTED

    def _credit_service(self, now: float) -> None:
        if self.state is State.READY:
            self.served_s += now - self.since
        self.since = now
