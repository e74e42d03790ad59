"""The one detector that the daemon, replay, training and every evaluation run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from stillwell.core.alarms import NAMING, AlarmMemory, Alarms
from stillwell.core.checks import CheckMemory, Checks
from stillwell.core.lies import LIES, Diagnoser, LieMemory, diagnose
from stillwell.core.model import Floats, Mask, Model, some
from stillwell.core.tracker import Finding, Localizer, Review, Track, Tracker
from stillwell.core.tuning import Tuning
from stillwell.core.values import Alarm, AlarmKind, Codes, Lie, Quality, Sample, Status, Verdict, suspects_in
from stillwell.core.veto import overrule

Predictor = Callable[[Floats], Floats]  # its state, then every tag, give its next state


@dataclass(slots=True)
class Assessment:
    """What the last review concluded. It stands until the next."""

    quality: Quality
    alarms: tuple[Alarm, ...]
    named: bool
    sd: Floats
    qualities: Codes
    safe: Floats
    statistics: Floats
    unknown: Mask  # states


@dataclass(slots=True)
class Memory:
    """All that the detector remembers. A detector given a copy goes on exactly as the original would."""

    track: Track
    checks: CheckMemory
    alarms: AlarmMemory
    lies: LieMemory
    assessment: Assessment | None = None


class Detector:
    def __init__(
        self,
        model: Model,
        tuning: Tuning,
        localizer: Localizer,
        diagnoser: Diagnoser | None = None,
        predictor: Predictor | None = None,
    ) -> None:
        self.model, self.tuning = model, tuning
        self._tracker = Tracker(model, tuning, localizer)
        if not model.C.any(axis=0).all():  # a state that no sensor measures
            checked = self._tracker.kalman.nominal.weights.checked
            self._tracker.localizer = lambda seen: overrule(localizer(seen), seen, checked)
        self._diagnoser, self._predictor = diagnoser, predictor
        self._checks = Checks(self._tracker.kalman, tuning)
        self._alarms = Alarms(model, tuning)
        self.restart()

    def restart(self, standing: Sequence[Alarm] = ()) -> None:
        """Forget every sample. The `standing` alarms stay active, and the sensors they name distrusted."""
        track, checks = self._tracker.start(), CheckMemory.start(len(self.model.sensors))
        self.memory = Memory(track, checks, AlarmMemory.start(self.model, standing), LieMemory.start(self.model))
        for tag, lie in (pair for alarm in standing for pair in zip(alarm.tags, alarm.lies, strict=False)):
            if tag in self.model.sensors:
                sensor = self.model.sensors.index(tag)
                self.memory.lies.kinds[sensor], self.memory.lies.onsets[sensor] = LIES.index(lie), -np.inf
        named = self.memory.alarms.of(AlarmKind.SENSOR_INCONSISTENT).active
        self._tracker.distrust(track, named[: len(self.model.sensors)])

    def release(self, tags: Collection[str]) -> None:
        """Take tags that are no longer read out of the alarms, which could otherwise never clear."""
        which = np.isin(self.model.tags, list(tags))
        self.memory.alarms.witnesses[which] = False
        for kind in NAMING:
            latches = self.memory.alarms.of(kind)
            latches.active[which] = latches.evidence[which] = 0
        self.memory.track.calm = b""

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        alarms = self._alarms.active(self.memory.alarms)
        if not suspects_in(alarms):
            return alarms
        named = self.memory.alarms.of(AlarmKind.SENSOR_INCONSISTENT).active
        lies = [LIES[code] for code in self.memory.lies.kinds[named[: len(self.model.sensors)]].tolist()]
        lies += [Lie.UNKNOWN] * (len(alarms[0].tags) - len(lies))  # statuses
        return Alarm(alarms[0].kind, alarms[0].onset, alarms[0].tags, tuple(lies)), *alarms[1:]

    def step(self, sample: Sample) -> Verdict:
        """Judge the sample that follows the last one by one period."""
        memory, track = self.memory, self.memory.track
        if self.model.ranges:
            low, high = self.model.limits
            status = np.where((sample.values < low) | (sample.values > high), Status.FAULT, sample.status)
            sample = Sample.of(sample.time, sample.values, sample.variance, status.astype(np.int8))
        finding = self._tracker.step(track, sample)
        named = bool(memory.assessment and memory.assessment.named)
        self._checks.absorb(memory.checks, finding, track.traces.age, named)
        memory.lies.add(sample.values[: len(finding.expected)], finding.expected)
        if self._predictor and not some(sample.status[len(finding.expected) :]):
            memory.checks.predictor = self._predictor(
                np.concatenate([memory.checks.predictor, finding.expected, track.inputs.value])
            )
        if finding.review:
            memory.assessment = self._assess(sample, finding, finding.review, named)
        last = memory.assessment
        assert last  # the first sample is always reviewed

        estimate, unprotected, expected = track.window.belief.x, track.unpruned.x, finding.expected
        if some(last.unknown):
            estimate, unprotected = np.where(last.unknown, np.nan, (estimate, unprotected))
            expected = np.where(self.model.C[:, last.unknown].any(axis=1), np.nan, expected)
        return Verdict(
            sample=sample,
            quality=last.quality,
            alarms=last.alarms,
            estimate=estimate,
            sd=last.sd,
            qualities=last.qualities,
            unprotected=unprotected,
            expected=expected,
            safe=last.safe,
            kept=finding.kept,
            inputs=track.inputs.value,
            statistics=last.statistics,
            fit=memory.checks.fit,
        )

    def _assess(self, sample: Sample, finding: Finding, review: Review, named: bool) -> Assessment:
        memory = self.memory
        statistics = self._checks.consistency(memory.checks, memory.track, finding.final.gain, named)
        self._alarms.update(memory.alarms, sample, finding, review, statistics, memory.track.traces.age)
        latches, m = memory.alarms.of(AlarmKind.SENSOR_INCONSISTENT), len(self.model.sensors)
        if self._diagnoser and (named or some(latches.active)):
            ages = np.maximum(sample.time - latches.onset[:m], 0) / self.model.period_s
            diagnose(memory.lies, self._diagnoser, latches.active[:m], ages, self._tracker.kalman.nominal.unit)
        sd, qualities = self._checks.grade(memory.checks, memory.track, finding, review, memory.alarms.mismatching)
        quality = Quality(qualities[self.model.critical_states].max())
        safe = np.where(finding.evidence.present, review.safe, np.nan)
        return Assessment(quality, self.alarms, some(latches.active), sd, qualities, safe, statistics, np.isnan(sd))
