"""All of a site's sources as one stream of samples."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection

from stillwell.broker import identity
from stillwell.core.model import Model
from stillwell.core.values import Sample
from stillwell.field.assembler import Assembler
from stillwell.field.modbus import Poller
from stillwell.field.mqtt import MessageReader, Subscription, by_topic
from stillwell.field.timeline import Timeline
from stillwell.formats.site import Site

LONGEST_SLEEP_S = 1.0


class Acquisition:
    """Building it reads the credentials, and connects nothing."""

    def __init__(
        self, site: Site, model: Model, before: "Acquisition | None" = None, faulty: Collection[str] = ()
    ) -> None:
        """If `before` has the same period, this takes over its next sample, its readings and its subscription."""
        before = before if before and before.timeline.period_s == model.period_s / site.speed else None
        self.timeline: Timeline = before.timeline if before else Timeline(model.period_s / site.speed)
        self._assembler: Assembler = Assembler(site, model, self.timeline)
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self._poller = Poller(site, model, self.timeline, self._assembler, self._news.set, faulty)
        self._reader = MessageReader(site.mqtt_tags, self.timeline, self._assembler)
        self._subscription: Subscription | None = None
        self._subscribed: object = site.mqtt and (identity(site.mqtt), sorted(by_topic(site.mqtt_tags)))
        unbroken = before is not None and before._subscribed == self._subscribed
        if before:
            self._assembler.inherit(before._assembler, held=unbroken)
        if before and unbroken:
            self._subscription, before._subscription = before._subscription, None
        elif site.mqtt and site.mqtt_tags:
            self._subscription = Subscription(site.mqtt, list(by_topic(site.mqtt_tags)), self.timeline)

    def _wake(self) -> None:
        if not self._news.is_set():
            self._loop.call_soon_threadsafe(self._news.set)

    async def run(self, deliver: Callable[[Sample], None]) -> None:
        """Deliver one sample for every period, whether or not anything was read, until cancelled."""
        if self._subscription:
            self._subscription.start(self._wake)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._poller.run())
            await self._assemble(deliver)

    async def close(self) -> None:
        if self._subscription:
            await asyncio.to_thread(self._subscription.stop)

    async def _assemble(self, deliver: Callable[[Sample], None]) -> None:
        timeline, assembler = self.timeline, self._assembler
        while True:
            self._news.clear()
            now = timeline.now()
            for message in self._subscription.take() if self._subscription else ():
                self._reader.read(message)
            if sample := next(assembler.due(now), None):
                deliver(sample)
            if assembler.ready(now):
                await asyncio.sleep(0)  # polling goes on while a backlog is worked off
                continue
            sleep = min(timeline.seconds_until(assembler.deadline(now)), LONGEST_SLEEP_S)
            alarm = self._loop.call_later(sleep, self._news.set)
            await self._news.wait()
            alarm.cancel()

    def overdue_s(self) -> float:
        """By how long the next sample has missed its deadline: 0 unless the loop is stuck or too slow."""
        return max(self.timeline.now() - self._assembler.next - self._assembler.wait, 0) * self.timeline.period_s

    def dropped(self) -> Counter[str]:
        counts = self._assembler.dropped.copy()
        if self._subscription:
            counts.update(oversized=self._subscription.oversized, overflow=self._subscription.overflowed)
        return counts

    def skews(self) -> dict[str, float]:
        return self._reader.clocks.skews()
