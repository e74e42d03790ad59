"""One connection to a Modbus gateway, with one request in flight. It has no way to write."""

import asyncio
import struct
from contextlib import suppress

from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU
from pymodbus.pdu.utils import unpack_bitstring
from pymodbus.transport.serialtransport import create_serial_connection

from stillwell.formats.registers import BIT_TABLES, FUNCTIONS, Request
from stillwell.formats.site import Device

EXCEPTION = 0x80  # added to the function code of a reply that refuses
NO_SUCH_REGISTER = (1, 2, 3)  # exception codes: illegal function, address and value
NO_SUCH_UNIT = (10, 11)  # a gateway has no path to the unit, or no answer from it


class Silent(Exception):
    """The device did not answer."""


class BadReply(Exception):
    """The device answered, but not with the readings."""


class Refused(BadReply):
    """The device does not have those registers."""


def timeout_of(device: Device, period_s: float) -> float:
    return device.timeout_s or min(max(period_s / 2, 0.2), 3)


class _Connection(asyncio.Protocol):
    """Pairs requests with replies. pymodbus makes the frames; its client would add a tenth of a core at 100 Hz."""

    def __init__(self, rtu: bool) -> None:
        self.lost = False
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
            # Some devices send no request's number back, and unit 0 is whichever device is connected.
            if (
                reply
                and reply[0] % EXCEPTION == self._function
                and number in (0, self._number)
                and self._unit in (0, unit)
            ):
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
    bits, count, data = request.table in BIT_TABLES, request.count, reply[2:]
    if len(data) != (-(-count // 8) if bits else 2 * count) or reply[1] != len(data):
        raise BadReply(f"a reply of {len(data)} bytes to a request for {count} values")
    return list(map(int, unpack_bitstring(data)[:count]) if bits else struct.unpack(f">{count}H", data))


class Link:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._open: tuple[asyncio.Transport, _Connection] | None = None
        self._unanswered: set[int] = set()  # units that may still answer an old request

    def close(self) -> None:
        if self._open:
            self._open[0].close()
            self._open = None

    async def _connect(self, device: Device) -> tuple[asyncio.Transport, _Connection]:
        self.close()
        loop, connection = asyncio.get_running_loop(), _Connection(device.rtu)
        try:
            async with asyncio.timeout(max(timeout_of(device, self._period_s), 1)):
                transport, _ = await (
                    create_serial_connection(
                        loop, lambda: connection, device.serial, device.baud, 8, device.parity, device.stop_bits
                    )
                    if device.serial
                    else loop.create_connection(lambda: connection, str(device.host), device.port)
                )
        except OSError as error:  # a timeout is one
            raise Silent(f"cannot connect to {device.gateway}") from error
        return transport, connection

    async def read(self, device: Device, request: Request) -> list[int]:
        """The words or bits asked for, exactly."""
        if device.unit in self._unanswered:
            # RTU frames carry no id, so a late reply passes for the next request's, and from then on each
            # reply is one behind. Discard one exchange, and leave time for any extra reply to go unclaimed.
            with suppress(BadReply):
                await self._exchange(device, request)
            await asyncio.sleep(timeout_of(device, self._period_s))
            self._unanswered.discard(device.unit)
        return await self._exchange(device, request)

    async def _exchange(self, device: Device, request: Request) -> list[int]:
        if device.pause_s:
            await asyncio.sleep(device.pause_s)
        if not self._open or self._open[1].lost:
            self._open = await self._connect(device)
        transport, connection = self._open
        question = struct.pack(">BHH", FUNCTIONS[request.table], request.address, request.count)
        if reply := await connection.ask(transport, device.unit, question, timeout_of(device, self._period_s)):
            return _values(reply, request)
        self.close()
        if device.rtu:
            self._unanswered.add(device.unit)
        raise Silent(f"no answer from unit {device.unit} at {device.gateway}")
