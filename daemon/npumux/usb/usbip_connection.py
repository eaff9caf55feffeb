"""The client's side of one USB/IP connection. Its failures look like libusb's."""

import errno
import itertools
import select
import socket
import struct
import threading
from contextlib import suppress
from time import monotonic

from usb.backend import libusb1
from usb.core import USBError, USBTimeoutError

from npumux.core.address import Address
from npumux.usb import usbip
from npumux.usb.usbip import Command, ExportedDevice, ImportStatus, Operation, UrbHeader

PATIENCE_S = 2.0  # for what a live server does at once. After it the connection is cut.
MOST_DEVICES = 1024

_TIMEVAL = struct.Struct("ll")

_LIBUSB_CODES = {
    errno.EIO: libusb1.LIBUSB_ERROR_IO,
    errno.ENODEV: libusb1.LIBUSB_ERROR_NO_DEVICE,
    errno.ENOENT: libusb1.LIBUSB_ERROR_NOT_FOUND,
    errno.EBUSY: libusb1.LIBUSB_ERROR_BUSY,
    errno.ETIMEDOUT: libusb1.LIBUSB_ERROR_TIMEOUT,
    errno.EOVERFLOW: libusb1.LIBUSB_ERROR_OVERFLOW,
    errno.EPIPE: libusb1.LIBUSB_ERROR_PIPE,
}
_URB_FAILURES = {
    usbip.STALLED: (errno.EPIPE, "Pipe error"),
    usbip.OVERFLOWED: (errno.EOVERFLOW, "Overflow"),
    usbip.UNLINKED: (errno.ETIMEDOUT, "Operation timed out"),
}


def usb_error(number: int, message: str) -> USBError:
    kind = USBTimeoutError if number == errno.ETIMEDOUT else USBError
    return kind(message, _LIBUSB_CODES[number], number)


class _Transfer:
    status: int | None = None  # None until the server has answered
    moved = 0

    def __init__(self, buffer: memoryview, inbound: bool) -> None:
        self.buffer = buffer
        self.inbound = inbound
        # Released to wake its thread. A Condition would cost more than the rest of a transfer.
        self.bell = threading.Lock()
        self.bell.acquire()

    def wake(self) -> None:
        """Only under the connection's lock."""
        if self.bell.locked():
            self.bell.release()


class Connection:
    """One operation, and after an import any number of transfers from any threads.

    It has no thread of its own. One of the threads that wait for an answer reads the socket for
    all of them, straight into their buffers, and passes the duty on when it has its own answer.
    """

    def __init__(self, address: Address) -> None:
        self._server = f"the USB/IP server at {address}"
        try:
            self._socket = socket.create_connection(address, PATIENCE_S)
        except OSError as error:
            raise usb_error(errno.EIO, f"cannot reach {self._server}: {error}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The kernel times reads out. To poll first would give up the GIL twice for each.
        self._socket.setblocking(True)
        self._writable = select.poll()
        self._writable.register(self._socket, select.POLLOUT)
        self._device_id = 0
        self._numbers = itertools.count()
        self._header = memoryview(bytearray(usbip.URB.size))
        self._sending = threading.Lock()
        self._reading = threading.Lock()
        self._lock = threading.RLock()  # guards the two below
        self._transfers: dict[int, _Transfer] = {}  # by the number of a SUBMIT or its UNLINK
        self.is_cut = False

    def list_devices(self) -> list[ExportedDevice]:
        deadline = monotonic() + PATIENCE_S
        try:
            self._ask(usbip.pack_operation(Operation.LIST), Operation.LIST_REPLY, deadline)
            (count,) = usbip.COUNT.unpack(self._receive(usbip.COUNT.size, deadline))
            if count > MOST_DEVICES:
                raise usbip.ProtocolError(f"it claims {count} devices")
            devices = []
            for _ in range(count):
                devices.append(ExportedDevice.unpack(self._receive(usbip.DEVICE.size, deadline)))
                self._receive(usbip.INTERFACE.size * devices[-1].interface_count, deadline)
        except (OSError, usbip.ProtocolError) as error:
            raise usb_error(errno.EIO, f"no device list from {self._server}: {error}") from error
        return devices

    def import_device(self, bus_id: str) -> ExportedDevice:
        deadline = monotonic() + PATIENCE_S
        request = usbip.pack_operation(Operation.IMPORT) + usbip.BUS_ID.pack(bus_id.encode())
        try:
            status = self._ask(request, Operation.IMPORT_REPLY, deadline)
            if status == ImportStatus.OK:
                device = ExportedDevice.unpack(self._receive(usbip.DEVICE.size, deadline))
                self._device_id = (device.bus & 0xFFFF) << 16 | device.address & 0xFFFF
                return device
        except (OSError, usbip.ProtocolError) as error:
            raise usb_error(errno.EIO, f"no answer from {self._server}: {error}") from error
        if status == ImportStatus.BUSY:
            raise usb_error(errno.EBUSY, "Resource busy")
        raise device_gone()

    def transfer(
        self, endpoint: int, buffer: memoryview, timeout_s: float, setup: bytes = b""
    ) -> int:
        """Move `buffer`, which is not touched after this returns, and give the bytes moved.

        A bulk transfer that times out after moving something is no error, as with pyusb.
        """
        transfer = _Transfer(buffer, endpoint >= usbip.DIRECTION_IN)
        deadline = monotonic() + timeout_s
        numbers = [self._enrol(transfer)]
        try:
            submit = usbip.pack_submit(numbers[0], self._device_id, endpoint, len(buffer), setup)
            self._send(submit, b"" if transfer.inbound else buffer, deadline + PATIENCE_S)
            if not self._await(transfer, deadline):
                # The answer may be on its way already, so the buffer stays until one comes.
                numbers.append(self._enrol(transfer))
                unlink = UrbHeader(Command.UNLINK, numbers[1], self._device_id, argument=numbers[0])
                deadline = monotonic() + PATIENCE_S
                self._send(unlink.pack(), b"", deadline)
                if not self._await(transfer, deadline):
                    raise TimeoutError
        except TimeoutError as error:
            raise usb_error(errno.ETIMEDOUT, f"{self._server} has stopped answering") from error
        except (OSError, usbip.ProtocolError) as error:
            raise device_gone() from error
        finally:
            self._withdraw(transfer, numbers)
        if not transfer.status or (
            transfer.status == usbip.UNLINKED and transfer.moved and not setup
        ):
            return transfer.moved
        raise usb_error(*_URB_FAILURES.get(transfer.status, (errno.EIO, "Input/Output Error")))

    def release(self) -> None:
        """Hang up, and wait until the server has seen it, so that the device is free at once."""
        with self._lock, suppress(OSError):
            if not self.is_cut and not self._transfers:
                self._socket.shutdown(socket.SHUT_WR)
                self._receive(4096, monotonic() + PATIENCE_S / 10)  # fails when the server closes
        self.cut()

    def cut(self) -> None:
        """Fail every transfer, now and later. Any thread may call it, any number of times."""
        with self._lock:
            self.is_cut = True
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            if not self._transfers:  # else its number could be reused under a thread that polls it
                self._socket.close()

    def _enrol(self, transfer: _Transfer) -> int:
        with self._lock:
            if self.is_cut:
                raise device_gone()
            number = next(self._numbers) % 0x7FFFFFFF + 1
            self._transfers[number] = transfer
            return number

    def _withdraw(self, transfer: _Transfer, numbers: list[int]) -> None:
        if transfer.status is None:
            # The server may yet answer, and the reading thread may be filling the buffer.
            self.cut()
            if self._reading.acquire(timeout=PATIENCE_S):
                self._pass_duty_on()
        with self._lock:
            for number in numbers:
                del self._transfers[number]
            if self.is_cut and not self._transfers:
                self._socket.close()

    def _await(self, transfer: _Transfer, deadline: float) -> bool:
        """Whether the transfer was answered in time."""
        while transfer.status is None:
            if self._reading.acquire(blocking=False):
                return self._read_until_answered(transfer, deadline)
            if not transfer.bell.acquire(timeout=max(0, deadline - monotonic())):
                return False
        return True

    def _read_until_answered(self, transfer: _Transfer, deadline: float) -> bool:
        try:
            while transfer.status is None:
                if not (count := self._receive_some(self._header, deadline)):
                    return False
                self._read_answer(count)
            return True
        except BaseException:
            self.cut()  # before another thread takes over in the middle of a message
            raise
        finally:
            self._pass_duty_on()

    def _pass_duty_on(self) -> None:
        with self._lock:
            self._reading.release()
            for transfer in self._transfers.values():
                transfer.wake()

    def _read_answer(self, received: int) -> None:
        deadline = monotonic() + PATIENCE_S
        if received < usbip.URB.size:
            self._receive_into(self._header[received:], deadline)
        command, number, _, _, _, status, length, *_ = usbip.URB.unpack(self._header)
        transfer = self._transfers.get(number)
        if command == Command.SUBMITTED and transfer and transfer.status is None:
            if length > len(transfer.buffer):
                raise usbip.ProtocolError("more bytes than were asked for")
            if transfer.inbound:
                self._receive_into(transfer.buffer[:length], deadline)
            transfer.moved = length
        elif command != Command.UNLINKED:
            raise usbip.ProtocolError("an answer to no request")
        elif transfer and transfer.status is None:
            status = usbip.UNLINKED
        else:
            return  # it ended first, with its own answer
        with self._lock:
            transfer.status = status
            transfer.wake()

    def _ask(self, request: bytes, expected: Operation, deadline: float) -> int:
        self._send(request, b"", deadline)
        operation, status = usbip.unpack_operation(self._receive(usbip.OPERATION.size, deadline))
        if operation != expected:
            raise usbip.ProtocolError(f"unexpected operation {operation:#06x}")
        return status

    def _send(self, header: bytes, data: bytes | memoryview, deadline: float) -> None:
        if not self._sending.acquire(timeout=max(0, deadline - monotonic())):
            raise TimeoutError("timed out")
        try:
            while header or data:
                try:
                    sent = self._socket.sendmsg((header, data), (), socket.MSG_DONTWAIT)
                    header, data = header[sent:], data[max(0, sent - len(header)) :]
                except BlockingIOError:
                    if not self._writable.poll(max(0, deadline - monotonic()) * 1000):
                        raise TimeoutError("timed out") from None
        finally:
            self._sending.release()

    def _receive(self, size: int, deadline: float) -> bytearray:
        data = bytearray(size)
        self._receive_into(memoryview(data), deadline)
        return data

    def _receive_into(self, buffer: memoryview, deadline: float) -> None:
        while buffer:
            if not (count := self._receive_some(buffer, deadline)):
                raise TimeoutError("timed out")
            buffer = buffer[count:]

    def _receive_some(self, buffer: memoryview, deadline: float) -> int:
        """0 if nothing came in time."""
        wait_us = int((deadline - monotonic()) * 1e6)
        if wait_us > 0:
            timeval = _TIMEVAL.pack(*divmod(wait_us, 1_000_000))
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
        try:
            count = self._socket.recv_into(buffer, 0, 0 if wait_us > 0 else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return 0
        if not count:
            raise ConnectionError("connection closed")
        return count


def device_gone() -> USBError:
    return usb_error(errno.ENODEV, "No such device (it may have been disconnected)")
