"""The daemon's time, counted in model periods, and how other clocks and counters map onto it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

ON_TIME = 0.05  # periods; a reading this near a sample's time is that sample's
STEADY_READINGS, STEADY_S = 3, 1.0  # for which a source must hold a new skew before it is believed


class Timeline:
    """Position k is the sample at k periods since 1970, so hourly samples fall on the hour.

    It follows the monotonic clock after start-up, so setting the system's clock moves no deadline.
    """

    def __init__(
        self, period_s: float, monotonic: Callable[[], float] = time.monotonic, wall: Callable[[], float] = time.time
    ) -> None:
        self.period_s, self._monotonic, self._wall = period_s, monotonic, wall
        self._origin = wall() - monotonic()

    def now(self) -> float:
        return (self._monotonic() + self._origin) / self.period_s

    def seconds_until(self, position: float) -> float:
        return max(position - self.now(), 0) * self.period_s

    def _step_s(self) -> int:
        """By how much the system's clock has been set since start-up."""
        step = self._wall() - self._monotonic() - self._origin
        return round(step) if abs(step) > 1 else 0

    def time_of(self, position: float) -> float:
        """By the system's clock as it is now."""
        return position * self.period_s + self._step_s()

    def position_of(self, time: float) -> float:
        return (time - self._step_s()) / self.period_s


class Stamps:
    """Places one source's messages by their timestamps, and if its clock is off, by the intervals between those.

    By their arrivals, two messages would often fall in one sample and none in the next, which looks like a jolt.
    """

    def __init__(self, timeline: Timeline, latest: float) -> None:
        """`latest` is the periods by which a message may be held up."""
        self._timeline, self._latest, self._offset = timeline, latest, 0.0

    def place(self, time: float, arrival: float) -> float:
        stamp = self._timeline.position_of(time)
        fitting = (each for each in (0.0, self._offset) if -self._latest <= stamp + each - arrival <= ON_TIME)
        self._offset = next(fitting, arrival - stamp)
        return stamp + self._offset


@dataclass
class _Offset:
    """What to add to a source's numbers. It is learned from one reading, which may have been held up."""

    periods: int
    exact: bool = False
    used: float = -math.inf
    early: tuple[int, float, int] | None = None  # readings in a row from the future: how far, since when, how many

    def use(self, now: float, ahead: int, patience: float) -> None:
        """No reading comes before its time. If all do, the offset is too large by the least of their leads."""
        self.used = now
        least, since, count = self.early or (ahead, now, 0)
        self.early = None if self.exact or ahead <= 0 else (min(least, ahead), since, count + 1)
        if self.early and count + 1 >= STEADY_READINGS and now - since >= patience:
            self.periods, self.early = self.periods - min(least, ahead), None


@dataclass
class _Source:
    offset: _Offset | None = None
    stray: tuple[float, float, int] | None = None  # a new skew: its size, since when, and its readings
    last: float | None = None


class Alignment:
    """Maps sources' own sample numbers, from scan counters or timestamps, onto the timeline.

    Sources share one offset while they can, which keeps their samples together: readings a few samples apart
    look like a lie. A number that falls outside the window is refused, so one wild timestamp costs one reading.
    A source that stays outside it by a steady amount has had its clock set or its counter restarted, or has
    fallen behind, and gets a new offset.
    """

    def __init__(self, period_s: float, wait: float, stamped: bool) -> None:
        """`wait` is the periods for which a sample stays open. A timestamp may also lie between two samples."""
        self._period_s, self._ahead, self._behind = period_s, wait + 1, wait + stamped
        self._true = _Offset(0, exact=True) if stamped else None
        self._shared = self._true
        self._sources: dict[str, _Source] = {}

    def place(self, name: str, number: float, now: float, modulus: int | None = None) -> float | None:
        def lead(periods: int) -> float:
            ahead = number + periods - now
            return ahead if modulus is None else (ahead + modulus / 2) % modulus - modulus / 2

        source, steady = self._sources.setdefault(name, _Source()), STEADY_S / self._period_s
        stopped, source.last = number == source.last, number
        self._shared = self._shared or _Offset(int(now) - round(number))
        for offset in (self._true, self._shared, source.offset):
            if offset and -self._behind <= lead(offset.periods) <= self._ahead:
                position = now + lead(offset.periods)
                offset.use(now, round(position) - int(now), steady / 5)
                source.stray, source.offset = None, offset
                return position

        if stopped:  # old data sent again, and not a clock that was set
            source.stray = None
            return None
        size, since, count = source.stray or (lead(0), now, 0)
        if abs(lead(0) - size) > self._ahead:
            size, since, count = lead(0), now, 0
        source.stray = size, since, count + 1
        if count + 1 < STEADY_READINGS or now - since < steady:
            return None
        source.offset, source.stray = _Offset(int(now) - round(number), used=now), None
        if now - self._shared.used >= steady / 2:
            self._shared = source.offset
        return now + lead(source.offset.periods)
