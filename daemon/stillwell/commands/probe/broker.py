"""Listens to the broker through the daemon's own sources, until every tag has a value."""

import asyncio
import math
from collections.abc import Iterable

from stillwell.commands.probe.lines import PATIENT_PERIOD_S, QUALITIES, Line, Offer
from stillwell.config.site import Site
from stillwell.config.tags import MqttTag, SparkplugTag
from stillwell.core.values import Status
from stillwell.errors import printable
from stillwell.field.mqtt import MqttSource
from stillwell.field.source import Intake, Reading
from stillwell.field.sparkplug import SparkplugSource
from stillwell.field.subscription import Subscriber
from stillwell.field.timeline import Timeline

LOOK_S = 0.05


class _Notes(Intake):
    def __init__(self, site: Site) -> None:
        super().__init__(site, Timeline(PATIENT_PERIOD_S))
        self.readings: dict[str, tuple[float, Status]] = {}
        self.remarks: dict[str, str] = {}

    def put(self, position: float, readings: list[Reading]) -> None:
        self.readings |= {name: (value, status) for name, value, status in readings if status is not Status.MISSING}

    def vouch(self, names: Iterable[str], through: float, until: float) -> None:
        pass

    def remark(self, name: str, reason: str) -> None:
        self.remarks[name] = reason

    def complain(self, subject: str, fault: str) -> None:
        self.faults[subject] = fault

    def line(self, name: str, place: str, raw: str, *silence: str | None) -> Line:
        value, status = self.readings.get(name, (math.nan, Status.LOST))
        told = None if status is Status.LOST else QUALITIES[status]
        causes = (self.faults.get(name), self.remarks.get(name), told, *silence)
        return Line(name, place, raw, value, "ok" if status is Status.OK else printable(next(filter(None, causes))))


async def listen(site: Site, wait_s: float, everything: bool) -> tuple[list[Line], list[Offer]]:
    """With every Sparkplug metric that was seen: on the site's edge nodes, or with `everything`, on all."""
    notes, plain, metrics = _Notes(site), site.read(MqttTag), site.read(SparkplugTag)
    mqtt = MqttSource(notes) if plain else None
    sparkplug = SparkplugSource(notes, everything) if site.mqtt and (metrics or everything) else None
    sources: list[Subscriber] = [source for source in (mqtt, sparkplug) if source]
    # A topic that devices share shows it only after some messages.
    patient = everything or any(tag.field and not tag.where for tag in plain.values())
    try:
        for source in sources:
            await source.run(lambda: None)
        for _ in range(math.ceil(wait_s / LOOK_S) * bool(sources)):
            await asyncio.sleep(LOOK_S)
            for source in sources:
                source.drain()
            if not patient and sum(not status for _, status in notes.readings.values()) == len(plain) + len(metrics):
                break
        fault = next(filter(None, (source.subscription.fault for source in sources)), None)
    finally:
        await asyncio.gather(*(source.close() for source in sources))
    lines, offers = list[Line](), list[Offer]()
    for name, tag in plain.items():
        raw = printable(mqtt.payloads.get(tag.topic, b"").decode(errors="replace")) if mqtt else ""
        lines.append(notes.line(name, tag.topic, raw, fault, f"no message within {wait_s:g} s"))
    for name, its in metrics.items():
        node = sparkplug.nodes[its.edge] if sparkplug else None
        silence = "its birth has no such metric" if node and node.born else f"no birth or change within {wait_s:g} s"
        lines.append(notes.line(name, f"{its.sparkplug} {its.metric}", "", fault, notes.faults.get(its.edge), silence))
    for edge, node in sparkplug.nodes.items() if sparkplug else ():
        for (device, metric), value in node.values.items():
            place = f"{edge}/{device}".rstrip("/")
            offers.append(Offer((f"{place}/{metric}",), {"sparkplug": place, "metric": metric}, value.number))
    return lines, offers
