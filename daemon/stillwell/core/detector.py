"""The one interface through which the daemon, `replay`, learning and every experiment use a detector."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from stillwell.core.model import Floats, Model
from stillwell.core.pruning import Rule
from stillwell.core.values import Alarm, Sample, Verdict

Reasons = dict[str, Any]  # keys of an alarm's event, with words or lists of words
MOST_RELATIONS = 2  # that are told for a suspect
NO_RIVAL = "None is still credible. It would need its witnesses to be wrong together, or the plant to have changed."


def less_likely(nats: float) -> str:
    """How much less likely a rival explanation is, in words."""
    odds = math.exp(min(nats, 20))
    if odds < 2:
        return "about as likely"
    return f"{'over a million' if odds > 1e6 else f'{odds:.0f}'} times less likely"


class Detector(ABC):
    """It has no I/O and no clock."""

    model: Model
    rule: Rule

    @property
    @abstractmethod
    def alarms(self) -> tuple[Alarm, ...]:
        """The alarms that are active."""

    @abstractmethod
    def step(self, sample: Sample) -> Verdict:
        """Judge the sample that follows the last one by one period."""

    def run(self, times: Floats, values: Floats, variance: Floats) -> Iterator[Verdict]:
        """Judge a row of `values` for each time, just as `step` would."""
        for time, row in zip(times.tolist(), values, strict=True):
            yield self.step(Sample.of(time, row, variance))

    @abstractmethod
    def skip(self, count: int, time: float) -> None:
        """Allow for so many samples that were never taken, before the one at `time`. Losing data clears no alarm."""

    @abstractmethod
    def release(self, tags: Collection[str]) -> None:
        """Take tags that are no longer read out of the alarms, which could otherwise never clear."""

    @abstractmethod
    def restart(self, standing: Sequence[Alarm] = ()) -> None:
        """Forget every sample. The `standing` alarms stay active, and the sensors that they name distrusted."""

    @abstractmethod
    def snapshot(self) -> object:
        """A copy of its memory, from which a detector with the same bundle goes on exactly as this one would."""

    @abstractmethod
    def resume(self, memory: object) -> None:
        """Go on from a snapshot. Raises ValueError if it is none."""

    @abstractmethod
    def why_named(self, verdict: Verdict, tag: str) -> Reasons:
        """The `relations` that a suspect breaks, and the `rival` explanation. The verdict must be the latest."""

    @abstractmethod
    def why_mismatched(self, verdict: Verdict, alarm: Alarm) -> Reasons:
        """What is `broken`, or else a `reason`. The verdict must be the latest."""
