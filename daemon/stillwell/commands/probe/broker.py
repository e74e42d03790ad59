"""Listens to the broker through the daemon's own sources, until every tag has a value."""

import asyncio
import math

from stillwell.commands.probe.lines import Findings, Line, Offer
from stillwell.commands.probe.notes import LOOK_S, Notes
from stillwell.config.site import Site
from stillwell.config.tags import MqttTag, SparkplugTag
from stillwell.errors import printable
from stillwell.field.mqtt import MqttSource
from stillwell.field.sparkplug import SparkplugSource
from stillwell.field.subscription import Subscriber


async def listen(site: Site, period_s: float, wait_s: float, everything: bool) -> Findings:
    """With every Sparkplug metric that was seen: on the site's edge nodes, or with `everything`, on all."""
    notes, plain, metrics = Notes(site, period_s), site.read(MqttTag), site.read(SparkplugTag)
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
        if sparkplug:
            sparkplug.look(notes.timeline.now() * notes.timeline.period_s)
        fault = next(filter(None, (source.subscription.fault for source in sources)), None)
    finally:
        await asyncio.gather(*(source.close() for source in sources))
    lines, offers = list[Line](), list[Offer]()
    for name, tag in plain.items():
        raw = printable(mqtt.payloads.get(tag.topic, b"").decode(errors="replace")) if mqtt else ""
        lines.append(notes.line(name, tag.topic, raw, fault, f"no message within {wait_s:g} s"))
    for name, its in metrics.items():
        silence = f"no birth or change within {wait_s:g} s"
        lines.append(notes.line(name, f"{its.sparkplug} {its.metric}", "", fault, notes.faults.get(its.edge), silence))
    for edge, node in sparkplug.nodes.items() if sparkplug else ():
        for (device, metric), value in node.values.items():
            place = f"{edge}/{device}".rstrip("/")
            offers.append(Offer((f"{place}/{metric}",), {"sparkplug": place, "metric": metric}, value.number))
    return Findings(lines, offers, notes.warnings(lines))
