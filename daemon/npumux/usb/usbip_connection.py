"""The client's side of one USB/IP connection. Its failures look like libusb's."""

import errno
import itertools
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from usb.backend import libusb1
from usb.core import USBError, USBTimeoutError

from npumux.core.address import Address
from npumux.usb import usbip
from npumux.usb.usbip import Command, ExportedDevice, ImportStatus, Operation, UrbHeader

PATIENCE_S = 2.0  # for what a live server does at once. After it the connection is cut.
MOST_DEVICES = 1024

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


@dataclass(slots=True)
class _Transfer:
    buffer: memoryview
    inbound: bool
    status: int | None = None  # None until the server has answered
    moved: int = 0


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
        self._socket.setblocking(False)
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._writable.register(self._socket, select.POLLOUT)
        self._device_id = 0
        self._numbers = itertools.count()
        self._header = bytearray(usbip.URB.size)
        self._sending = threading.Lock()
        self._changed = threading.Condition()  # guards the three below
        self._transfers: dict[int, _Transfer] = {}  # by the number of a SUBMIT or its UNLINK
        self._reading = False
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
        transfer = _Transfer(buffer, inbound=bool(endpoint & usbip.DIRECTION_IN))
        deadline = monotonic() + timeout_s
        numbers = [self._enrol(transfer)]
        try:
            submit = UrbHeader(
                Command.SUBMIT,
                numbers[0],
                self._device_id,
                transfer.inbound,
                endpoint & 0x0F,
                length=len(buffer),
                setup=setup,
            )
            self._send(submit.pack(), b"" if transfer.inbound else buffer, deadline + PATIENCE_S)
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
        with self._changed, suppress(OSError):
            if not self.is_cut and not self._transfers:
                self._socket.shutdown(socket.SHUT_WR)
                self._receive(4096, monotonic() + PATIENCE_S / 10)  # fails when the server closes
        self.cut()

    def cut(self) -> None:
        """Fail every transfer, now and later. Any thread may call it, any number of times."""
        with self._changed:
            self.is_cut = True
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            if not self._transfers:  # else its number could be reused under a thread that polls it
                self._socket.close()
            self._changed.notify_all()

    def _enrol(self, transfer: _Transfer) -> int:
        with self._changed:
            if self.is_cut:
                raise device_gone()
            number = next(self._numbers) % 0x7FFFFFFF + 1
            self._transfers[number] = transfer
            return number

    def _withdraw(self, transfer: _Transfer, numbers: list[int]) -> None:
        with self._changed:
            if transfer.status is None:
                # The server may yet answer, and the reading thread may be filling the buffer.
                self.cut()
                self._changed.wait_for(lambda: not self._reading, PATIENCE_S)
            for number in numbers:
                del self._transfers[number]
            if self.is_cut and not self._transfers:
                self._socket.close()

    def _await(self, transfer: _Transfer, deadline: float) -> bool:
        """Whether the transfer was answered in time."""
        with self._changed:
            while self._reading and transfer.status is None:
                if not self._changed.wait(deadline - monotonic()):
                    return False
            if transfer.status is not None:
                return True
            self._reading = True
        try:
            while transfer.status is None:
                wait_ms = (deadline - monotonic()) * 1000
                if wait_ms <= 0 or not self._readable.poll(wait_ms):
                    return False
                self._read_answer(transfer)
            return True
        except BaseException:
            self.cut()  # before another thread takes over in the middle of a message
            raise
        finally:
            with self._changed:
                self._reading = False
                self._changed.notify_all()

    def _read_answer(self, own: _Transfer) -> None:
        deadline = monotonic() + PATIENCE_S
        self._receive_into(memoryview(self._header), deadline)
        answer = UrbHeader.unpack(self._header)
        transfer = self._transfers.get(answer.number)
        if answer.command == Command.UNLINKED:
            if not transfer or transfer.status is not None:  # it ended first, with its own answer
                return
            status = usbip.UNLINKED
        elif answer.command == Command.SUBMITTED and transfer and transfer.status is None:
            if answer.length > len(transfer.buffer):
                raise usbip.ProtocolError("more bytes than were asked for")
            if transfer.inbound:
                self._receive_into(transfer.buffer[: answer.length], deadline)
            status, transfer.moved = answer.argument, answer.length
        else:
            raise usbip.ProtocolError("an answer to no request")
        with self._changed:
            transfer.status = status
            if transfer is not own:
                self._changed.notify_all()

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
                    sent = self._socket.sendmsg((header, data))
                    header, data = header[sent:], data[max(0, sent - len(header)) :]
                except BlockingIOError:
                    _wait(self._writable, deadline)
        finally:
            self._sending.release()

    def _receive(self, size: int, deadline: float) -> bytearray:
        data = bytearray(size)
        self._receive_into(memoryview(data), deadline)
        return data

    def _receive_into(self, buffer: memoryview, deadline: float) -> None:
        while buffer:
            try:
                count = self._socket.recv_into(buffer)
            except BlockingIOError:
                _wait(self._readable, deadline)
                continue
            if not count:
                raise ConnectionError("connection closed")
            buffer = buffer[count:]


def device_gone() -> USBError:
    return usb_error(errno.ENODEV, "No such device (it may have been disconnected)")


def _wait(poller: "select.poll", deadline: float) -> None:
    if not poller.poll(max(0, deadline - monotonic()) * 1000):
        raise TimeoutError("timed out")
