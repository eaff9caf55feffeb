"""Answers, failures and latency by model and by client, for a person who is watching."""

from bisect import bisect_left

from npumux_client.messages import pool_pb2 as pb

MOST_NAMES = 256
# Finer than Prometheus's, as these cost no time series: from 0.1 ms to 30 s, a fifth more each.
BUCKETS_S = tuple(1e-4 * 1.2**step for step in range(70))

_FAILED = len(BUCKETS_S) + 1


def column_for(latency_s: float | None) -> int:
    """None stands for a failure."""
    return _FAILED if latency_s is None else bisect_left(BUCKETS_S, latency_s)


class Tally:
    """Clients choose their names, so the one that was seen longest ago makes way for a new one."""

    def __init__(self) -> None:
        self._counts: dict[str, list[int]] = {}

    def count(self, name: str, column: int) -> None:
        counts = self._counts[name] = self._counts.pop(name, []) or [0] * (_FAILED + 1)
        counts[column] += 1
        if len(self._counts) > MOST_NAMES:
            del self._counts[next(iter(self._counts))]

    def messages(self) -> list[pb.Traffic]:
        return [
            pb.Traffic(name=name, answered=counts[:_FAILED], failed=counts[_FAILED])
            for name, counts in self._counts.items()
        ]
