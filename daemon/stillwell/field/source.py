"""What every protocol is to the daemon: a source, which gives readings to an intake."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Self

from stillwell.config.site import Site, shown_key
from stillwell.core.values import Status
from stillwell.errors import printable
from stillwell.field.timeline import Timeline

log = logging.getLogger(__name__)

Reading = tuple[str, float, Status]  # a tag, its value and its status
LEAST_SILENCE_S = 2.0  # before a tag counts as lost
LIVELY_POLLS, LIVELY_SENSORS = 30, 3  # a device this restless does not repeat itself unless it is frozen
CAUSES = {Status.FAULT: "fault: marked bad, a sentinel, not finite or out of range", Status.UNCERTAIN: "uncertain"}


class Intake(ABC):
    """Times are positions on the timeline."""

    def __init__(self, site: Site, timeline: Timeline) -> None:
        self.site, self.timeline, self.period_s = site, timeline, timeline.period_s
        self.wait = (site.wait_s or min(max(timeline.period_s / 2, 0.25), 30)) / timeline.period_s  # for late readings
        self.shown = frozenset(map(shown_key, site.shown))  # these count however old, as they are on the screen
        self.dropped: Counter[str] = Counter()  # readings and messages, by cause
        self.skews: dict[str, float] = {}  # the seconds by which each source's clock is ahead of ours
        self.faults: dict[str, str] = {}
        self.remarks: dict[str, str] = {}  # until the tag next has a value
        self.expiries: dict[str, float] = {}  # of each certificate in use, since 1970

    @abstractmethod
    def put(self, position: float, readings: list[Reading]) -> None:
        """A MISSING reading says only that there is no need to wait."""

    @abstractmethod
    def vouch(self, names: Iterable[str], through: float, until: float) -> None:
        """These held tags have told every change `through` one time. If no more is heard, they hold `until` another."""

    def remark(self, name: str, reason: str) -> None:
        """Why a tag was given no value. It is told only if the tag stays without one."""
        if reason:
            self.remarks[name] = reason
        else:
            self.remarks.pop(name, None)

    def cause(self, name: str, status: Status) -> str:
        """Why a tag has no value, as `probe`, the log and the page all say it. Empty if only its device can tell."""
        return printable(self.remarks.get(name) or CAUSES.get(status, ""))

    def complain(self, subject: str, fault: str) -> None:
        """A fault is logged when it changes. An empty one says that it has passed."""
        if self.faults.get(subject, "") != fault:
            self.faults[subject] = fault
            log.log(logging.WARNING if fault else logging.INFO, "%s: %s", subject, fault or "in order again")


class Source(ABC):
    """All that one protocol reads. Building it checks its credentials, and connects nothing."""

    def take_over(self, before: Self) -> Collection[str]:
        """At a reload, keep the connection if it is the same. Gives the tags whose held values are then still true."""
        return ()

    @abstractmethod
    async def run(self, wake: Callable[[], None]) -> None:
        """Until cancelled. `wake` says, from any thread, that there are readings."""

    def drain(self) -> None:  # noqa: B027
        """Give the intake what another thread has received. It is called before each sample."""

    async def close(self) -> None:  # noqa: B027
        """End what outlives `run`."""
