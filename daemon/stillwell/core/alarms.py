"""Debounced alarms: one incident is one alarm, and losing data never clears one."""

from dataclasses import dataclass

import numpy as np

from stillwell.core.model import Floats, Mask, Model, some
from stillwell.core.tracker import Finding
from stillwell.core.tuning import Tuning
from stillwell.core.values import Alarm, AlarmKind, Sample, Status

EVIDENCE_CAP = 4.0  # log-odds that one sample can add, so that a lone spike names nobody
EVIDENCE_TOLL = 1.0  # log-odds taken off each sample, so that faint suspicion does not add up


def raise_delay(model: Model) -> int:
    """The fewest samples before an alarm: a minute's worth, but slow plants cannot wait for many."""
    return model.samples(60, 2, 25)


def clear_delay(model: Model) -> int:
    """Quiet samples before an alarm clears."""
    return model.samples(600, 1, 100)


def add_evidence(evidence: Floats, log_odds_safe: Floats) -> Floats:
    """One step of a cumulative sum of the log-odds that each sensor lies."""
    return np.maximum(evidence + (-log_odds_safe - EVIDENCE_TOLL).clip(-2 * EVIDENCE_CAP, EVIDENCE_CAP), 0)


@dataclass(slots=True)
class Latches:
    """A set of conditions, each with an on-delay and an off-delay."""

    active: Mask
    evidence: Floats
    quiet: Floats  # samples for which an active one has looked normal
    onset: Floats

    @classmethod
    def start(cls, count: int) -> "Latches":
        return cls(np.zeros(count, bool), np.zeros(count), np.zeros(count), np.zeros(count))

    def update(self, time: float, evidence: Floats, on: float, normal: Mask, known: Mask, hold: int) -> None:
        """Where the condition is not `known` on this sample, nothing moves."""
        if not (some(evidence) or some(self.evidence) or some(self.active)):
            return
        self.onset = np.where((self.evidence == 0) & ~self.active, time, self.onset)
        self.evidence = np.where(known, np.minimum(evidence, on), self.evidence)
        self.quiet = np.where(known, (self.quiet + 1) * normal, self.quiet)
        self.active = (self.active | (self.evidence >= on)) & (self.quiet < hold)


@dataclass(slots=True)
class AlarmMemory:
    inconsistent: Latches
    mismatch: Latches
    fault: Latches
    lost: Latches
    blind: Latches
    onsets: dict[str, float]  # of the active alarms, which outlive the tags that first raised them

    @classmethod
    def start(cls, model: Model) -> "AlarmMemory":
        counts = len(model.tags), 1, len(model.tags), len(model.tags), 1
        inconsistent, mismatch, fault, lost, blind = map(Latches.start, counts)
        return cls(inconsistent, mismatch, fault, lost, blind, {})

    @property
    def mismatching(self) -> bool:
        """Whether the consistency check objects, with or without an alarm so far."""
        return bool(self.mismatch.evidence[0] or self.mismatch.active[0])


class Alarms:
    def __init__(self, model: Model, tuning: Tuning) -> None:
        self._model, self._tuning = model, tuning
        self._delay, self._hold = raise_delay(model), clear_delay(model)
        self._true_statuses = np.full(len(model.inputs), EVIDENCE_CAP + EVIDENCE_TOLL)

    def update(
        self, memory: AlarmMemory, sample: Sample, finding: Finding, statistics: Floats
    ) -> tuple[Alarm, ...]:
        tuning, time, hold = self._tuning, sample.time, self._hold
        seen = finding.evidence.present.any(keepdims=True)
        log_odds_safe = np.concatenate([finding.log_odds, self._true_statuses])
        if finding.forged is not None:
            log_odds_safe[len(finding.log_odds) + finding.forged] *= -1

        named = memory.inconsistent
        evidence = add_evidence(named.evidence, log_odds_safe)
        named.update(
            time, evidence, tuning.naming_evidence, log_odds_safe > 0, (sample.status == 0) & seen, hold
        )

        over = (statistics > tuning.mismatch_on).any(keepdims=True)
        normal = (statistics < tuning.mismatch_off).all(keepdims=True)
        memory.mismatch.update(time, (memory.mismatch.evidence + 1) * over, self._delay, normal, seen, hold)

        status = sample.status
        if some(status) or any(some(x.evidence) or some(x.active) for x in (memory.fault, memory.lost)):
            read = status == Status.OK
            self._count(memory.fault, time, status == Status.FAULT, read)
            self._count(memory.lost, time, status == Status.LOST, read | (status == Status.FAULT))
        self._count(memory.blind, time, ~seen, seen)
        return self._active(memory)

    def _count(self, latches: Latches, time: float, bad: Mask, normal: Mask) -> None:
        latches.update(time, (latches.evidence + 1) * bad, self._delay, normal, bad | normal, self._hold)

    def _active(self, memory: AlarmMemory) -> tuple[Alarm, ...]:
        alarms = []
        for kind, latches, names in (
            (AlarmKind.SENSOR_INCONSISTENT, memory.inconsistent, self._model.tags),
            (AlarmKind.PROCESS_MISMATCH, memory.mismatch, ()),
            (AlarmKind.INSTRUMENT_FAULT, memory.fault, self._model.tags),
            (AlarmKind.LINK_LOST, memory.lost, self._model.tags),
            (AlarmKind.BLIND, memory.blind, ()),
        ):
            (which,) = latches.active.nonzero()
            if len(which):
                onset = memory.onsets.setdefault(kind.value, float(latches.onset[which].min()))
                alarms.append(Alarm(kind, onset, tuple(names[i] for i in which) if names else ()))
            else:
                memory.onsets.pop(kind.value, None)
        return tuple(alarms)
