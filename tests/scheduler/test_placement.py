"""Placement on a virtual clock."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npumux.scheduler.placement import SLICE_SWITCHES, Claim, Holding, next_move

TICK_S = 0.25


class Rack:
    """Dongles that take `switch_s` to load, under clients that keep some jobs in flight."""

    def __init__(self, dongles, switch_s=0.5, **claims):
        everywhere = frozenset(range(1, dongles + 1))
        self.claims = {
            name: Claim(name, **{"source": name, "eligible": everywhere, **options})
            for name, options in claims.items()
        }
        self.holdings = {number: Holding(number, None, None) for number in everywhere}
        self.switch_s = switch_s
        self.now = 0.0
        self.moves = []
        self.served_s = Counter()
        self.most_moving = 0
        self._arrivals = {}
        self.run(switch_s + TICK_S)
        self.moves.clear()
        self.most_moving = 0

    @property
    def replicas(self):
        return Counter(holding.digest for holding in self.holdings.values())

    def run(self, seconds, **in_flight):
        for _ in range(round(seconds / TICK_S)):
            self.now += TICK_S
            for number, holding in self.holdings.items():
                if holding.settled_at is None and self._arrivals.get(number, 0) <= self.now:
                    self.holdings[number] = Holding(number, holding.digest, self.now, self.switch_s)
            for name, claim in self.claims.items():
                self._sample(name, claim.demand, in_flight.get(name, 0))
            for _ in range(len(self.holdings) + 1):
                if not (move := next_move(list(self.holdings.values()), self.claims, self.now)):
                    break
                self.holdings[move[0]] = Holding(*move, None)
                self._arrivals[move[0]] = self.now + self.switch_s
                self.moves.append((self.now, *move))
            assert move is None, "placement does not settle"
            moving = sum(holding.settled_at is None for holding in self.holdings.values())
            self.most_moving = max(self.most_moving, moving)

    def _sample(self, name, demand, jobs):
        serving = sum(h.digest == name and h.settled_at is not None for h in self.holdings.values())
        demand.unsampled_busy_s = min(jobs, serving) * TICK_S
        self.served_s[name] += demand.unsampled_busy_s
        demand.sample(jobs, TICK_S)
        if jobs:
            demand.asked_at = self.now
        if self.replicas[name]:
            demand.held_at = self.now


def test_idle_dongles_are_divided_evenly_and_stay_put():
    rack = Rack(4, a={}, b={})
    rack.run(600)
    assert rack.replicas == {"a": 2, "b": 2}
    assert not rack.moves


def test_dongles_follow_demand_one_at_a_time_and_leave_one_behind():
    rack = Rack(6, a={}, b={})
    rack.run(60, a=30)
    assert rack.replicas == {"a": 5, "b": 1}
    rack.run(60, a=30, b=2)
    assert rack.replicas == {"a": 4, "b": 2}
    rack.run(60, a=30, b=30)
    assert rack.replicas == {"a": 3, "b": 3}
    assert (len(rack.moves), rack.most_moving) == (4, 1)


def test_demand_that_swings_every_second_moves_nothing():
    rack = Rack(4, a={}, b={})
    for _ in range(100):
        rack.run(1, a=20)
        rack.run(1, b=20)
    assert not rack.moves


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({"maximum": 3}, {}, {"a": 3, "b": 3}),
        ({}, {"minimum": 4}, {"a": 2, "b": 4}),
        ({"maximum": 2}, {"maximum": 1}, {"a": 2, "b": 1, None: 3}),
        ({"eligible": frozenset({2, 5})}, {}, {"a": 2, "b": 4}),
    ],
)
def test_demand_does_not_override_what_the_user_set(a, b, expected):
    rack = Rack(6, a=a, b=b)
    rack.run(120, a=50)
    assert rack.replicas == expected


@pytest.mark.parametrize("switch_s", [0.25, 3])
def test_more_artifacts_than_dongles_take_turns_that_pay_for_the_switch(switch_s):
    rack = Rack(1, switch_s, a={}, b={}, c={})
    rack.run(600, a=5, b=5, c=5)
    turns_s = [later[0] - earlier[0] for earlier, later in pairwise(rack.moves)]
    assert min(turns_s) >= (1 + SLICE_SWITCHES) * switch_s
    assert rack.served_s.total() >= 0.79 * 600
    assert min(rack.served_s.values()) > 0.85 * max(rack.served_s.values())


def test_an_artifact_that_nobody_asks_for_gets_no_turn():
    rack = Rack(1, a={}, b={})
    rack.run(60, a=1)
    assert not rack.moves


def test_a_replaced_artifact_is_rolled_one_dongle_at_a_time():
    rack = Rack(4, old={"source": "s"})
    rack.claims = {"new": replace(rack.claims["old"], digest="new")}
    rack.holdings = {n: replace(h, replaced_source="s") for n, h in rack.holdings.items()}
    rack.run(10)
    assert (rack.replicas, rack.most_moving) == ({"new": 4}, 1)


claim_options = st.fixed_dictionaries(
    {
        "minimum": st.integers(0, 3),
        "maximum": st.sampled_from([None, 3, 4]),
        "eligible": st.frozensets(st.integers(1, 5), min_size=1),
    }
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(claim_options, min_size=1, max_size=6))
def test_any_settings_come_to_rest_when_idle_and_starve_nobody_under_load(options):
    names = "abcdef"[: len(options)]
    rack = Rack(5, **dict(zip(names, options, strict=True)))
    rack.run(15)
    rack.moves.clear()
    rack.run(15)
    assert not rack.moves
    rack.run(40, **dict.fromkeys(names, 8))
    assert all(rack.served_s[name] for name in names)
    for holding in rack.holdings.values():
        assert holding.digest is None or holding.engine_id in rack.claims[holding.digest].eligible
