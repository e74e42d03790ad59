"""Polls Modbus devices once a period, and tells dead, frozen and faulty ones from live ones."""

import asyncio
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from operator import attrgetter

from stillwell.config.peers import Device
from stillwell.config.site import Site
from stillwell.config.tags import ModbusTag
from stillwell.core.values import Status
from stillwell.field.assembler import Assembler
from stillwell.field.link import BadReply, Link, Refused, Silent
from stillwell.field.source import LEAST_SILENCE_S, LIVELY_POLLS, LIVELY_SENSORS, Reading, Source
from stillwell.field.timeline import Alignment
from stillwell.wire.registers import Request, plan_requests, width

COUNTER = ""  # the counter's name among a device's spans; no tag can have it
FIRST_BACK_OFF_S, LONGEST_BACK_OFF_S = 0.1, 2.0
REPLAN_S = 60  # after a refusal, until whole requests are tried again
POLL_LAG_S = 0.004  # after each sample's time, so that a device on the same clock has updated

Words = dict[str, list[int] | BadReply]  # for each span, what came back


@dataclass
class Unit:
    """One device and what polling has shown of it."""

    name: str
    device: Device
    tags: dict[str, ModbusTag]
    requests: list[Request] = field(init=False)
    replan_at: float = math.inf
    back_off_s: float = 0
    retry_at: float = 0
    signature: object = None  # what must change if the readings are new
    changes: int = 0  # polls in a row on which it did
    changed_at: float = 0

    def __post_init__(self) -> None:
        self.plan()

    def plan(self) -> None:
        spans = [tag.span(name, self.device.wide_registers) for name, tag in self.tags.items()]
        spans += [self.device.counter.span(COUNTER, self.device.wide_registers)] if self.device.counter else []
        requests = plan_requests(spans, self.device.max_registers, self.device.max_gap)
        self.requests = sorted(requests, key=lambda request: all(s.name != COUNTER for s in request.spans))
        self.replan_at = math.inf

    async def scan(self, link: Link) -> Words:
        """Read every tag. A refused request is split, so that only the tags at fault are lost."""
        words: Words = {}
        waiting, self.requests = self.requests, []
        try:
            while waiting:
                request = waiting[0]
                try:
                    reply = await link.read(self.device, request)
                    words |= {span.name: request.part(reply, span) for span in request.spans}
                except BadReply as error:
                    if isinstance(error, Refused) and len(request.spans) > 1:
                        waiting[:1] = [Request.covering(span) for span in request.spans]
                        continue
                    words |= {span.name: error for span in request.spans}
                self.requests.append(waiting.pop(0))
        finally:
            self.requests += waiting
        return words

    def readings(self, words: Words) -> list[Reading]:
        readings: list[Reading] = []
        for name, tag in self.tags.items():
            got = words[name]
            if isinstance(got, BadReply):
                readings.append((name, math.nan, Status.FAULT if isinstance(got, Refused) else Status.MISSING))
            else:
                readings.append((name, *tag.read(got)))
        return readings

    def nothing(self, status: Status) -> list[Reading]:
        return [(name, math.nan, status) for name in self.tags]


def link_to(units: list[Unit], period_s: float) -> Link:
    return Link(period_s, lone=len({unit.device.unit for unit in units}) == 1)


def gateways(site: Site) -> list[list[Unit]]:
    groups, read = dict[str, list[Unit]](), site.read(ModbusTag)
    for name, device in site.modbus.items():
        if tags := {key: tag for key, tag in read.items() if tag.device == name}:
            groups.setdefault(device.gateway, []).append(Unit(name, device, tags))
    return list(groups.values())


class Poller(Source):
    def __init__(self, assembler: Assembler, sensors: Collection[str], faulty: Collection[str]) -> None:
        """A device whose tags are all `faulty` already counts as frozen until it shows a change."""
        self._timeline, self._assembler = assembler.timeline, assembler
        self._gateways, self._sensors = gateways(assembler.site), set(sensors)
        for unit in (unit for units in self._gateways for unit in units if set(unit.tags) <= set(faulty)):
            if unit.device.counter or len(self._sensors & set(unit.tags)) >= LIVELY_SENSORS:
                unit.changes = LIVELY_POLLS
        self._counters = Alignment(self._timeline.period_s, assembler.wait, stamped=False)

    async def run(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        async with asyncio.TaskGroup() as tasks:
            for units in self._gateways:
                tasks.create_task(self._poll(units))

    async def _poll(self, units: list[Unit]) -> None:
        timeline = self._timeline
        link, lag = link_to(units, timeline.period_s), min(POLL_LAG_S / timeline.period_s, 0.4)
        number = self._assembler.next
        try:
            while True:
                await asyncio.sleep(timeline.seconds_until(number + lag))
                number = max(number, int(timeline.now()))
                # Units that have been failing go last, so that they spend only what is left of the scan.
                waiting = sorted(units, key=attrgetter("back_off_s"))
                while waiting := [unit for unit in waiting if not await self._settled(link, unit, number)]:
                    retry_at = min(unit.retry_at for unit in waiting)
                    await asyncio.sleep(timeline.seconds_until(retry_at))
                number += 1
        finally:
            link.close()

    async def _settled(self, link: Link, unit: Unit, number: int) -> bool:
        """Poll it. One that was silent is not settled if the sample can wait for another try."""
        position, readings = await self._visit(link, unit, number)
        now = self._timeline.now()
        if unit.back_off_s and max(unit.retry_at, now) < number + min(self._assembler.wait, 1):
            return False
        self._assembler.put(position, readings)
        if self._assembler.ready(now):
            self._wake()
        return True

    async def _visit(self, link: Link, unit: Unit, number: int) -> tuple[float, list[Reading]]:
        period, now = self._timeline.period_s, self._timeline.now()
        if now < unit.retry_at:
            return number, unit.nothing(Status.MISSING)
        if now >= unit.replan_at:
            unit.plan()
        planned = len(unit.requests)
        try:
            words = await unit.scan(link)
            if unit.device.counts_samples and len(unit.requests) > 1 and not await self._whole(link, unit, words):
                return number - 1, unit.nothing(Status.MISSING)
        except Silent as error:
            self._assembler.complain(unit.name, str(error))
            self._assembler.dropped["no_answer"] += 1
            unit.back_off_s = min(max(2 * unit.back_off_s, FIRST_BACK_OFF_S), LONGEST_BACK_OFF_S)
            unit.retry_at = self._timeline.now() + unit.back_off_s / period
            return number, unit.nothing(Status.MISSING)
        unit.back_off_s = 0
        if len(unit.requests) > planned:
            unit.replan_at = now + REPLAN_S / period
        if faults := {name: str(got) for name, got in words.items() if isinstance(got, BadReply)}:
            self._assembler.dropped["bad_reply"] += 1
            self._assembler.remarks |= faults
        self._assembler.complain(
            unit.name, "; ".join(f"{name or 'the counter'}: {got}" for name, got in faults.items())
        )
        return self._place(unit, words, number)

    @staticmethod
    async def _whole(link: Link, unit: Unit, words: Words) -> bool:
        """Whether several requests all saw one scan: the counter, which was read first, has not moved."""
        assert unit.device.counter
        request = Request.covering(unit.device.counter.span(COUNTER, unit.device.wide_registers))
        try:
            return await link.read(unit.device, request) == words[COUNTER]
        except BadReply:
            return False

    def _place(self, unit: Unit, words: Words, number: int) -> tuple[float, list[Reading]]:
        """Decide which sample the readings belong to, if they are new at all."""
        device, now = unit.device, self._timeline.now()
        count = words.get(COUNTER)
        if isinstance(count, BadReply):
            return number, unit.nothing(Status.MISSING)
        if self._repeated(unit, words):
            frozen = (now - unit.changed_at) * self._timeline.period_s > LEAST_SILENCE_S
            if frozen:
                self._assembler.remarks |= dict.fromkeys(unit.tags, "its device is frozen: it repeats itself")
                self._assembler.put(number, [each for each in unit.readings(words) if each[0] in self._assembler.shown])
                return number, [each for each in unit.nothing(Status.FAULT) if each[0] not in self._assembler.shown]
            return number - device.counts_samples, unit.nothing(Status.MISSING)
        unit.changed_at = now
        if device.counts_samples and device.counter and count:
            modulus = 2 ** (16 * width(device.counter.type))
            position = self._counters.place(unit.name, device.counter.raw(count), now, modulus)
            if position is None:
                self._assembler.dropped["out_of_time"] += 1
                return number, unit.nothing(Status.MISSING)
            return round(position), unit.readings(words)
        if now - number > self._assembler.wait + 1:  # held up by another unit: these belong to a later sample
            number = int(now)
        return number, unit.readings(words)

    def _repeated(self, unit: Unit, words: Words) -> bool:
        """Whether the counter has stopped or, without one, a restless device has repeated every sensor."""
        sensors = (
            [] if COUNTER in words else [w for tag, w in words.items() if tag in self._sensors and isinstance(w, list)]
        )
        signature = words.get(COUNTER, sensors)
        same = bool(unit.changes) if unit.signature is None else signature == unit.signature
        unit.signature = signature
        if not same:
            # Zeros do not count, since every flow of a station reads zero while its pumps are off.
            unit.changes = (unit.changes + 1) * (sum(map(any, sensors)) >= LIVELY_SENSORS)
        elif unit.changes < LIVELY_POLLS:
            unit.changes = 0
        return same and (COUNTER in words or unit.changes >= LIVELY_POLLS)
