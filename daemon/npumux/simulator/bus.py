"""What the dongles on one USB bus share: its addresses and its bandwidth."""

import itertools

DEFAULT_MB_S = {False: 40.0, True: 400.0}  # by whether the link is SuperSpeed

_SLACK_S = 0.0005  # a wait shorter than timers can keep is charged to the bus, but not made


class Bus:
    def __init__(self, number: int, mb_s: float | None = None) -> None:
        """`mb_s` is 0 for no limit, and None for what each speed usually gives."""
        self.number = number
        self._mb_s = mb_s
        self._busy_until = {False: 0.0, True: 0.0}  # SuperSpeed has wires of its own
        self._next_addresses = itertools.cycle(range(2, 128))
        self._addresses: set[int] = set()

    def take_address(self) -> int:
        address = next(a for a in self._next_addresses if a not in self._addresses)
        self._addresses.add(address)
        return address

    def free_address(self, address: int) -> None:
        self._addresses.discard(address)

    def carry(self, size_bytes: int, super_speed: bool, now: float) -> float:
        """Book the bus for some bytes, and say when they will have crossed it."""
        mb_s = DEFAULT_MB_S[super_speed] if self._mb_s is None else self._mb_s
        if not mb_s:
            return now
        done = max(now, self._busy_until[super_speed]) + size_bytes / (mb_s * 1e6)
        self._busy_until[super_speed] = done
        # A bus takes turns by the packet, so a lone one never waits behind a whole frame.
        return now if size_bytes <= 1024 or done - now < _SLACK_S else done
