"""Reads every tag once, and shows what came back. It needs no bundle."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from stillwell.core.values import Status
from stillwell.field.link import BadReply, Link, Silent
from stillwell.field.modbus import COUNTER, Unit, gateways
from stillwell.field.mqtt import Received, Subscription, by_topic, read_tag
from stillwell.field.timeline import Timeline
from stillwell.formats import payloads
from stillwell.formats.registers import FUNCTIONS, ORDERS, decode, width
from stillwell.formats.site import Site
from stillwell.formats.tables import aligned
from stillwell.formats.tags import ModbusTag, MqttTag

PATIENT_PERIOD_S = 60.0  # gives each request the longest default timeout
QUALITIES = {Status.OK: "ok", Status.FAULT: "fault: a sentinel, not finite or out of range", Status.MISSING: "no value"}


@dataclass(frozen=True)
class Line:
    tag: str
    place: str
    raw: str = ""
    value: float = math.nan
    quality: str = "ok"
    other_orders: str = ""


def _modbus_line(name: str, tag: ModbusTag, got: list[int] | Exception) -> Line:
    place = f"{tag.device} {tag.table} {tag.address}"
    if isinstance(got, Exception):
        return Line(name, place, quality=str(got))
    value, status = tag.read(got)
    # One register has only two orders, and a bit has none.
    orders = () if tag.type == "bit" else ORDERS if width(tag.type) > 1 else ("ABCD", "BADC")
    others = (f"{o}={decode(got, tag.type, o) * tag.scale + tag.offset:.6g}" for o in orders if o != tag.order)
    return Line(name, place, " ".join(f"{word:04X}" for word in got), value, QUALITIES[status], " ".join(others))


async def _poll(units: list[Unit]) -> list[Line]:
    link, lines = Link(PATIENT_PERIOD_S), []
    try:
        for unit in units:
            words: dict[str, list[int] | BadReply | Silent]
            try:
                words = {**await unit.scan(link)}
            except Silent as error:
                words = dict.fromkeys(unit.tags, error)
            lines += [_modbus_line(name, tag, words[name]) for name, tag in unit.tags.items()]
            if unit.device.counter and COUNTER in words:
                counter = ModbusTag(device=unit.name, **dict(unit.device.counter))
                lines.append(_modbus_line("(counter)", counter, words[COUNTER]))
    finally:
        link.close()
    return lines


def _mqtt_line(name: str, tag: MqttTag, message: Received) -> Line:
    raw = ascii(message.payload[:40].decode(errors="replace"))[1:-1]
    try:
        value, status, time = read_tag(tag, payloads.parse_payload(message.payload, bool(tag.field)))
    except LookupError as error:
        return Line(name, tag.topic, raw, quality=f"the message has no field {error}")
    except ValueError as error:
        return Line(name, tag.topic, raw, quality=f"malformed: {error}")
    stale = message.retained and not (tag.on_change and time)
    return Line(name, tag.topic, raw, value, "retained, so of unknown age" if stale else QUALITIES[status])


async def _listen(site: Site, wait_s: float) -> list[Line]:
    if not (site.mqtt and site.mqtt_tags):
        return []
    topics, lines = by_topic(site.mqtt_tags), dict[str, Line]()
    subscription = Subscription(site.mqtt, list(topics), Timeline(1))
    subscription.start(lambda: None)
    try:
        for _ in range(math.ceil(wait_s * 20)):
            await asyncio.sleep(0.05)
            for message in subscription.take():
                for name, tag in topics.get(message.topic or "", {}).items():
                    if name not in lines or lines[name].quality != "ok":
                        lines[name] = _mqtt_line(name, tag, message)
            if sum(line.quality == "ok" for line in lines.values()) == len(site.mqtt_tags):
                break
    finally:
        await asyncio.to_thread(subscription.stop)
    silence = subscription.fault or f"no message within {wait_s:g} s"
    return [lines.get(name, Line(name, tag.topic, quality=silence)) for name, tag in site.mqtt_tags.items()]


async def probe(site: Site, wait_s: float, say: Callable[[str], None]) -> bool:
    """Tells whether every tag gave a value."""
    groups = gateways(site)
    for unit in (unit for units in groups for unit in units):
        say(f"{unit.name}: {unit.device.gateway}, unit {unit.device.unit}")
        for r in unit.requests:
            names = " ".join(span.name or "(counter)" for span in r.spans)
            say(f"  function {FUNCTIONS[r.table]}, {r.table} {r.address} to {r.address + r.count - 1}: {names}")
    lines = [line for part in await asyncio.gather(*map(_poll, groups), _listen(site, wait_s)) for line in part]
    rows = [("tag", "place (from 0)", "raw", "value", "quality", "in other orders")]
    for line in lines:
        value = "" if math.isnan(line.value) else f"{line.value:.7g}"
        rows.append((line.tag, line.place, line.raw, value, line.quality, line.other_orders))
    say("\n" + aligned(rows))
    failed = sum(line.quality != "ok" for line in lines)
    say(f"\n{failed} of {len(lines)} gave no usable value." if failed else "\nEvery tag gave a value.")
    return not failed
