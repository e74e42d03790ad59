"""Debounced alarms: one incident is one alarm, and losing data never clears one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats, Mask, Model, Scene
from stillwell.core.values import DETECTED, Alarm, AlarmKind, Codes, Status
from stillwell.detectors.given.posterior import Posterior, unexplained

SURE, DOUBTED = 0.9, 0.3  # the chance above which an alarm may be raised, and below which it may clear
LONG_WAIT_S = 3600

LATCH = np.dtype(  # a condition on one tag, with an on-delay and an off-delay
    [
        ("active", bool),
        ("evidence", float),  # samples for which it has held, less those for which it has not
        ("quiet", float),  # samples for which it has looked normal
        ("onset", float),
    ]
)
Latches = NDArray[Any]


def raise_delay(model: Model) -> int:
    """In samples: five minutes' worth, but slow plants cannot wait for many."""
    return model.samples(300, 2, 25)


def clear_delay(model: Model) -> int:
    return model.samples(3600, 2, 100)


@inner
def _latch(latch: Any, onset: float, holds: bool, normal: bool, known: bool, delay: int, hold: int) -> None:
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
        _latch(latch, time, holds[i], normal[i], holds[i] or normal[i], delay, hold)


def release(latches: Latches, which: Mask) -> None:
    latches["active"][which] = latches["evidence"][which] = 0


class Breaches(NamedTuple):
    """A rule is tested only once in a pump's cycle, so it counts as broken for a while. Both arrays are by tag."""

    left: Floats  # samples of that; under zero, the samples since
    spells: Floats  # that have followed closely on each other


@kernel
def update_breaches(breaches: Breaches, broken: Mask, lasts: int) -> Mask:
    """Gives those that count as broken. One that is broken cycle after cycle has been changed, and is one alarm."""
    (left, spells), counts = breaches, broken.copy()
    for i in range(len(broken)):
        if broken[i]:
            spells[i] += left[i] <= 0
            left[i] = 4 * lasts if spells[i] > 2 else lasts
        else:
            spells[i] *= left[i] > -4 * lasts
            left[i] -= 1
        counts[i] = left[i] > 0
    return counts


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


@kernel
def update_alarms(latches: Latches, scene: Scene, status: Codes, posterior: Posterior, delay: int, hold: int) -> bool:
    """Gives whether any sensor was read."""
    named, mismatch, fault, lost, blind = latches[0], latches[1], latches[2], latches[3], latches[4]
    warm = scene.age >= HORIZON  # until then it has no evidence that an attack has ended
    # A copy or a broken rule has taken some samples to show already. A mismatch waits, so that a sensor can be named,
    # unless each sample is a long wait in itself.
    waits, seen, hidden, accounted = scene.period_s < LONG_WAIT_S, False, False, np.empty(len(status), np.bool_)
    for i, code in enumerate(status):
        seen |= code == Status.OK.value and i < len(scene.used)
        hidden |= code != Status.OK.value and mismatch[i]["active"]
    for i, tag in enumerate(posterior.tags):
        lying, honest, read = tag["lying"] > SURE, tag["suspect"] < DOUBTED and warm, status[i] == Status.OK.value
        _latch(named[i], tag["onset"], lying, honest, read and seen, delay // 2 if tag["copied"] else delay, hold)
        accounted[i] = named[i]["active"] or (lying and waits)
    for i, troubled in enumerate(unexplained(posterior, accounted)):
        tag, read, faulty = posterior.tags[i], status[i] == Status.OK.value, status[i] == Status.FAULT.value
        holds, normal = troubled > SURE and (tag["broken"] or not scene.novel), troubled < DOUBTED and warm
        wait = delay // 2 if tag["broken"] or not waits else 2 * delay - 1
        _latch(mismatch[i], tag["onset"], holds, normal, holds or (seen and not hidden), wait, hold)
        _latch(fault[i], scene.time, faulty, read, faulty or read, delay, hold)
        silent, heard = status[i] == Status.LOST.value, read or faulty or status[i] == Status.UNCERTAIN.value
        _latch(lost[i], scene.time, silent, heard, silent or heard, delay, hold)
        _latch(blind[i], scene.time, not seen, seen, True, delay, hold)
    return seen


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
