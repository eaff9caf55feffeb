"""Buffers that are allocated once, so that a job in steady state allocates nothing large."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class BufferPool(Generic[T]):
    """A fixed set of buffers, each lent to one owner at a time.

    Size it for the most jobs that can run at once: a loan never waits.
    """

    def __init__(self, allocate: Callable[[], T], count: int) -> None:
        self._free = deque(allocate() for _ in range(count))

    @contextmanager
    def lend(self) -> Iterator[T]:
        buffer = self._free.pop()
        try:
            yield buffer
        finally:
            self._free.append(buffer)
