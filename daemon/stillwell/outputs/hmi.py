"""The read-only registers that an HMI polls. Each reply is built from one verdict."""

import math
from collections.abc import Mapping

from pymodbus.constants import ExcCodes

from stillwell.core.advice import Advice
from stillwell.core.values import AlarmKind, Quality, Status, misshown_in
from stillwell.outputs.board import Board
from stillwell.storage.register_map import FIRST_SLOT, HEADER, SLOT_WORDS, SLOTS, Layout, Slot
from stillwell.wire.modbus_server import asked, packed
from stillwell.wire.registers import FUNCTIONS, encode

UNITS = (1, 0, 255)  # the others are how a client asks a TCP device for itself
READS = (FUNCTIONS["input"], FUNCTIONS["holding"])  # the same values, as some HMIs read only one table
UNKNOWN = dict.fromkeys(("quality", "sensor_quality"), Quality.UNAVAILABLE)


def _place(words: dict[int, int], first: int, layout: Layout, values: Mapping[str, float]) -> None:
    for offset, name, kind, _ in layout:
        value = values.get(name, UNKNOWN.get(name, math.nan if kind == "float32" else 0))
        words.update(enumerate(encode(value, kind), first + offset))


class HmiRegisters:
    def __init__(self, board: Board) -> None:
        self._board = board

    async def answer(self, unit: int, function: int, request: bytes) -> bytes | ExcCodes:
        if function not in READS:
            return ExcCodes.ILLEGAL_FUNCTION
        if unit not in UNITS:
            return ExcCodes.GATEWAY_NO_RESPONSE
        if not (place := asked(function, request)):
            return ExcCodes.ILLEGAL_VALUE
        if sum(place) > FIRST_SLOT + SLOT_WORDS * len(self._board.addresses.slots):
            return ExcCodes.ILLEGAL_ADDRESS
        return packed(function, self.read(*place))

    def read(self, address: int, count: int) -> list[int]:
        board, words = self._board, dict[int, int]()
        slots, verdict, suspects, misshown = (
            board.addresses.slots,
            board.live,
            board.suspects,
            misshown_in(board.alarms),
        )
        header: dict[str, float] = {
            "heartbeat": board.heartbeat() % 65536,
            "alarms": sum(1 << list(AlarmKind).index(alarm.kind) for alarm in board.alarms),
            "suspects": len(suspects),
            "samples": board.samples % 65536,
            "advice": (None, *Advice).index(board.advice),
            "journal_fault": bool(board.journal.fault),
        }
        if verdict:
            header |= {"quality": verdict.quality, "time": int(verdict.sample.time)}
        _place(words, 0, HEADER, header)
        first, last = (max(at - FIRST_SLOT, 0) // SLOT_WORDS for at in (address, address + count - 1))
        for number, slot in enumerate(slots[first : last + 1], first):
            values = self._values(slot) | {"suspect": slot[1] in suspects, "misshown": slot[1] in misshown}
            _place(words, FIRST_SLOT + SLOT_WORDS * number, SLOTS[slot[0]], values)
        return [words.get(at, 0) for at in range(address, address + count)]

    def _values(self, slot: Slot) -> dict[str, float]:
        (what, name), model, verdict = slot, self._board.model, self._board.latest
        names = {"state": model.states, "tag": model.tags, "check": model.sensors}[what]
        if not (verdict and self._board.healthy and name in names):
            return {}
        i = names.index(name)
        if what == "state":
            return {"estimate": verdict.estimate[i], "sd": verdict.sd[i], "quality": int(verdict.qualities[i])}
        if what == "check":
            return {"bound": verdict.bound[i], "sensor_quality": int(verdict.sensor_qualities[i])}
        if i < len(model.sensors):
            return {
                "corrected": verdict.corrected[i],
                "expected": verdict.expected[i],
                "trusted": bool(verdict.kept[i]),
            }
        believed = verdict.inputs[i - len(model.sensors)] if verdict.sample.status[i] == Status.OK else math.nan
        return {"corrected": believed, "expected": believed, "trusted": bool(believed == verdict.sample.values[i])}
