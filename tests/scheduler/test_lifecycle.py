import re

import pytest

from npumux.core.errors import Fault
from npumux.scheduler.lifecycle import FORGIVEN_AFTER_S, NEXT, Change, Life, State
from tests.support.files import ROOT


def fail(life, fault, now=0.0):
    """Returns what recovery will do, then lets it succeed."""
    life.apply(life.climb(fault, now), now)
    step = life.state, life.needs_reboot, life.retry_at - now
    if life.state is State.ABSENT:
        life.apply(Change.FOUND, now)
    life.apply(Change.OPENED, now)
    life.apply(Change.PROBED, now)
    return step


def test_recovery_climbs_from_queue_reset_to_reboot_to_quarantine():
    life = Life()
    steps = [fail(life, Fault.MALFORMED) for _ in range(10)]
    assert steps[:3] == [(State.RECOVERING, reboot, 0) for reboot in (False, True, True)]
    assert steps[3:] == [(State.QUARANTINED, True, s) for s in (2, 4, 8, 16, 32, 60, 60)]


@pytest.mark.parametrize("fault", [Fault.HUNG, Fault.WRONG_ANSWER])
def test_what_a_queue_reset_cannot_cure_goes_straight_to_reboot(fault):
    assert fail(Life(), fault) == (State.RECOVERING, True, 0)


def test_a_spell_of_good_service_starts_the_ladder_again():
    life = Life()
    for _ in range(5):
        fail(life, Fault.HUNG)
    assert fail(life, Fault.TRANSFER, FORGIVEN_AFTER_S) == (State.RECOVERING, False, 0)


def test_service_in_short_turns_counts_as_well():
    life = Life()
    fail(life, Fault.HUNG)
    for now in range(2, 12, 2):
        life.apply(Change.REASSIGNED, now)
        life.apply(Change.PROBED, now)
    assert fail(life, Fault.TRANSFER, now) == (State.RECOVERING, False, 0)


def test_being_unplugged_is_no_mark_against_a_dongle():
    life = Life()
    assert [fail(life, Fault.GONE) for _ in range(9)] == [(State.ABSENT, False, 0)] * 9


def test_every_arrow_of_the_manuals_diagram_is_in_the_table():
    manual = (ROOT / "docs" / "healing.md").read_text()
    arrows = re.findall(r"^ +(\w+) --> (\w+): (.+)$", manual, re.MULTILINE)
    for origin, target, change in arrows:
        allowed, leads_to = NEXT[Change(change)]
        assert State(origin) in allowed
        assert State(target) is leads_to
    assert {change for *_, change in arrows} == set(Change)
