"""One connection to a Modbus gateway, with one request in flight. It has no way to write."""

import asyncio
import socket
import struct
import termios
from contextlib import suppress
from dataclasses import replace

from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU
from pymodbus.pdu.utils import unpack_bitstring
from pymodbus.transport.serialtransport import create_serial_connection

from stillwell.config.peers import Device
from stillwell.wire.registers import BIT_TABLES, EXCEPTION, FUNCTIONS, Request

NO_SUCH_REGISTER = (1, 2, 3)  # exception codes: illegal function, address and value
NO_SUCH_UNIT = (10, 11)  # a gateway has no path to the unit, or no answer from it
FRAMING_BYTES = 20  # of a request, its reply's header and checksum, and the silence after each
SILENCE, LEAST_SILENCE_S = 3.5, 0.00175  # between a serial line's frames: in characters, and at any speed
KEEPALIVE_S = 20  # shorter than the idle limits of gateways and firewalls


class Silent(Exception):
    """The device did not answer."""


class BadReply(Exception):
    """The device answered, but not with the readings."""


class Refused(BadReply):
    """The device does not have those registers."""


def timeout_of(device: Device, request: Request, period_s: float) -> float:
    frames_s = (FRAMING_BYTES + 2 * request.count * request.words) * device.character_s
    return device.timeout_s or min(max(period_s / 2, 0.2), 3) + frames_s


class _Connection(asyncio.Protocol):
    """Pairs requests with replies. pymodbus makes the frames; its client would add a tenth of a core at 100 Hz."""

    def __init__(self, rtu: bool, lone: bool) -> None:
        self.lost = self.unit_0 = False
        self._lone = lone
        self._loop = asyncio.get_running_loop()
        self._framer = (FramerRTU if rtu else FramerSocket)(DecodePDU(is_server=False))
        self._heard, self._unit, self._number, self._function = b"", 0, 0, 0
        self._reply: asyncio.Future[bytes] | None = None

    async def ask(self, transport: asyncio.Transport, unit: int, question: bytes, timeout_s: float) -> bytes:
        """The reply, from its function code on. It is empty if none came."""
        self._heard, self._unit, self._function = b"", unit, question[0]
        self._number, self._reply = self._framer.next_transaction_id(self._number), self._loop.create_future()
        transport.write(self._framer.encode(question, unit, self._number))
        timer = self._loop.call_later(timeout_s, self._answer, b"")
        try:
            return await self._reply
        finally:
            timer.cancel()

    def _answer(self, reply: bytes) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)

    def data_received(self, data: bytes) -> None:
        heard, used = self._heard + data, 1
        while heard and used:
            used, unit, number, reply = self._framer.decode(heard)
            heard = heard[used:]
            # Some devices send no request's number back. Unit 0 is whichever device is connected.
            if reply and reply[0] % EXCEPTION == self._function and number in (0, self._number):
                self.unit_0 |= unit == 0 != self._unit
                if self._unit in (0, unit) or (unit == 0 and self._lone):
                    self._answer(reply)
        self._heard = heard if len(heard) <= self._framer.MAX_SIZE else b""

    def connection_lost(self, _: Exception | None) -> None:
        self.lost = True
        self._answer(b"")


def _values(reply: bytes, request: Request) -> list[int]:
    if reply[0] >= EXCEPTION:
        code = int.from_bytes(reply[1:2])
        fault = Silent if code in NO_SUCH_UNIT else Refused if code in NO_SUCH_REGISTER else BadReply
        raise fault(f"Modbus exception {code}")
    bits, count, data = request.table in BIT_TABLES, request.count * request.words, reply[2:]
    if len(data) != (-(-count // 8) if bits else 2 * count) or reply[1] != len(data):
        raise BadReply(f"a reply of {len(data)} bytes to a request for {count} values")
    return list(map(int, unpack_bitstring(data)[:count]) if bits else struct.unpack(f">{count}H", data))


class Link:
    def __init__(self, period_s: float, lone: bool = True) -> None:
        """A device that is `lone` on its connection may answer as unit 0, whatever was asked."""
        self._period_s, self._lone = period_s, lone
        self.unit_0 = False  # whether one has
        self._open: tuple[asyncio.Transport, _Connection] | None = None
        self._unanswered: set[int] = set()  # units that may still answer an old request

    def close(self) -> None:
        if self._open:
            self._open[0].close()
            self._open = None

    async def _connect(self, device: Device, timeout_s: float) -> tuple[asyncio.Transport, _Connection]:
        self.close()
        loop, connection = asyncio.get_running_loop(), _Connection(device.rtu, self._lone)
        try:
            async with asyncio.timeout(max(timeout_s, 1)):
                transport, _ = await (
                    create_serial_connection(
                        loop, lambda: connection, device.serial, device.baud, 8, device.parity, device.stop_bits
                    )
                    if device.serial
                    else loop.create_connection(lambda: connection, str(device.host), device.port)
                )
        except (OSError, ValueError, OverflowError, termios.error) as error:  # a serial port may reject a setting
            cause = error.args[-1] if error.args else "no answer"
            raise Silent(f"cannot connect to {device.gateway}: {cause}") from error
        if not device.serial:
            line = transport.get_extra_info("socket")
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                line.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE_S)
        return transport, connection

    async def read(self, device: Device, request: Request) -> list[int]:
        """The words or bits asked for, exactly."""
        if device.unit in self._unanswered:
            # RTU frames carry no id, so a late reply passes for the next request's, and from then on each
            # reply is one behind. Discard one exchange, and leave time for any extra reply to go unclaimed.
            with suppress(BadReply):
                await self._exchange(device, replace(request, count=min(request.count, device.max_registers)))
            await asyncio.sleep(timeout_of(device, request, self._period_s))
            self._unanswered.discard(device.unit)
        if request.count <= device.max_registers:
            return await self._exchange(device, request)
        # One value that is wider than a request. Its earlier parts are read again, in case it moved meanwhile.
        parts = [replace(request, address=request.address + k, count=1) for k in range(request.count)]
        replies = [await self._exchange(device, part) for part in parts + parts[:-1]]
        if replies[len(parts) :] != replies[: len(parts) - 1]:
            raise BadReply("it changed between the reads of its registers")
        return [word for reply in replies[: len(parts)] for word in reply]

    async def _exchange(self, device: Device, request: Request) -> list[int]:
        timeout_s = timeout_of(device, request, self._period_s)
        if not self._open or self._open[1].lost:
            self._open = await self._connect(device, timeout_s)
        transport, connection = self._open
        # The event loop's timers count whole milliseconds, and may be one early.
        silence_s = max(SILENCE * device.character_s, LEAST_SILENCE_S) + 0.0015 if device.character_s else 0
        if pause_s := max(device.pause_s, silence_s):
            await asyncio.sleep(pause_s)
        question = struct.pack(">BHH", FUNCTIONS[request.table], request.address, request.count)
        reply = b"" if connection.lost else await connection.ask(transport, device.unit, question, timeout_s)
        self.unit_0 |= connection.unit_0
        if reply:
            return _values(reply, request)
        self.close()
        if device.rtu:
            self._unanswered.add(device.unit)
        hint = "; a reply came as unit 0, which could be any of its units" * connection.unit_0
        raise Silent(f"no answer from unit {device.unit} at {device.gateway}{hint}")
