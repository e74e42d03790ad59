"""Gathers a run's verdicts into stretches in which any alarm is active."""

from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from stillwell.core.detector import Detector
from stillwell.core.model import Floats
from stillwell.core.values import Alarm, AlarmKind, Verdict
from stillwell.reports.evidence import alarm_event, expectations
from stillwell.storage.archive import Trace
from stillwell.wire.messages import Message, changes

MARGIN, REMEMBERED = 48, 600  # samples shown before and after; kept for an onset that is found late
MOST_POINTS, MOST_DRAWN = 600, 40  # in one stretch's trace, and stretches that keep one


@dataclass
class Stretch:
    start: float
    onset: float
    end: float | None = None
    kinds: dict[AlarmKind, None] = field(default_factory=dict)
    tags: Counter[str] = field(default_factory=Counter)  # samples for which each was named
    near: dict[str, None] = field(default_factory=dict)
    alarms: list[list[Message]] = field(default_factory=list)  # the events of each, as a journal would have them
    _rows: list[tuple[float, Floats]] = field(default_factory=list)
    _stride: int = 1
    _seen: int = 0

    def record(self, detector: Detector, verdict: Verdict) -> None:
        """A long one keeps every second row, then every fourth, and so on."""
        if self._seen % self._stride == 0:
            rows = [verdict.sample.values, *expectations(detector.model, verdict)]
            self._rows.append((verdict.sample.time, np.array(rows)))
        self._seen += 1
        if len(self._rows) > MOST_POINTS:
            self._rows, self._stride = self._rows[::2], 2 * self._stride

    def trace(self, tags: tuple[str, ...]) -> Trace:
        times, rows = map(np.array, zip(*self._rows, strict=True))
        measured, expected, margin = rows.transpose(1, 0, 2)
        return Trace(tags, times, measured, expected, margin)


class Stretches:
    def __init__(self, detector: Detector, traced: bool) -> None:
        """Unless they are `traced`, they keep no readings or events. Watch each verdict right after its step."""
        self.detector, self._traced = detector, traced
        self.found: list[Stretch] = []
        self.qualities: Counter[str] = Counter()
        self._recent: deque[Verdict] = deque(maxlen=REMEMBERED * traced)
        self._quiet, self._announced = MARGIN, tuple[Alarm, ...]()

    @property
    def _drawing(self) -> bool:
        return self._traced and len(self.found) <= MOST_DRAWN

    def watch(self, verdict: Verdict) -> Verdict:
        self.qualities[verdict.quality.word] += 1
        if verdict.alarms:
            if self._quiet:
                self.found.append(Stretch(verdict.sample.time, min(alarm.onset for alarm in verdict.alarms)))
                since = self.found[-1].onset - MARGIN * self.detector.model.period_s
                for earlier in (each for each in self._recent if self._drawing and each.sample.time >= since):
                    self.found[-1].record(self.detector, earlier)
            for alarm in verdict.alarms:
                self.found[-1].kinds[alarm.kind] = None
                self.found[-1].tags.update(alarm.tags)
                self.found[-1].near |= dict.fromkeys(alarm.near)
        elif not self._quiet:
            self.found[-1].end = verdict.sample.time
        self._quiet = 0 if verdict.alarms else self._quiet + 1
        if self._quiet < MARGIN and self._drawing:
            self.found[-1].record(self.detector, verdict)
            self._announce(verdict)
        self._recent.append(verdict)
        return verdict

    def _announce(self, verdict: Verdict) -> None:
        alarms = self.found[-1].alarms
        for change, alarm in changes(self._announced, verdict.alarms):
            measured = dict(zip(self.detector.model.tags, verdict.sample.values.tolist(), strict=True))
            alarms += [[]] * (change == "raised")
            its = next(each for each in reversed(alarms) if not each or each[0]["alarm"] == alarm.kind)
            its.append(alarm_event(change, alarm, self.detector, verdict, measured))
        self._announced = verdict.alarms

    @property
    def summary(self) -> str:
        return f"{len(self.found) or 'no'} incident{'s' * (len(self.found) != 1)}"
