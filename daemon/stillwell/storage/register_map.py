"""Where the HMI finds each value. A name keeps its addresses for good, whatever later models hold."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TextIO

from stillwell.core.model import Model
from stillwell.core.values import AlarmKind
from stillwell.errors import BadInput
from stillwell.files.access import Strict, blaming, read_json, staging
from stillwell.files.tables import as_text
from stillwell.wire.registers import Type

REGISTER_MAP = "registers.json"
FIRST_SLOT, SLOT_WORDS = 100, 6
Slot = tuple[Literal["state", "tag", "check"], str]
Layout = tuple[tuple[int, str, Type, str], ...]  # the offset, name, type and meaning of each value

HEADER: Layout = (
    (0, "heartbeat", "uint16", "counts ten a second, and stops if the daemon is stuck"),
    (1, "quality", "uint16", "0 good, 1 degraded, 2 unavailable"),
    (2, "alarms", "uint16", "; ".join(f"bit {bit} {kind}" for bit, kind in enumerate(AlarmKind))),
    (3, "suspects", "uint16", "how many tags are named as inconsistent"),
    (4, "time", "uint32", "of the sample, in seconds since 1970 (UTC); 0 if there is none"),
    (6, "samples", "uint16", "counts samples; the same before and after several reads if all saw one"),
    (7, "journal_fault", "uint16", "1 while the journal cannot be written"),
    (8, "advice", "uint16", "0 none is given, 1 primary, 2 fallback"),
)
SLOTS: dict[str, Layout] = {
    "state": (
        (0, "estimate", "float32", "NaN if unknown"),
        (2, "sd", "float32", "the estimate's standard deviation"),
        (4, "quality", "uint16", "0 good, 1 degraded, 2 unavailable"),
    ),
    "tag": (
        (0, "corrected", "float32", "the reading if trusted, or else what the estimate implies; NaN if unknown"),
        (2, "expected", "float32", "what the other tags say that it should read; NaN if they do not"),
        (4, "suspect", "uint16", "1 while an alarm names it as inconsistent"),
        (5, "trusted", "uint16", "1 if the estimate uses its reading"),
    ),
    "check": (
        (0, "bound", "float32", "the largest error that an unnoticed lie could have left; NaN if nothing checks it"),
        (2, "sensor_quality", "uint16", "0 good, 1 degraded, 2 unavailable"),
        (3, "misshown", "uint16", "1 while an alarm says that the HMI shows another value than the field gives"),
    ),
}


class RegisterMap(Strict):
    format: Literal[1, 2] = 2
    slots: tuple[Slot, ...] = ()

    def covering(self, model: Model) -> "RegisterMap":
        """New names go at the end."""
        wanted = [("state", name) for name in model.states] + [("tag", name) for name in model.tags]
        wanted += [("check", name) for name in model.sensors]
        slots = tuple(dict.fromkeys([*self.slots, *wanted]))
        if FIRST_SLOT + SLOT_WORDS * len(slots) > 65536:
            if FIRST_SLOT + SLOT_WORDS * len(wanted) > 65536:
                raise BadInput(f"publish.modbus: {len(model.sensors):,} sensors do not fit 65,536 registers; use MQTT")
            raise BadInput(f"{REGISTER_MAP}: no address is left; delete it, and import a new map into the HMI")
        return RegisterMap.model_validate({"slots": slots})

    def save(self, folder: Path) -> None:
        with staging(folder) as scratch:
            (scratch / REGISTER_MAP).write_text(self.model_dump_json(), encoding="utf-8")


def read_register_map(folder: Path) -> RegisterMap:
    with blaming(path := folder / REGISTER_MAP):
        return read_json(path, RegisterMap) if path.exists() else RegisterMap()


def _rows(addresses: RegisterMap, model: Model) -> Iterator[tuple[int, str, Type, str, str]]:
    for address, name, kind, meaning in HEADER:
        yield address, name, kind, "", meaning
    current = set(RegisterMap().covering(model).slots)
    for number, (what, owner) in enumerate(addresses.slots):
        for offset, name, kind, meaning in SLOTS[what]:
            unit = model.units.get(owner, "") if kind == "float32" else ""
            meaning = meaning if (what, owner) in current else "no longer in the model"
            yield FIRST_SLOT + SLOT_WORDS * number + offset, f"{name}.{owner}", kind, as_text(unit), meaning


def write_csv(addresses: RegisterMap, model: Model, file: TextIO) -> None:
    out = csv.writer(file)
    out.writerow(["address", "modicon", "name", "type", "order", "unit", "meaning"])
    for address, name, kind, unit, meaning in _rows(addresses, model):
        out.writerow([address, 300001 + address, name, kind, "ABCD", unit, meaning])
