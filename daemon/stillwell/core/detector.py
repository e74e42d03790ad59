"""The one detector that the daemon, replay, training and every evaluation run."""

from dataclasses import dataclass

import numpy as np

from stillwell.core.alarms import AlarmMemory, Alarms
from stillwell.core.checks import CheckMemory, Checks
from stillwell.core.model import Model, some
from stillwell.core.tracker import Localizer, Track, Tracker
from stillwell.core.tuning import Tuning
from stillwell.core.values import Quality, Sample, Status, Verdict


@dataclass(slots=True)
class Memory:
    """All that the detector remembers. A detector given a copy goes on exactly as the original would."""

    track: Track
    checks: CheckMemory
    alarms: AlarmMemory


class Detector:
    def __init__(self, model: Model, tuning: Tuning, localizer: Localizer) -> None:
        self.model, self.tuning = model, tuning
        self._tracker = Tracker(model, tuning, localizer)
        self._checks = Checks(self._tracker.kalman, tuning)
        self._alarms = Alarms(model, tuning)
        self.restart()

    def restart(self) -> None:
        """Forget every sample."""
        checks = CheckMemory.start(len(self.model.sensors))
        self.memory = Memory(self._tracker.start(), checks, AlarmMemory.start(self.model))

    def step(self, sample: Sample) -> Verdict:
        """Judge the sample that follows the last one by one period."""
        memory, track = self.memory, self.memory.track
        if self.model.ranges:
            low, high = self.model.limits
            status = np.where((sample.values < low) | (sample.values > high), Status.FAULT, sample.status)
            sample = Sample.of(sample.time, sample.values, sample.variance, status.astype(np.int8))
        finding = self._tracker.step(track, sample)
        statistics = self._checks.consistency(memory.checks, track, finding)
        alarms = self._alarms.update(memory.alarms, sample, finding, statistics)
        sd, qualities = self._checks.grade(memory.checks, track, finding, memory.alarms.mismatching)

        estimate, unprotected, expected = track.window.belief.x, track.unpruned.x, finding.expected
        unknown = np.isnan(sd)
        if some(unknown):
            estimate, unprotected = np.where(unknown, np.nan, (estimate, unprotected))
            expected = np.where(self.model.C[:, unknown].any(axis=1), np.nan, expected)
        return Verdict(
            sample=sample,
            quality=Quality(qualities[self.model.critical_states].max()),
            alarms=alarms,
            estimate=estimate,
            sd=sd,
            qualities=qualities,
            unprotected=unprotected,
            expected=expected,
            safe=np.where(finding.evidence.present, finding.safe, np.nan),
            kept=finding.kept,
            inputs=track.inputs.value,
            statistics=statistics,
            fit=memory.checks.fit,
        )
