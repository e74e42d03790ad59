"""Debounced alarms: one incident is one alarm, and losing data never clears one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stillwell.core.model import Floats, Indices, Mask, Model, some
from stillwell.core.posterior import Posterior
from stillwell.core.values import DETECTED, Alarm, AlarmKind, Sample, Status

SURE, DOUBTED = 0.9, 0.3  # the chance above which an alarm may be raised, and below which it may clear
LONG_WAIT_S = 3600


def raise_delay(model: Model) -> int:
    """In samples: five minutes' worth, but slow plants cannot wait for many."""
    return model.samples(300, 2, 25)


def clear_delay(model: Model) -> int:
    return model.samples(3600, 2, 100)


@dataclass(slots=True)
class Latches:
    """A condition on each tag, with an on-delay and an off-delay."""

    active: Mask
    evidence: Floats  # samples for which it has held, less those for which it has not
    quiet: Floats  # samples for which an active one has looked normal
    onset: Floats

    @classmethod
    def start(cls, count: int) -> "Latches":
        return cls(np.zeros(count, bool), np.zeros(count), np.zeros(count), np.zeros(count))

    def update(
        self, onset: Floats | float, holds: Mask, normal: Mask, known: Mask, delay: Indices | int, hold: int
    ) -> None:
        """Where it is not `known`, nothing moves."""
        if not (some(holds) or some(self.evidence) or some(self.active)):
            return
        self.onset = np.where(self.active, self.onset, np.where(self.evidence, np.minimum(self.onset, onset), onset))
        self.evidence = np.where(known, np.clip(self.evidence + 2 * holds - 1, 0, delay), self.evidence)
        self.quiet = np.where(known, (self.quiet + 1) * normal, self.quiet)
        self.active = (self.active | (self.evidence >= delay)) & (self.quiet < hold)


@dataclass(slots=True)
class Breaches:
    """A rule is tested only once in a pump's cycle, so it counts as broken for a while. Both arrays are by tag."""

    left: Floats  # samples of that; under zero, the samples since
    spells: Floats  # that have followed closely on each other

    def update(self, broken: Mask, lasts: int) -> Mask:
        """One that is broken cycle after cycle has been changed, and that is one alarm."""
        self.spells = (self.spells + (broken & (self.left <= 0))) * (broken | (self.left > -4 * lasts))
        self.left = np.where(broken, np.where(self.spells > 2, 4 * lasts, lasts), self.left - 1)
        return self.left > 0


@dataclass(slots=True)
class AlarmMemory:
    latches: dict[str, Latches]  # by kind
    onsets: dict[str, float]  # of the active alarms, which outlive the tags that first raised them

    @classmethod
    def start(cls, model: Model, standing: Sequence[Alarm]) -> "AlarmMemory":
        memory = cls({kind.value: Latches.start(len(model.tags)) for kind in DETECTED}, {})
        for alarm in (each for each in standing if each.kind in DETECTED):
            tags = alarm.tags + alarm.near
            memory.of(alarm.kind).active[:] = np.isin(model.tags, tags) if tags else True
            memory.of(alarm.kind).onset[:] = alarm.onsets_of(model.tags)
            memory.onsets[alarm.kind.value] = alarm.onset
        return memory

    def of(self, kind: AlarmKind) -> Latches:
        return self.latches[kind.value]


def update_alarms(model: Model, memory: AlarmMemory, sample: Sample, posterior: Posterior, warm: bool) -> None:
    """Until the detector is `warm`, it has no evidence that an attack has ended."""
    named, mismatch, fault, lost, blind = memory.latches.values()
    delay, hold, status = raise_delay(model), clear_delay(model), sample.status
    read = status == Status.OK
    seen = np.full(len(read), some(read[: len(model.sensors)]))
    # A copy or a broken rule has taken some samples to show already. A mismatch waits, so that a sensor can be named,
    # unless each sample is a long wait in itself.
    waits = model.period_s < LONG_WAIT_S
    lying, honest = posterior.lying > SURE, (posterior.suspect < DOUBTED) & warm
    named.update(posterior.onset, lying, honest, read & seen, np.where(posterior.copied, delay // 2, delay), hold)
    troubled = posterior.unexplained(named.active | (lying & waits))
    holds = (troubled > SURE) & (posterior.broken | (not posterior.novel))
    known = holds | (seen & (not some(mismatch.active & ~read)))
    delays = np.where(posterior.broken | (not waits), delay // 2, 2 * delay - 1)
    mismatch.update(posterior.onset, holds, (troubled < DOUBTED) & warm, known, delays, hold)
    if not (
        some(status)
        or some(fault.evidence + lost.evidence + blind.evidence + fault.active + lost.active + blind.active)
    ):
        return
    faulty = status == Status.FAULT
    for latches, bad, normal in (
        (fault, faulty, read),
        (lost, status == Status.LOST, read | faulty | (status == Status.UNCERTAIN)),
        (blind, ~seen, seen),
    ):
        latches.update(sample.time, bad, normal, bad | normal, delay, hold)


def active_alarms(model: Model, memory: AlarmMemory) -> tuple[Alarm, ...]:
    alarms = []
    for name, latches in memory.latches.items():
        (which,) = latches.active.nonzero()
        if not len(which):
            memory.onsets.pop(name, None)
            continue
        kind, tags = AlarmKind(name), tuple(map(model.tags.__getitem__, which.tolist()))
        onset = memory.onsets.setdefault(name, float(latches.onset[which].min()))
        if kind is AlarmKind.PROCESS_MISMATCH:
            alarms.append(Alarm(kind, onset, near=tags))
        elif kind is AlarmKind.BLIND:
            alarms.append(Alarm(kind, onset))
        else:
            alarms.append(Alarm(kind, onset, tags, onsets=tuple(latches.onset[which].tolist())))
    return tuple(alarms)
