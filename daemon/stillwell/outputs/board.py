"""What the outputs may show: the latest verdict, and whether it is still current."""

import math
import time
from collections import Counter, deque
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from stillwell.config.site import Site
from stillwell.core.advice import Advice, Advisor
from stillwell.core.model import Floats, Model
from stillwell.core.values import Alarm, Verdict, suspects_in
from stillwell.outputs.archive import Archive
from stillwell.outputs.journal import Journal
from stillwell.storage.bundle import Bundle
from stillwell.storage.logbook import Maintenance
from stillwell.storage.plan import Drawing
from stillwell.storage.register_map import RegisterMap

STUCK_S = 2.0  # past a sample's deadline, after which the last verdict is no longer live
BLINK_S = 10.0  # a period below which one missed sample is not worth showing
TREND_POINTS, TREND_STEP_S = 240, 0.1


class Sampling(Protocol):
    """Where the samples come from."""

    def overdue_s(self) -> float: ...

    def dropped(self) -> Counter[str]: ...

    def skews(self) -> Mapping[str, float]: ...

    def faults(self) -> Mapping[str, str]: ...

    def expiries(self) -> Mapping[str, float]: ...


class Point(NamedTuple):
    """What the trends draw of a verdict."""

    time: float
    measured: Floats
    expected: Floats
    margin: Floats


@dataclass
class Board:
    site: Site
    bundle: Bundle
    source: Sampling
    journal: Journal
    archive: Archive
    addresses: RegisterMap
    alarms: tuple[Alarm, ...] = ()  # known before the first sample, and after the last
    advisor: Advisor | None = None
    plan: Drawing | None = None
    reload_failed: bool = False
    samples: int = 0
    incomplete: int = 0
    step_seconds: float = 0
    dropped: Counter[str] = field(default_factory=Counter)  # besides what the source has
    refused: int = 0  # messages that the broker would not take
    readings: dict[str, float] = field(default_factory=dict)  # the latest of every tag
    shown: dict[str, float] = field(default_factory=dict)  # and of the HMI's copies
    latest: Verdict | None = None
    trend: deque[Point] = field(default_factory=lambda: deque(maxlen=TREND_POINTS))
    moment: deque[Verdict] = field(default_factory=deque)  # the last few, among which the page passes over a gap
    read_at: float | None = None  # the last sample that had a reading
    _beats: int = 0
    _advice: Advice = Advice.FALLBACK

    @property
    def model(self) -> Model:
        return self.bundle.model

    def post(self, verdict: Verdict, seconds: float) -> None:
        self.latest, self.alarms = verdict, verdict.alarms
        self._advice = self.advisor.step(verdict) if self.advisor else Advice.FALLBACK
        if self.samples % self.model.samples(TREND_STEP_S, 1, 1000) == 0:
            self.trend.append(Point(verdict.sample.time, verdict.sample.values, verdict.expected, verdict.margin))
        self.moment.append(verdict)
        while len(self.moment) > (self.model.period_s < BLINK_S) * self.model.samples(BLINK_S / 10, 2, 50) + 1:
            self.moment.popleft()
        self.read_at = verdict.sample.time if verdict.sample.status.min() == 0 else self.read_at
        self.samples += 1
        self.incomplete += bool(verdict.sample.status.any())
        self.step_seconds += seconds

    def advise_by(self, advisor: Advisor | None) -> None:
        """A new policy keeps the dwell, and speaks at once: the next sample may be an hour away."""
        if advisor and self.advisor:
            advisor.left = self.advisor.left
        self.advisor = advisor
        if advisor and self.latest:
            self._advice = copy(advisor).step(self.latest)

    @property
    def healthy(self) -> bool:
        """Health means that samples are being completed."""
        return self.source.overdue_s() < STUCK_S

    @property
    def live(self) -> Verdict | None:
        return self.latest if self.healthy else None

    @property
    def suspects(self) -> tuple[str, ...]:
        return suspects_in(self.alarms)

    @property
    def unread(self) -> list[str]:
        """The tags for which it is not known what the HMI shows."""
        return [tag for tag, value in self.shown.items() if math.isnan(value) and tag not in self.site.out_of_service]

    @property
    def maintenance(self) -> dict[str, Maintenance]:
        return self.journal.maintenance(time.time())

    @property
    def advice(self) -> Advice | None:
        """With no live verdict, nothing is being checked."""
        return (self._advice if self.live else Advice.FALLBACK) if self.advisor else None

    def heartbeat(self) -> int:
        """It follows the clock, since samples may be an hour apart."""
        if self.healthy:
            self._beats = int(10 * time.monotonic())
        return self._beats
