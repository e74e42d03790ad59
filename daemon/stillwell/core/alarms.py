"""Debounced alarms: one incident is one alarm, and losing data never clears one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Mask, Model
from stillwell.core.values import DETECTED, Alarm, AlarmKind

LONG_WAIT_S = 3600  # a period from which a mismatch does not wait for a sensor to be named

LATCH = np.dtype(  # a condition on one tag, with an on-delay and an off-delay
    [
        ("active", bool),
        ("evidence", float),  # samples for which it has held, less those for which it has not
        ("quiet", float),  # samples for which it has looked normal
        ("onset", float),
    ]
)
Latches = NDArray[Any]


def clear_delay(model: Model) -> int:
    return model.samples(3600, 2, 100)


@inner
def move_latch(latch: Any, onset: float, holds: bool, normal: bool, known: bool, delay: int, hold: int) -> None:
    """Where it is not `known`, nothing moves."""
    if not latch["active"]:
        latch["onset"] = min(latch["onset"], onset) if latch["evidence"] else onset
    if known:
        latch["evidence"] = min(max(latch["evidence"] + 2 * holds - 1, 0.0), 1.0 * delay)
        latch["quiet"] = (latch["quiet"] + 1) * normal
    latch["active"] = (latch["active"] or latch["evidence"] >= delay) and latch["quiet"] < hold


@kernel
def update_latches(latches: Latches, time: float, holds: Mask, normal: Mask, delay: int, hold: int) -> None:
    for i, latch in enumerate(latches):
        move_latch(latch, time, holds[i], normal[i], holds[i] or normal[i], delay, hold)


def release(latches: Latches, which: Mask) -> None:
    latches["active"][which] = latches["evidence"][which] = 0


@dataclass(slots=True)
class AlarmMemory:
    latches: Latches  # (DETECTED, tags)
    onsets: dict[str, float]  # of the active alarms, which outlive the tags that first raised them

    @classmethod
    def start(cls, model: Model, standing: Sequence[Alarm]) -> "AlarmMemory":
        memory = cls(np.zeros((len(DETECTED), len(model.tags)), LATCH), {})
        for alarm in (each for each in standing if each.kind in DETECTED):
            tags = alarm.tags + alarm.near
            memory.of(alarm.kind)["active"] = np.isin(model.tags, tags) if tags else True
            memory.of(alarm.kind)["onset"] = alarm.onsets_of(model.tags)
            memory.onsets[alarm.kind.value] = alarm.onset
        return memory

    def of(self, kind: AlarmKind) -> Latches:
        return np.asarray(self.latches[DETECTED.index(kind)])


def active_alarms(model: Model, memory: AlarmMemory) -> tuple[Alarm, ...]:
    alarms = []
    for kind, latches in zip(DETECTED, memory.latches, strict=True):
        (which,) = latches["active"].nonzero()
        if not len(which):
            memory.onsets.pop(kind.value, None)
            continue
        tags, onsets = tuple(map(model.tags.__getitem__, which.tolist())), latches["onset"][which].tolist()
        onset = memory.onsets.setdefault(kind.value, min(onsets))
        if kind is AlarmKind.PROCESS_MISMATCH:
            alarms.append(Alarm(kind, onset, near=tags))
        elif kind is AlarmKind.BLIND:
            alarms.append(Alarm(kind, onset))
        else:
            alarms.append(Alarm(kind, onset, tags, onsets=tuple(onsets)))
    return tuple(alarms)
