"""All of a site's sources as one stream of samples."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from importlib.util import find_spec

from stillwell.config.site import Site
from stillwell.config.tags import ModbusTag, MqttTag, OpcTag, SparkplugTag
from stillwell.core.model import Model
from stillwell.core.values import Sample
from stillwell.errors import Unavailable
from stillwell.field.assembler import Assembler
from stillwell.field.modbus import Poller
from stillwell.field.mqtt import MqttSource
from stillwell.field.source import Source
from stillwell.field.timeline import Timeline

LONGEST_SLEEP_S = 1.0


def need_opcua() -> None:
    if not find_spec("asyncua"):
        raise Unavailable("OPC UA needs Stillwell's `opcua` extra: in its source folder, run pip install '.[opcua]'")


def _sources(site: Site, model: Model, intake: Assembler, faulty: Collection[str]) -> list[Source]:
    """A protocol's libraries are loaded only if the site uses it."""
    sources: list[Source] = []
    if site.read(ModbusTag):
        sources.append(Poller(intake, model.sensors, faulty))
    if site.read(MqttTag):
        sources.append(MqttSource(intake))
    if site.read(SparkplugTag):
        from stillwell.field.sparkplug import SparkplugSource

        sources.append(SparkplugSource(intake))
    if site.read(OpcTag):
        need_opcua()
        from stillwell.field.opcua import OpcSource

        sources.append(OpcSource(intake))
    return sources


class Acquisition:
    """Building it reads the credentials, and connects nothing."""

    def __init__(
        self, site: Site, model: Model, before: "Acquisition | None" = None, faulty: Collection[str] = ()
    ) -> None:
        """If `before` has the same period, this takes over its next sample, its readings and its subscriptions."""
        before = before if before and before.timeline.period_s == model.period_s / site.speed else None
        self.timeline: Timeline = before.timeline if before else Timeline(model.period_s / site.speed)
        self._assembler: Assembler = Assembler(site, model, self.timeline)
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self.sources: list[Source] = _sources(site, model, self._assembler, faulty)
        if before:
            pairs = [(new, old) for new in self.sources for old in before.sources if type(new) is type(old)]
            self._assembler.inherit(before._assembler, {tag for new, old in pairs for tag in new.take_over(old)})

    def _wake(self) -> None:
        if not self._news.is_set():
            self._loop.call_soon_threadsafe(self._news.set)

    async def run(self, deliver: Callable[[Sample], Awaitable[None]]) -> None:
        """Deliver one sample for every period, whether or not anything was read, until cancelled.

        It has the tags of `Site.order`, and then the HMI's copies.
        """
        async with asyncio.TaskGroup() as tasks:
            for source in self.sources:
                tasks.create_task(source.run(self._wake))
            await self._assemble(deliver)

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in self.sources))

    async def _assemble(self, deliver: Callable[[Sample], Awaitable[None]]) -> None:
        timeline, assembler = self.timeline, self._assembler
        while True:
            self._news.clear()
            now = timeline.now()
            for source in self.sources:
                source.drain()
            if sample := next(assembler.due(now), None):
                await deliver(sample)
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
        return self._assembler.dropped.copy()

    def skews(self) -> dict[str, float]:
        return self._assembler.skews

    def faults(self) -> dict[str, str]:
        """What is wrong now with each device, broker or topic, and with any tags."""
        faults = {subject: fault for subject, fault in self._assembler.faults.items() if fault}
        return faults | {names: cause for cause, names in self._assembler.causes.items()}

    def expiries(self) -> dict[str, float]:
        return self._assembler.expiries
