"""Emulated RTUs: the Modbus units behind one gateway."""

import asyncio
import math
import struct

from pymodbus.constants import ExcCodes

from stillwell.config.site import Site
from stillwell.config.tags import ModbusTag, Register
from stillwell.core.model import Floats, Model
from stillwell.wire.modbus_server import asked, packed
from stillwell.wire.registers import FUNCTIONS, encode, width
from stillwell_sim.field.faults import Faults
from stillwell_sim.field.wiring import Frame

WRITE_REGISTERS = 16  # the function code
COMMANDS = 1000  # the holding register of the first input's command; each is a float32, in the model's order
LATE_S = 0.5  # unless the fault gives a size


class Gateway:
    """It encodes the latest scan when it is asked."""

    def __init__(self, site: Site, port: int, model: Model, faults: Faults, commands: Floats | None) -> None:
        self._faults, self._commands, self._model = faults, commands, model
        self._devices = {name: device for name, device in site.modbus.items() if device.port == port}
        self._tags = {name: tag for name, tag in site.read(ModbusTag).items() if tag.device in self._devices}
        self._scans: dict[str, Frame] = {}
        self._scanned = asyncio.Event()
        self.rtu = any(device.rtu for device in self._devices.values())

    def show(self, frame: Frame) -> None:
        for name in self._devices:
            if name not in self._scans or not self._faults.on("frozen", name):
                self._scans[name] = frame
        self._scanned.set()

    def _words(self, name: str, tag: ModbusTag, raw: float) -> list[int] | None:
        if self._faults.sentinel(name) or math.isnan(raw):
            if tag.sentinels:
                return tag.sentinel_words[0]
            return encode(math.nan, tag.type, tag.order) if tag.type.startswith("float") else None
        words = encode(raw, tag.type, tag.order if tag.bit is None else "ABCD")
        return words if tag.bit is None else encode(words[0] << tag.bit, "uint16", tag.order)

    def _counter(self, device: str, counter: Register) -> list[int]:
        count = self._scans[device].number + round(self._faults.jump_s(device) / self._model.period_s)
        if counter.type == "bit":
            return encode(count % 2 << (counter.bit or 0), "uint16", counter.order)
        bits = 16 * width(counter.type)
        low = -(2 ** (bits - 1)) if counter.type.startswith("int") else 0
        return encode((count - low) % 2**bits + low, counter.type, counter.order)

    async def answer(self, unit: int, function: int, request: bytes) -> bytes | ExcCodes | None:
        if function == WRITE_REGISTERS and self._commands is not None:
            return self._command(self._commands, request)
        if function not in FUNCTIONS.values():
            return ExcCodes.ILLEGAL_FUNCTION
        await self._scanned.wait()  # a daemon that starts a moment before the plant must not find it dead
        names = [name for name, device in self._devices.items() if device.unit == unit]
        if not names or any(self._faults.on("dead", name) for name in names):
            return None
        if not (place := asked(function, request)):
            return ExcCodes.ILLEGAL_VALUE
        words = await self._read(names, function, *place)
        return words if isinstance(words, ExcCodes) else packed(function, words)

    async def _read(self, names: list[str], function: int, address: int, count: int) -> list[int] | ExcCodes:
        if any(self._faults.on("exception", name) for name in names):
            return ExcCodes.DEVICE_BUSY
        placed: list[tuple[Register, list[int] | None]] = [
            (tag, self._words(name, tag, self._scans[tag.device].raw[name]))
            for name, tag in self._tags.items()
            if tag.device in names and FUNCTIONS[tag.table] == function
        ]
        for name in names:
            if (counter := self._devices[name].counter) and FUNCTIONS[counter.table] == function:
                placed.append((counter, self._counter(name, counter)))
        wanted, device = range(address, address + count), self._devices[names[0]]
        table: dict[tuple[int, int], int] = {}  # by address, and the word's place there
        each = 1  # words at an address
        for place, words in placed:
            span = place.span("", device.wide_registers)
            if place.address in wanted:
                if words is None:
                    return ExcCodes.DEVICE_FAILURE  # a gap in the history, and no way to say so
                each = span.words
            for k, word in enumerate(words or ()):
                at = place.address + k // span.words, k % span.words
                table[at] = table.get(at, 0) | word
        if count > device.max_registers or not (device.max_gap or all((at, 0) in table for at in wanted)):
            return ExcCodes.ILLEGAL_ADDRESS
        if late := self._faults.on("late", names[0]):
            await asyncio.sleep(late.size or LATE_S)
        reply = [table.get((at, k), 0) for at in wanted for k in range(each)]
        return reply[: -1 if self._faults.on("short", names[0]) else None]

    @staticmethod
    def _command(commands: Floats, request: bytes) -> bytes | ExcCodes:
        """Valve commands from an outside controller."""
        address, data = int.from_bytes(request[:2]), request[5:]
        first, count = (address - COMMANDS) // 2, len(data) // 4
        if address % 2 or len(data) % 4 or not 0 <= first <= len(commands) - count:
            return ExcCodes.ILLEGAL_ADDRESS
        given = struct.unpack(f">{count}f", data)
        if not all(map(math.isfinite, given)):
            return ExcCodes.ILLEGAL_VALUE
        commands[first : first + count] = given
        return request[:4]
