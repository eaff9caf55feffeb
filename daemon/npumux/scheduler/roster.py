"""Gives each device an engine_id that follows its serial from port to port."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from npumux.core.engine import Backend, Device
from npumux.scheduler.member import Member


class Roster:
    def __init__(self, pinned_ids: Mapping[str, int]) -> None:
        """`pinned_ids` is keyed by serial or place."""
        self._pinned_ids = pinned_ids
        self.members: dict[int, Member] = {}

    def take_in(self, backend: Backend, devices: Sequence[Device]) -> list[Member]:
        """Match a scan to the members. Returns those that are new."""
        unmatched = [member for member in self.members.values() if member.backend is backend]
        copies = Counter(device.serial for device in devices)
        newcomers = []
        # Serials go first, so that a device whose serial is unreadable takes nobody's identity.
        for device in sorted(devices, key=lambda device: device.serial is None):
            member = _match(device, unmatched, by_serial=copies[device.serial] == 1)
            if member is None:
                newcomers.append(device)
                continue
            unmatched.remove(member)
            member.present = True
            if device.serial is None:
                device = replace(member.device, warning=device.warning)
            member.device = device
        for member in unmatched:
            member.present = False
        return [self._enrol(backend, device) for device in devices if device in newcomers]

    def _enrol(self, backend: Backend, device: Device) -> Member:
        engine_id = self._pinned_ids.get(device.serial or "") or self._pinned_ids.get(device.place)
        if engine_id is None or engine_id in self.members:
            taken = {*self.members, *self._pinned_ids.values()}
            engine_id = next(number for number in count(1) if number not in taken)
        member = Member(engine_id, backend, device, backend.engine(device))
        self.members[engine_id] = member
        return member


def _match(device: Device, members: Sequence[Member], *, by_serial: bool) -> Member | None:
    alike = [member for member in members if member.device.model == device.model]
    same_serial = [m for m in alike if device.serial and m.device.serial == device.serial]
    same_place = [
        member
        for member in alike
        if member.device.place == device.place
        and (member in same_serial or None in (device.serial, member.device.serial))
    ]
    return next(iter((same_serial if by_serial else []) + same_place), None)
