"""Gathers a run's verdicts into incidents: stretches in which any alarm is active."""

from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from stillwell.core.model import Floats, Model
from stillwell.core.values import AlarmKind, Lie, Verdict

MARGIN = 48  # samples shown before and after
MOST_POINTS, MOST_DRAWN = 1000, 40  # in one incident's trace, and incidents that keep one


@dataclass
class Incident:
    start: float
    onset: float
    end: float | None = None
    kinds: dict[AlarmKind, None] = field(default_factory=dict)
    tags: Counter[str] = field(default_factory=Counter)  # samples for which each was named
    near: dict[str, None] = field(default_factory=dict)
    lies: dict[str, Lie] = field(default_factory=dict)
    trace: list[Floats] = field(default_factory=list)  # rows of the time, what was measured, what was expected
    stride: int = 1
    seen: int = 0

    def record(self, verdict: Verdict) -> None:
        """A long incident keeps every second row, then every fourth, and so on."""
        if self.seen % self.stride == 0:
            sample = verdict.sample
            self.trace.append(np.concatenate([[sample.time], sample.values, verdict.expected, verdict.inputs]))
        self.seen += 1
        if len(self.trace) > MOST_POINTS:
            self.trace, self.stride = self.trace[::2], 2 * self.stride


class Incidents:
    def __init__(self, model: Model, traced: bool) -> None:
        """Unless they are `traced`, incidents keep no readings."""
        self.model, self._traced = model, traced
        self.found: list[Incident] = []
        self.qualities: Counter[str] = Counter()
        self._recent: deque[Verdict] = deque(maxlen=MARGIN)
        self._quiet = MARGIN

    @property
    def _drawing(self) -> bool:
        return self._traced and len(self.found) <= MOST_DRAWN

    def watch(self, verdict: Verdict) -> Verdict:
        self.qualities[verdict.quality.word] += 1
        if verdict.alarms:
            if self._quiet:
                self.found.append(Incident(verdict.sample.time, min(alarm.onset for alarm in verdict.alarms)))
                for earlier in self._recent if self._drawing else ():
                    self.found[-1].record(earlier)
            for alarm in verdict.alarms:
                self.found[-1].kinds[alarm.kind] = None
                self.found[-1].tags.update(alarm.tags)
                self.found[-1].near |= dict.fromkeys(alarm.near)
                self.found[-1].lies.update(zip(alarm.tags, alarm.lies, strict=False))
        elif not self._quiet:
            self.found[-1].end = verdict.sample.time
        self._quiet = 0 if verdict.alarms else self._quiet + 1
        if self._quiet < MARGIN and self._drawing:
            self.found[-1].record(verdict)
        self._recent.append(verdict)
        return verdict

    @property
    def summary(self) -> str:
        return f"{len(self.found) or 'no'} incident{'s' * (len(self.found) != 1)}"
