"""Reads every tag once, and shows what came back. It needs a bundle only to write a tag list."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stillwell.commands.probe.broker import listen
from stillwell.commands.probe.lines import PATIENT_PERIOD_S, Findings
from stillwell.commands.probe.matching import write_list
from stillwell.commands.probe.modbus import poll
from stillwell.config.site import Site
from stillwell.config.tags import OpcTag
from stillwell.errors import BadInput, printable
from stillwell.field.acquisition import need_opcua
from stillwell.files.tables import aligned
from stillwell.storage.bundle import read_bundle

MOST_LISTED = 500


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.7g}"


def _period_s(site: Site) -> float:
    """The plant's, if it has a bundle yet."""
    with suppress(BadInput):
        return read_bundle(site.bundle).model.period_s / site.speed
    return PATIENT_PERIOD_S


async def _gather(site: Site, wait_s: float, say: Callable[[str], None], everything: bool) -> Findings:
    period_s = _period_s(site)
    jobs = []
    if site.read(OpcTag) or (everything and site.opcua):
        need_opcua()
        from stillwell.commands.probe.opcua import browse, subscribe

        jobs += [subscribe(site, period_s, wait_s)] if site.read(OpcTag) else []
        jobs += [browse(site, server) for server in site.opcua if everything]
    lines, parts = await asyncio.gather(
        poll(site, say), asyncio.gather(listen(site, period_s, wait_s, everything), *jobs)
    )
    found = Findings(lines, [], [])
    for part in parts:
        found.lines.extend(part.lines)
        found.offers.extend(part.offers)
        found.warnings.extend(part.warnings)
    return found


def _show(found: Findings, say: Callable[[str], None]) -> bool:
    lines, offers, warnings = found
    if metrics := [offer for offer in offers if "metric" in offer.keys]:
        seen = [(*map(printable, offer.keys.values()), _number(offer.value)) for offer in metrics[:MOST_LISTED]]
        say("\n" + aligned([("sparkplug", "metric", "value"), *seen]))
        say(f"{len(metrics)} Sparkplug metrics were seen.")
    for warning in warnings[:MOST_LISTED]:
        say(warning)
    failed = sum(line.quality != "ok" for line in lines)
    if lines:
        rows = [
            (each.tag, each.place, each.raw, _number(each.value), each.quality, each.other_orders) for each in lines
        ]
        say("\n" + aligned([("tag", "place (from 0)", "raw", "value", "quality", "in other orders"), *rows]))
        say(f"\n{failed} of {len(lines)} gave no usable value." if failed else "\nEvery tag gave a value.")
    return not failed


async def probe(site: Site, wait_s: float, say: Callable[[str], None], tag_list: Path | None = None) -> bool:
    """Tells whether every tag gave a value and, with a `tag_list` to write, whether the bundle's were all found."""
    if not tag_list:
        if not site.tags:
            raise BadInput(
                "the site file has no tags; --write-tags finds them on an OPC UA server or a Sparkplug broker"
            )
        return _show(await _gather(site, wait_s, say, everything=False), say)
    if tag_list.exists():  # noqa: ASYNC240
        raise BadInput(f"{tag_list}: exists, and may have been edited; give --write-tags a new name")
    if not (site.opcua or site.mqtt):
        raise BadInput("--write-tags needs an [opcua.NAME] or [mqtt] section in the site file")
    model = read_bundle(site.bundle).model
    found = await _gather(site, wait_s, say, everything=True)
    passed, offers = _show(found, say), found.offers
    if not offers:
        say("Nothing was on offer, so no list is written. A Sparkplug node names its metrics only in its birth.")
        return False
    text, matched = write_list(tag_list, [tag for tag in model.tags if tag not in site.tags], model.totalizers, offers)
    say(f"{text}\nName it as tag_list in the site file, and probe again.")
    return passed and matched
