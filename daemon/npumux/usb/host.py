"""The host's own USB, through the libusb that libusb-package brings."""

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import libusb_package
import usb.backend.libusb1
import usb.core

SYSFS_DEVICES = Path("/sys/bus/usb/devices")


class _Context(usb.backend.libusb1._LibUSB):  # type: ignore[misc]  # pyusb has no types
    """A libusb context of our own. pyusb's public call makes only one for the whole process."""

    def enumerate_devices(self) -> Iterator[Any]:
        for device in super().enumerate_devices():
            device.context = self  # libusb must not exit while one of its devices lives
            yield device


class HostUsb:
    """Gives a pyusb back end whose list of devices is current.

    On Linux, libusb reads the list when a context is made, and afterwards only follows hot-plug
    events, which a container may never get. sysfs is right even there, so a change in it is
    answered with a new context. An old one ends with the last device that was opened through it.
    """

    def __init__(self, sysfs_devices: Path = SYSFS_DEVICES) -> None:
        self._sysfs_devices = sysfs_devices
        self._lock = threading.Lock()
        self._seen: dict[str, str] = {}
        self._context: _Context | None = None

    def backend(self) -> Any:
        """None on a host that has no USB."""
        if sys.platform == "linux" and not self._sysfs_devices.is_dir():
            return None
        with self._lock:
            present = self._present()
            if self._context is None or present != self._seen:
                first = libusb_package.get_libusb1_backend()
                if first is None:
                    raise usb.core.USBError("libusb cannot be started")
                self._context, self._seen = _Context(first.lib), present
            return self._context

    def _present(self) -> dict[str, str]:
        """Each entry's address, which changes even if a device reboots between two looks."""
        present = {}
        for entry in self._sysfs_devices.glob("*"):
            present[entry.name] = ""
            with suppress(OSError):  # an interface has no address, and a device may just have left
                present[entry.name] = (entry / "devnum").read_text()
        return present
