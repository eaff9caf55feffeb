"""Brings a dongle from whatever state it is in to running firmware, across re-enumerations."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from npumux.core.engine import Device
from npumux.core.errors import EngineBlocked, EngineFault, Fault, Obstacle
from npumux.engines.kneron.chips import BY_PRODUCT_ID, Boot, Chip, boot_state
from npumux.engines.kneron.dongle import Dongle
from npumux.engines.kneron.firmware import read_firmware
from npumux.usb.ports import Label, Port, Ports

POLL_S = 0.025
RETURN_TIMEOUT_S = 10.0
LINUX_RETURN_TIMEOUT_S = 30.0
CORE_START_S = 0.01

_STATES = {
    Boot.LOADER: "waits for firmware, and the files are at hand",
    Boot.USB: "runs firmware that it got over USB",
    Boot.FLASH: "runs firmware from its flash",
}
_CURES = {
    Boot.RECOVERY: "is in its recovery mode; replug it, or restore its firmware with Kneron DFUT",
    Boot.FOREIGN: "runs old or non-companion firmware; update it to KDP2 with Kneron DFUT",
}


def is_simulated(label: Label) -> bool:
    return "simulated" in label.product.lower()


class Connector:
    """Follows one dongle at one place. For one thread at a time."""

    def __init__(self, ports: Ports, device: Device, chip: Chip, firmware: Path | None) -> None:
        # Neither is known until the dongle can be opened.
        self.serial = device.serial
        self.simulated = device.simulated
        self._ports = ports
        self._place = device.place
        self._chip = chip
        self._firmware = firmware
        self._enumeration: object = None  # of the last claim
        self._boot = Boot.LOADER
        self._uploading: object = None  # the enumeration of a loader that has had bytes from us
        self._started: object = None  # the enumeration that runs a whole upload of ours

    def connect(self, *, reboot: bool) -> Dongle:
        """A dongle that answers commands. The caller closes its link."""
        dongle = self._claim(self._port())
        with _closed_on_error(dongle):
            if self._boot is Boot.LOADER:
                # A loader may not know how to reboot, so only one that has let us down is asked.
                spoilt, self._uploading = self._uploading == self._enumeration, None
                return self.restart(dongle) if reboot and spoilt else self._start(dongle)
            # Another's upload may have stopped before the NPU's image, and nothing shows that.
            doubtful = self._boot is Boot.USB and self._started != self._enumeration
            if reboot or (doubtful and self._has_firmware()):
                return self.restart(dongle)
            dongle.clear()
            dongle.ping()
            return dongle

    def look(self) -> str:
        """What it runs, found with no command to it. Raises what would stop `connect`."""
        self._claim(self._port()).link.close()
        if self._boot is Boot.LOADER:
            read_firmware(self._firmware, self._chip)
        return _STATES[self._boot]

    def ensure_can_restart(self) -> None:
        """Raise EngineBlocked if a reboot would cost the dongle firmware that we do not have."""
        if self._boot is Boot.USB:
            try:
                read_firmware(self._firmware, self._chip)
            except EngineBlocked as error:
                raise EngineBlocked(
                    f"USB {self._place}: changing the model takes a reboot, and {error}",
                    Obstacle.NO_FIRMWARE,
                ) from error

    def restart(self, dongle: Dongle) -> Dongle:
        """Reboot and close `dongle`, and return it as it is afterwards, with firmware running."""
        dongle.reboot()
        dongle = self._reconnect(dongle)
        with _closed_on_error(dongle):
            if self._boot is Boot.LOADER:
                return self._start(dongle)
            dongle.ping()
            return dongle

    def _port(self) -> Port:
        if (port := self._ports.at(self._place)) is None:
            raise EngineFault(f"USB {self._place}: no dongle is there", Fault.GONE)
        return port

    def _has_firmware(self) -> bool:
        with suppress(EngineBlocked):
            return bool(read_firmware(self._firmware, self._chip))
        return False

    def _start(self, loader: Dongle) -> Dongle:
        first, *others = read_firmware(self._firmware, self._chip)
        self._uploading = self._enumeration
        loader.upload_firmware(first)
        dongle = self._reconnect(loader)
        with _closed_on_error(dongle):
            if self._boot is Boot.LOADER:
                raise dongle.link.fail("the firmware did not start; check its files", Fault.HUNG)
            dongle.reset_queues()
            for image in others:
                dongle.upload_firmware(image)
                time.sleep(CORE_START_S)
            dongle.ping()
            self._started = self._enumeration
            return dongle

    def _reconnect(self, dongle: Dongle) -> Dongle:
        """Let go of a dongle that is about to re-enumerate, and claim it when it has."""
        dongle.link.close()
        timeout_s = LINUX_RETURN_TIMEOUT_S if self._chip.linux else RETURN_TIMEOUT_S
        deadline = time.monotonic() + timeout_s
        trouble: Exception = self._not_back(Fault.GONE)
        while not self._ports.stopping.wait(POLL_S) and time.monotonic() < deadline:
            port = self._ports.at(self._place)
            if port is None or port.enumeration == self._enumeration:
                trouble = self._not_back(Fault.HUNG if port else Fault.GONE)
                continue
            try:
                return self._claim(port)
            except _Replaced:
                raise
            except (EngineBlocked, EngineFault) as error:
                trouble = error  # udev may not yet have set the new device's permissions
        raise trouble

    def _not_back(self, reason: Fault) -> EngineFault:
        return EngineFault(f"USB {self._place}: the dongle did not restart", reason)

    def _claim(self, port: Port) -> Dongle:
        product_id = port.device.idProduct
        if BY_PRODUCT_ID.get(product_id) is not self._chip:
            raise _Replaced(self._place)
        boot = boot_state(product_id, port.device.bcdDevice)
        if boot in _CURES:
            raise EngineBlocked(
                f"USB {self._place}: the {self._chip.name} {_CURES[boot]}", Obstacle.OLD_FIRMWARE
            )
        link, label = self._ports.claim(port)
        if self.serial and label.serial and label.serial != self.serial:
            link.close()
            raise _Replaced(self._place)
        self.serial, self.simulated = self.serial or label.serial, is_simulated(label)
        self._boot, self._enumeration = boot, port.enumeration
        return Dongle(link, self._chip)


class _Replaced(EngineFault):
    def __init__(self, place: str) -> None:
        super().__init__(f"USB {place}: another dongle is there now", Fault.GONE)


@contextmanager
def _closed_on_error(dongle: Dongle) -> Iterator[None]:
    try:
        yield
    except BaseException:
        dongle.link.close()
        raise
