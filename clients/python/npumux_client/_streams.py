"""`stream`: a call for each frame, enough of them at once to fill the pool, across restarts."""

import asyncio
import math
import sys
import threading
import time
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from npumux_client._errors import ClientError, Unavailable
from npumux_client.messages.pool_pb2 import Model

F = TypeVar("F")
T = TypeVar("T")

MOST_IN_FLIGHT = 64
RETRY_EVERY_S = 0.1
RECOUNT_EVERY_S = 2.0
RECOUNT_TIMEOUT_S = 1.0


@dataclass(eq=False)
class Turn(Generic[F, T]):
    frame: F
    outcome: tuple[F, T] | BaseException | None = None
    failing_since: float | None = None


class Window(Generic[F, T]):
    """Which frames are asked about and which answers come out. It does no I/O and takes no lock."""

    def __init__(
        self, model: str, in_flight: int | None, newest_only: bool, reconnect_s: float
    ) -> None:
        if in_flight is not None and not 0 < in_flight <= MOST_IN_FLIGHT:
            raise ValueError(f"in_flight must be from 1 to {MOST_IN_FLIGHT}, got {in_flight}")
        self.is_closed = False
        self.input_failure: Exception | None = None
        self.inputs_ended = False
        self._model = model
        self._size = in_flight or 1
        self._recount_at = math.inf if in_flight else 0.0
        self._newest_only = newest_only
        self._reconnect_s = reconnect_s
        self._waiting: Turn[F, T] | None = None
        self._running = 0
        self._started: deque[Turn[F, T]] = deque()  # and not yet delivered

    @property
    def should_recount(self) -> bool:
        if is_due := time.monotonic() >= self._recount_at:
            self._recount_at = time.monotonic() + RECOUNT_EVERY_S
        return is_due

    def recount(self, models: Iterable[Model]) -> None:
        """Two jobs keep an engine busy, and a third shows the daemon that more would be used."""
        engines = max((len(m.engine_ids) for m in models if m.name == self._model), default=0)
        self._size = min(2 * engines + 1, MOST_IN_FLIGHT)

    @property
    def wants_frame(self) -> bool:
        return self.is_closed or self._newest_only or not self._waiting

    def offer(self, frame: F) -> None:
        self._waiting = Turn(frame)

    def next_to_start(self) -> Turn[F, T] | None:
        taken = self._running if self._newest_only else len(self._started)
        if self.is_closed or taken >= self._size or not (turn := self._waiting):
            return None
        self._waiting = None
        self._running += 1
        self._started.append(turn)
        return turn

    def should_retry(self, turn: Turn[F, T], error: BaseException) -> bool:
        """A newer frame takes the turn over, and with it the time that has been spent."""
        now = time.monotonic()
        turn.failing_since = turn.failing_since or now
        is_patient = now - turn.failing_since < self._reconnect_s and not self.is_closed
        if not (isinstance(error, Unavailable) and is_patient):
            return False
        if self._newest_only and self._waiting:
            turn.frame, self._waiting = self._waiting.frame, None
            with suppress(ValueError):
                self._started.remove(turn)
            self._started.append(turn)
        return True

    def finish(self, turn: Turn[F, T], outcome: tuple[F, T] | BaseException) -> None:
        self._running -= 1
        turn.outcome = outcome
        if self._newest_only and turn in self._started:
            while self._started[0] is not turn and not isinstance(
                self._started[0].outcome, BaseException
            ):
                self._started.popleft()

    @property
    def has_news(self) -> bool:
        if self._started:
            return self._started[0].outcome is not None
        return self.inputs_ended and not self._waiting

    def take(self) -> tuple[F, T] | None:
        """Once there is news. None at the end."""
        outcome = self._started.popleft().outcome if self._started else self.input_failure
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


def stream(
    window: Window[F, T],
    frames: Iterator[F],
    ask: Callable[[F], T],
    list_models: Callable[[], list[Model]],
) -> Generator[tuple[F, T], None, None]:
    """Every wait here ends with a call's own deadline, or with the caller's next frame."""
    changed = threading.Condition()
    callers = ThreadPoolExecutor(MOST_IN_FLIGHT, "npumux-stream")

    def move_on() -> None:
        if turn := window.next_to_start():
            callers.submit(call, turn)
        changed.notify_all()

    def call(turn: Turn[F, T]) -> None:
        outcome: tuple[F, T] | BaseException
        while True:
            try:
                outcome = turn.frame, ask(turn.frame)
            except BaseException as error:  # such as SystemExit, which the caller is to raise
                outcome = error
            with changed:
                if not (isinstance(outcome, BaseException) and window.should_retry(turn, outcome)):
                    window.finish(turn, outcome)
                    move_on()
                    return
            time.sleep(RETRY_EVERY_S)

    def read() -> None:
        try:
            for frame in frames:
                if window.should_recount:
                    with suppress(ClientError):
                        window.recount(list_models())
                with changed:
                    window.offer(frame)
                    move_on()
                    changed.wait_for(lambda: window.wants_frame)
                    if window.is_closed:
                        return
        except Exception as error:
            window.input_failure = error
        with changed:
            window.inputs_ended = True
            changed.notify_all()

    # Not joined: it may be waiting for a camera, and ends by itself when that wait does.
    threading.Thread(target=read, name="npumux-frames", daemon=True).start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: window.has_news)
                if not (pair := window.take()):
                    return
                move_on()
            yield pair
    finally:
        if not sys.is_finalizing():  # by then the threads are frozen, maybe holding locks
            with changed:
                window.is_closed = True
                changed.notify_all()
            callers.shutdown()


async def stream_async(
    window: Window[F, T],
    frames: AsyncIterator[F],
    ask: Callable[[F], Awaitable[T]],
    list_models: Callable[[], Awaitable[list[Model]]],
) -> AsyncGenerator[tuple[F, T], None]:
    has_news, wants_frame = asyncio.Event(), asyncio.Event()
    tasks: set[asyncio.Task[None]] = set()

    def move_on() -> None:
        if turn := window.next_to_start():
            tasks.add(task := asyncio.create_task(call(turn)))
            task.add_done_callback(tasks.discard)
        for event, state in (has_news, window.has_news), (wants_frame, window.wants_frame):
            event.set() if state else event.clear()

    async def call(turn: Turn[F, T]) -> None:
        outcome: tuple[F, T] | BaseException
        while True:
            try:
                outcome = turn.frame, await ask(turn.frame)
            except Exception as error:
                outcome = error
            if not (isinstance(outcome, BaseException) and window.should_retry(turn, outcome)):
                window.finish(turn, outcome)
                move_on()
                return
            await asyncio.sleep(RETRY_EVERY_S)

    async def read() -> None:
        try:
            async for frame in frames:
                if window.should_recount:
                    with suppress(ClientError):
                        window.recount(await list_models())
                window.offer(frame)
                move_on()
                await wants_frame.wait()
                await asyncio.sleep(0)  # or frames that are always ready would starve the calls
        except Exception as error:
            window.input_failure = error
        window.inputs_ended = True
        move_on()

    tasks.add(asyncio.create_task(read()))
    try:
        while True:
            await has_news.wait()
            if not window.has_news:
                continue
            if not (pair := window.take()):
                return
            move_on()
            yield pair
    finally:
        window.is_closed = True
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
