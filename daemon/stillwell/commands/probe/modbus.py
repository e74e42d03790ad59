"""Polls each Modbus device once."""

import asyncio
from collections.abc import Callable

from stillwell.commands.probe.lines import PATIENT_PERIOD_S, Line
from stillwell.config.site import Site
from stillwell.config.tags import ModbusTag
from stillwell.field.link import BadReply, Silent
from stillwell.field.modbus import COUNTER, Unit, gateways, link_to
from stillwell.field.source import CAUSES
from stillwell.wire.registers import FUNCTIONS, ORDERS, decode, width


def _line(name: str, tag: ModbusTag, got: list[int] | Exception) -> Line:
    place = f"{tag.device} {tag.table} {tag.address}"
    if isinstance(got, Exception):
        return Line(name, place, quality=str(got))
    value, status = tag.read(got)
    # One register has only two orders, and a bit has none.
    orders = () if tag.type == "bit" else ORDERS if width(tag.type) > 1 else ("ABCD", "BADC")
    others = (f"{o}={decode(got, tag.type, o) * tag.scale + tag.offset:.6g}" for o in orders if o != tag.order)
    return Line(name, place, " ".join(f"{word:04X}" for word in got), value, CAUSES.get(status, "ok"), " ".join(others))


async def _poll(units: list[Unit], say: Callable[[str], None]) -> list[Line]:
    link, lines = link_to(units, PATIENT_PERIOD_S), []
    try:
        for unit in units:
            words: dict[str, list[int] | BadReply | Silent]
            try:
                words = {**await unit.scan(link)}
            except Silent as error:
                words = dict.fromkeys(unit.tags, error)
            lines += [_line(name, tag, words[name]) for name, tag in unit.tags.items()]
            if unit.device.counter and COUNTER in words:
                counter = ModbusTag(device=unit.name, **dict(unit.device.counter))
                lines.append(_line("(counter)", counter, words[COUNTER]))
    finally:
        link.close()
    if link.unit_0:
        say(f"{units[0].device.gateway} answers as unit 0, whatever is asked. That works only with one unit there.")
    return lines


async def poll(site: Site, say: Callable[[str], None]) -> list[Line]:
    groups = gateways(site)
    for unit in (unit for units in groups for unit in units):
        say(f"{unit.name}: {unit.device.gateway}, unit {unit.device.unit}")
        for r in unit.requests:
            names = " ".join(span.name or "(counter)" for span in r.spans)
            say(f"  function {FUNCTIONS[r.table]}, {r.table} {r.address} to {r.address + r.count - 1}: {names}")
    return [line for part in await asyncio.gather(*(_poll(units, say) for units in groups)) for line in part]
