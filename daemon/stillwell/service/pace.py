"""A rehearsal runs faster than its plant. The detector keeps the plant's time, and the outputs the clock's."""

from dataclasses import replace
from typing import NamedTuple

from stillwell.core.values import Alarm, Sample


class Pace(NamedTuple):
    """It stretches time about an origin. With `1 / speed`, it undoes that."""

    origin: float
    speed: float

    def time(self, time: float) -> float:
        return time if self.speed == 1 else self.origin + (time - self.origin) * self.speed

    def sample(self, sample: Sample) -> Sample:
        return sample._replace(time=self.time(sample.time))

    def alarms(self, alarms: tuple[Alarm, ...]) -> tuple[Alarm, ...]:
        if self.speed == 1:
            return alarms
        return tuple(replace(x, onset=self.time(x.onset), onsets=tuple(map(self.time, x.onsets))) for x in alarms)
