"""Turns the catalog and the engines' states into what each engine should hold and offer."""

from collections import Counter
from collections.abc import Collection, Mapping

from npumux.core.artifact import Artifact
from npumux.core.model import Model, Role, Variant
from npumux.scheduler.catalog import Catalog, variants
from npumux.scheduler.member import Member
from npumux.scheduler.placement import Claim, Demand, Holding, next_move


class Planner:
    def __init__(self, catalog: Catalog, members: Mapping[int, Member]) -> None:
        self._catalog = catalog
        self._members = members
        self.demand: dict[str, Demand] = {}  # by digest

    def assign(self, now: float, waiting: Collection[str]) -> bool:
        """Set every member's `wanted`, and say whether any changed.

        `waiting` holds the keys of the models that have queued work.
        """
        members = self._members.values()
        before = [set(member.wanted) for member in members]
        self._catalog.forget_replaced({digest for member in members for digest in member.held})
        claims, artifacts = self._claims(now)
        owed = [model for model in self._catalog.replaced if any(k in waiting for k in model.keys)]
        for member in members:
            if not member.is_live:
                member.wanted = {}
            elif not member.engine.exclusive:
                kept = [variant.artifact for _, variant in variants(owed)]
                member.wanted = {a.digest: a for a in kept if a.digest in member.held} | {
                    digest: artifacts[digest]
                    for digest, claim in claims.items()
                    if member.engine_id in claim.eligible
                }
        while move := next_move(self._holdings(claims), claims, now):
            engine_id, digest = move
            self._members[engine_id].wanted = {digest: artifacts[digest]} if digest else {}
        return before != [set(member.wanted) for member in members]

    def offers(self) -> dict[int, dict[str, Variant]]:
        """By engine, then by model key. Where it holds two, the newer and primary one counts."""
        served = [*variants(self._catalog.replaced), *variants(self._catalog.current)]
        served.sort(key=lambda pair: pair[1].role is Role.PRIMARY)
        return {
            member.engine_id: {
                key: variant
                for model, variant in served
                if variant.artifact.digest in member.held and _pins_allow(model, variant, member)
                for key in (model.key, model.key_for(variant))
            }
            for member in self._members.values()
            if member.is_serving
        }

    def prospects(self, now: float) -> dict[str, set[int]]:
        """By model key, the live engines that are meant to hold it, or else those that could."""
        prospects: dict[str, set[int]] = {}
        for model, variant in variants(self._catalog.current):
            eligible = self.eligible(model, variant, now)
            chosen = eligible & self._meant_to_hold(variant)
            for key in (model.key, model.key_for(variant)):
                prospects.setdefault(key, set()).update(chosen or eligible)
        for model, variant in variants(self._catalog.replaced):
            for key in (model.key, model.key_for(variant)):
                prospects.setdefault(key, set()).update(self._meant_to_hold(variant))
        return prospects

    def eligible(self, model: Model, variant: Variant, now: float) -> frozenset[int]:
        return frozenset(
            member.engine_id
            for member in self._members.values()
            if member.is_live
            and member.takes(variant.artifact, now)
            and _pins_allow(model, variant, member)
            and (model.replicas.pinned or not self._is_reserved(member, model.source))
        )

    def sample_demand(self, jobs: Counter[str], elapsed_s: float, now: float) -> None:
        """`jobs` counts those that wait or run, by model key."""
        totals = dict.fromkeys(self.demand, 0)
        for model, variant in variants(self._catalog.current):
            totals[variant.artifact.digest] += jobs[model.key] + jobs[model.key_for(variant)]
        held = {d for member in self._members.values() if member.is_live for d in member.wanted}
        for digest, demand in self.demand.items():
            demand.sample(totals[digest], elapsed_s)
            if totals[digest]:
                demand.asked_at = now
            if digest in held:
                demand.held_at = now

    def _meant_to_hold(self, variant: Variant) -> set[int]:
        digest = variant.artifact.digest
        return {number for number, member in self._members.items() if digest in member.wanted}

    def _is_reserved(self, member: Member, other_than: str) -> bool:
        """A dongle that a model is pinned to holds nothing else."""
        return member.engine.exclusive and any(
            model.replicas.pinned
            and model.source != other_than
            and member.engine.accepts(variant.artifact)
            and _pins_allow(model, variant, member)
            for model, variant in variants(self._catalog.current)
        )

    def _claims(self, now: float) -> tuple[dict[str, Claim], dict[str, Artifact]]:
        claims: dict[str, Claim] = {}
        artifacts = {}
        for model, variant in variants([*self._catalog.current, *self._catalog.on_trial]):
            digest = variant.artifact.digest
            eligible = self.eligible(model, variant, now)
            if first := claims.get(digest):  # the same file under another name, or in a new load
                claims[digest] = first.widened(eligible)
                continue
            artifacts[digest] = variant.artifact
            claims[digest] = Claim(
                digest,
                model.source,
                eligible,
                model.replicas.minimum,
                1 if model in self._catalog.on_trial else model.replicas.maximum,
                on_trial=digest in self._catalog.untried,
                demand=self.demand.get(digest) or Demand(),
            )
        self.demand = {digest: claim.demand for digest, claim in claims.items()}
        return claims, artifacts

    def _holdings(self, claims: Collection[str]) -> list[Holding]:
        replaced = {
            v.artifact.digest: model.source for model, v in variants(self._catalog.replaced)
        }
        holdings = []
        for member in self._members.values():
            if member.is_live and member.engine.exclusive:
                digest = next(iter(member.wanted), "")
                outdated = member.is_settled and digest not in claims
                holdings.append(
                    Holding(
                        member.engine_id,
                        digest or None,
                        settled_at=member.life.since if member.is_settled else None,
                        switch_s=member.switch_s,
                        replaced_source=replaced.get(digest) if outdated else None,
                    )
                )
        return holdings


def _pins_allow(model: Model, variant: Variant, member: Member) -> bool:
    pins = model.replicas
    return (
        not pins.pinned
        or variant.role is not Role.PRIMARY
        or member.engine_id in pins.engine_ids
        or member.device.usb_port_id in pins.usb_port_ids
    )
