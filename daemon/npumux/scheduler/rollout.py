"""Replacing models while they are served."""

import time
from collections.abc import Sequence

from npumux.core.errors import BadArtifact
from npumux.core.model import Model
from npumux.scheduler.catalog import variants
from npumux.scheduler.switchboard import Switchboard

STEP_TIMEOUT_S = 120.0


def roll_out(board: Switchboard, source: str, models: Sequence[Model]) -> None:
    """Try each new artifact on one engine, then serve it and wait for the others to follow.

    If an engine refuses one, raise BadArtifact and go on serving the models from before.
    """
    members = board.roster.members.values()
    with board.changing():
        board.catalog.on_trial = models
        for member in members:
            for _, variant in variants(models):
                member.refusals.pop(variant.artifact.digest, None)
    in_time = board.wait_until(
        lambda: board.roster.refusals(models) or _all_taken(board, models), STEP_TIMEOUT_S
    )
    with board.changing():
        board.catalog.on_trial = ()
        refusals = board.roster.refusals(models)
        if in_time and not refusals:
            board.catalog.publish(source, models)
    if refusals or not in_time:
        raise BadArtifact(next(iter(refusals), f"no engine took it in {STEP_TIMEOUT_S:.0f} s"))
    board.wait_until(
        lambda: (
            all(model.source != source for model in board.catalog.replaced)
            and all(member.is_at_rest for member in members)
        ),
        STEP_TIMEOUT_S,
    )


def _all_taken(board: Switchboard, models: Sequence[Model]) -> bool:
    """An artifact that is already served needs no trial, and one with no engine can have none."""
    proven = {variant.artifact.digest for _, variant in variants(board.catalog.current)}
    proven.update(*(member.held for member in board.roster.members.values()))
    return all(
        variant.artifact.digest in proven
        or not board.planner.eligible(model, variant, time.monotonic())
        for model, variant in variants(models)
    )
