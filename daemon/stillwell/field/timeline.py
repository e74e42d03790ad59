"""The daemon's time, counted in model periods, and how other clocks and counters map onto it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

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

    def time_of(self, position: int) -> float:
        """By the system's clock as it is now."""
        step = self._wall() - self._monotonic() - self._origin
        return position * self.period_s + (round(step) if abs(step) > 1 else 0)


@dataclass
class _Source:
    offset: int | None = None
    stray: tuple[float, float, int] | None = None  # a new skew: its size, since when, and its readings
    skew: float = 0
    last: float | None = None


class Alignment:
    """Maps sources' own sample numbers, from scan counters or timestamps, onto the timeline.

    Sources share one offset while they can, which keeps their samples together. A number that falls
    outside the window is refused, so one wild timestamp costs one reading. A source that stays outside it
    by a steady amount has had its clock set or its counter restarted, and gets a new offset.
    """

    def __init__(self, period_s: float, window: float, offset: int | None) -> None:
        self._period_s, self._window, self._shared = period_s, window, offset
        self._shared_used = float("-inf")
        self._sources: dict[str, _Source] = {}

    def place(self, name: str, number: float, now: float, modulus: int | None = None) -> float | None:
        def lead(offset: int) -> float:
            ahead = number + offset - now
            return ahead if modulus is None else (ahead + modulus / 2) % modulus - modulus / 2

        source = self._sources.setdefault(name, _Source())
        source.skew = (number - now) * self._period_s
        stopped, source.last = number == source.last, number
        if self._shared is None:
            self._shared = int(now) - int(number)
        for offset in (self._shared, source.offset):
            if offset is not None and abs(lead(offset)) <= self._window:
                source.stray = None
                if offset == self._shared:
                    self._shared_used, source.offset = now, None
                return now + lead(offset)

        if stopped:  # old data sent again, and not a clock that was set
            source.stray = None
            return None
        steady = STEADY_S / self._period_s
        size, since, count = source.stray or (lead(0), now, 0)
        if abs(lead(0) - size) > self._window:
            size, since, count = lead(0), now, 0
        source.stray = size, since, count + 1
        if count + 1 < STEADY_READINGS or now - since < steady:
            return None
        source.offset, source.stray = int(now) - int(number), None
        if now - self._shared_used >= steady / 2:
            self._shared, self._shared_used = source.offset, now
        return now + lead(source.offset)

    def skews(self) -> dict[str, float]:
        """For timestamps: the seconds by which each source's last one was ahead of our clock."""
        return {name: source.skew for name, source in self._sources.items()}
