"""Debounced alarms: one incident is one alarm, and losing data never clears one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stillwell.core.checks import COMMANDS, DEPARTURE, OFFSETS, STATISTICS
from stillwell.core.delays import clear_delay, raise_delay
from stillwell.core.model import HORIZON, Floats, Mask, Model, some
from stillwell.core.tracker import Finding, Review
from stillwell.core.tuning import Tuning
from stillwell.core.values import Alarm, AlarmKind, Sample, Status

NAMING = (AlarmKind.SENSOR_INCONSISTENT, AlarmKind.INSTRUMENT_FAULT, AlarmKind.LINK_LOST)  # these name tags
EVIDENCE_CAP = 4.0  # log-odds that one sample can add, so that a lone spike names nobody
EVIDENCE_TOLL = 1.0  # log-odds taken off each sample, so that faint suspicion does not add up
GROUP_TOLL = -1.0  # the same when someone lies but nobody stands out, so that a group of up to three is named
LINGER = 12  # times the usual off-delay, while the sensors as a whole still disagree


def mismatch_delays(model: Model) -> Floats:
    """For each statistic. The pooled ones are means already, which no lone sample can raise."""
    delays = np.full(len(STATISTICS), float(model.samples(60, 1, 25)))
    delays[[DEPARTURE, COMMANDS]], delays[OFFSETS] = raise_delay(model), model.samples(60, 1, HORIZON)
    return delays


def add_evidence(evidence: Floats, log_odds_safe: Floats, samples: float = 1, toll: float = EVIDENCE_TOLL) -> Floats:
    """A cumulative sum of the log-odds that each sensor lies."""
    step = np.maximum(np.minimum(-toll - log_odds_safe, EVIDENCE_CAP), -2 * EVIDENCE_CAP)
    return np.asarray(np.maximum(evidence + samples * step, 0))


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

    @property
    def idle(self) -> bool:
        return not (some(self.evidence) or some(self.active))

    def update(
        self, time: float, evidence: Floats, on: Floats | float, quiet: NDArray[np.floating], known: Mask, hold: int
    ) -> None:
        """`quiet` is the samples just gone in which it looked normal. Where it is not `known`, nothing moves."""
        if self.idle and not some(evidence):
            return
        self.onset = np.where((self.evidence == 0) & ~self.active, time, self.onset)
        self.evidence = np.where(known, np.minimum(evidence, on), self.evidence)
        self.quiet = np.where(known, (self.quiet + quiet) * (quiet > 0), self.quiet)
        raised = self.evidence >= on
        self.quiet[raised] = 0
        self.active = (self.active | raised) & (self.quiet < hold)


@dataclass(slots=True)
class AlarmMemory:
    latches: dict[str, Latches]  # by kind
    onsets: dict[str, float]  # of the active alarms, which outlive the tags that first raised them
    witnesses: Mask  # the tags that were being read when the mismatch was raised

    @classmethod
    def start(cls, model: Model, standing: Sequence[Alarm]) -> "AlarmMemory":
        counts = dict.fromkeys(NAMING, len(model.tags)) | {AlarmKind.PROCESS_MISMATCH: len(STATISTICS)}
        memory = cls(
            {kind.value: Latches.start(counts.get(kind, 1)) for kind in AlarmKind}, {}, np.zeros(len(model.tags), bool)
        )
        for alarm in standing:
            memory.of(alarm.kind).active[:] = np.isin(model.tags, alarm.tags) if alarm.kind in NAMING else True
            memory.onsets[alarm.kind.value] = alarm.onset
        return memory

    def of(self, kind: AlarmKind) -> Latches:
        return self.latches[kind.value]

    @property
    def mismatching(self) -> bool:
        """Whether the consistency check objects, with or without an alarm so far."""
        return not self.of(AlarmKind.PROCESS_MISMATCH).idle


class Alarms:
    def __init__(self, model: Model, tuning: Tuning) -> None:
        self._model, self._tuning = model, tuning
        self._delay, self._hold = raise_delay(model), clear_delay(model)
        self._mismatch_delays = mismatch_delays(model)
        self._mismatch_delays[-1] = model.samples(240, 1, 100)  # leaves time to name a sensor instead
        self._true_statuses = np.full(len(model.inputs), EVIDENCE_CAP + EVIDENCE_TOLL)

    def update(
        self, memory: AlarmMemory, sample: Sample, finding: Finding, review: Review, statistics: Floats, age: int
    ) -> None:
        time, samples, status = sample.time, float(review.samples), sample.status
        seen = np.array([some(finding.evidence.present)])
        tuning = self._tuning
        over, uneasy = statistics > tuning.mismatch_on, statistics > tuning.mismatch_off
        all_over, all_uneasy = over[-1], statistics[-1] > (tuning.mismatch_on[-1] + tuning.mismatch_off[-1]) / 2

        log_odds = np.concatenate([review.log_odds, self._true_statuses])
        if finding.forged is not None:
            log_odds[len(review.log_odds) + finding.forged] *= -1
        named, mismatch, fault, lost, blind = memory.latches.values()
        worst = log_odds.min(where=status == 0, initial=np.inf)
        toll = GROUP_TOLL if all_over and worst > -2 * EVIDENCE_TOLL else EVIDENCE_TOLL
        # An attack that lies low for a while is still one incident, unless another sensor explains the unease.
        hold = self._hold * (LINGER if all_uneasy and worst > 0 else 1)
        evidence, quiet = (add_evidence(named.evidence, log_odds, samples, toll), samples * (log_odds > max(-toll, 0)))
        explained = some(named.active)
        if over[OFFSETS] and worst < 0 and not explained:  # both sides object, and naming a sensor says more
            evidence[log_odds == worst] = tuning.naming_evidence
        named.update(time, evidence, tuning.naming_evidence, quiet, (status == 0) & seen, hold)

        # Setting a sensor aside must not silence the physical side. Only naming one explains the disagreement.
        if some(named.active):
            over[-1] = uneasy[-1] = over[OFFSETS] = mismatch.active[OFFSETS] = False
        elif explained and all_uneasy:  # the incident goes on, though its sensors are no longer the suspects
            over[-1], mismatch.evidence[-1], mismatch.onset[-1] = True, self._mismatch_delays[-1], time
        if some(over) or not mismatch.idle:
            warm = seen & (age >= HORIZON)  # a fresh start has no evidence either way
            evidence, quiet = (mismatch.evidence + samples) * over, samples * ~uneasy
            hold = self._hold * (LINGER if (all_uneasy or worst < 0) and not some(named.active) else 1)
            if not some(mismatch.active):
                memory.witnesses = status == 0
            known = warm & (over | (not some(memory.witnesses & (status != 0))))
            mismatch.update(time, evidence, self._mismatch_delays, quiet, known, hold)

        if some(status) or not (fault.idle and lost.idle and blind.idle):
            read = status == Status.OK
            for latches, bad, normal in (
                (fault, status == Status.FAULT, read),
                (lost, status == Status.LOST, read | (status == Status.FAULT)),
                (blind, ~seen, seen),
            ):
                latches.update(
                    time, (latches.evidence + samples) * bad, self._delay, samples * normal, bad | normal, self._hold
                )

    def active(self, memory: AlarmMemory) -> tuple[Alarm, ...]:
        alarms = []
        for name, latches in memory.latches.items():
            (which,) = latches.active.nonzero()
            if len(which):
                if name not in memory.onsets:
                    memory.onsets[name] = float(latches.onset[which].min())
                named = tuple(map(self._model.tags.__getitem__, which.tolist())) if name in NAMING else ()
                alarms.append(Alarm(AlarmKind(name), memory.onsets[name], named))
            else:
                memory.onsets.pop(name, None)
        return tuple(alarms)
