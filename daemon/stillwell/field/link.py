"""One connection to a Modbus gateway, with one request in flight. It has no way to write."""

import asyncio
from contextlib import suppress

from pymodbus import FramerType, ModbusException
from pymodbus.client import AsyncModbusSerialClient, AsyncModbusTcpClient
from pymodbus.client.base import ModbusBaseClient

from stillwell.formats.registers import BIT_TABLES, Request
from stillwell.formats.site import Device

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


class Link:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._client: ModbusBaseClient | None = None
        self._unanswered: set[int] = set()  # units that may still answer an old request

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    async def _connected(self, device: Device) -> ModbusBaseClient:
        if not (self._client and self._client.connected):
            self.close()
            # Timeouts and retries are ours, since units on one gateway may differ in them.
            if device.serial:
                self._client = AsyncModbusSerialClient(
                    device.serial, baudrate=device.baud, parity=device.parity, stopbits=device.stop_bits,
                    retries=0, reconnect_delay=0, timeout=3600,
                )  # fmt: skip
            else:
                framer = FramerType.RTU if device.framing == "rtu" else FramerType.SOCKET
                self._client = AsyncModbusTcpClient(
                    str(device.host), port=device.port, framer=framer, retries=0, reconnect_delay=0, timeout=3600
                )
            if not (device.serial or device.framing == "rtu"):
                self._client.ctx.comm_params.timeout_connect = None  # type: ignore[assignment]  # saves a timer
            async with asyncio.timeout(max(timeout_of(device, self._period_s), 1)):
                if not await self._client.connect():
                    raise Silent(f"cannot connect to {device.gateway}")
        return self._client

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
        unnumbered = bool(device.serial) or device.framing == "rtu"
        try:
            client = await self._connected(device)
            read = {
                "coil": client.read_coils,
                "discrete": client.read_discrete_inputs,
                "holding": client.read_holding_registers,
                "input": client.read_input_registers,
            }[request.table]
            async with asyncio.timeout(timeout_of(device, self._period_s)):
                reply = await read(request.address, count=request.count, device_id=device.unit)
        except (TimeoutError, ModbusException, OSError) as error:
            self.close()
            if unnumbered:
                self._unanswered.add(device.unit)
            raise Silent(f"no answer from unit {device.unit} at {device.gateway}") from error
        finally:
            # pymodbus turns a cancellation into an error of its own, or loses it if the reply comes at once.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
        if reply.isError():
            code = reply.exception_code
            fault = Silent if code in NO_SUCH_UNIT else Refused if code in NO_SUCH_REGISTER else BadReply
            raise fault(f"Modbus exception {code}")
        # pymodbus accepts a reply of any length. Bits come in whole bytes.
        bits = request.table in BIT_TABLES
        words = list(map(int, reply.bits)) if bits else reply.registers
        if len(words) != (-(-request.count // 8) * 8 if bits else request.count):
            raise BadReply(f"a reply of {len(words)} values to a request for {request.count}")
        return list(words[: request.count])
