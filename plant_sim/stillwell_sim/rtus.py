"""Emulated RTUs: the Modbus units behind one gateway."""

import asyncio
import math

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import NoSuchIdException

from stillwell.core.model import Floats, Model
from stillwell.formats.registers import FUNCTIONS, decode, encode, width
from stillwell.formats.site import Site
from stillwell.formats.tags import ModbusTag, Register
from stillwell_sim.faults import Faults
from stillwell_sim.process import Scan

WRITE_REGISTERS = 16  # the function code
COMMANDS = 1000  # the holding register of the first input's command; each is a float32, in the model's order
LATE_S, JUMP_S = 0.5, 3600.0  # unless the fault gives a size


class Gateway:
    """A datastore for pymodbus, which encodes the latest scan when it is asked."""

    def __init__(self, site: Site, port: int, model: Model, faults: Faults, commands: Floats | None) -> None:
        self._faults, self._commands, self._model = faults, commands, model
        self._devices = {name: device for name, device in site.modbus.items() if device.port == port}
        self._tags = [(name, tag, model.tags.index(name)) for name, tag in site.modbus_tags.items()]
        self._tags = [entry for entry in self._tags if entry[1].device in self._devices]
        self._scans: dict[str, Scan] = {}
        self.rtu = any(device.rtu for device in self._devices.values())

    def show(self, scan: Scan) -> None:
        for name in self._devices:
            if name not in self._scans or not self._faults.on("frozen", name):
                self._scans[name] = scan

    def _words(self, name: str, tag: ModbusTag, value: float) -> list[int] | None:
        if self._faults.sentinel(name) or math.isnan(value):
            if tag.sentinels:
                return tag.sentinel_words[0]
            return encode(math.nan, tag.type, tag.order) if tag.type.startswith("float") else None
        words = encode((value - tag.offset) / tag.scale, tag.type, tag.order if tag.bit is None else "ABCD")
        return words if tag.bit is None else encode(words[0] << tag.bit, "uint16", tag.order)

    def _counter(self, device: str, counter: Register) -> list[int]:
        jump = self._faults.on("clock_jump", device)
        count = self._scans[device].number + (round((jump.size or JUMP_S) / self._model.period_s) if jump else 0)
        if counter.type == "bit":
            return encode(count % 2 << (counter.bit or 0), "uint16", counter.order)
        bits = 16 * width(counter.type)
        low = -(2 ** (bits - 1)) if counter.type.startswith("int") else 0
        return encode((count - low) % 2**bits + low, counter.type, counter.order)

    async def async_getValues(self, unit: int, function: int, address: int, count: int) -> list[int] | ExcCodes:
        if function == WRITE_REGISTERS:
            return [0] * count
        names = [name for name, device in self._devices.items() if device.unit == unit and name in self._scans]
        if not names or any(self._faults.on("dead", name) for name in names):
            raise NoSuchIdException(str(unit))
        if any(self._faults.on("exception", name) for name in names):
            return ExcCodes.DEVICE_BUSY
        placed: list[tuple[Register, list[int] | None]] = [
            (tag, self._words(name, tag, float(self._scans[tag.device].values[index])))
            for name, tag, index in self._tags
            if tag.device in names and FUNCTIONS[tag.table] == function
        ]
        for name in names:
            if (counter := self._devices[name].counter) and FUNCTIONS[counter.table] == function:
                placed.append((counter, self._counter(name, counter)))
        table: dict[int, int] = {}
        for place, words in placed:
            if words is None and address <= place.address < address + count:
                return ExcCodes.DEVICE_FAILURE  # a gap in the history, and no way to say so
            for at, word in enumerate(words or (), place.address):
                table[at] = table.get(at, 0) | word
        wanted, device = range(address, address + count), self._devices[names[0]]
        if count > device.max_registers or not (device.max_gap or all(at in table for at in wanted)):
            return ExcCodes.ILLEGAL_ADDRESS
        if late := self._faults.on("late", names[0]):
            await asyncio.sleep(late.size or LATE_S)
        return [table.get(at, 0) for at in wanted][: -1 if self._faults.on("short", names[0]) else None]

    async def async_setValues(self, unit: int, function: int, address: int, words: list[int]) -> ExcCodes | None:
        """Valve commands from an outside controller."""
        first, count = (address - COMMANDS) // 2, len(words) // 2
        if self._commands is None or address % 2 or len(words) % 2 or not 0 <= first <= len(self._commands) - count:
            return ExcCodes.ILLEGAL_ADDRESS
        commands = [decode(words[2 * k : 2 * k + 2], "float32") for k in range(count)]
        if not all(map(math.isfinite, commands)):
            return ExcCodes.ILLEGAL_VALUE
        self._commands[first : first + count] = commands
        return None
