"""What each of a site's places holds in a scan: a reading, a running total, or the HMI's copy of either."""

import math
from typing import NamedTuple

from stillwell.config.site import Site, shown_key
from stillwell.config.tags import ModbusTag, Tag
from stillwell.core.model import Model
from stillwell.core.values import Status
from stillwell.units import HOUR_S
from stillwell_sim.field.faults import Faults
from stillwell_sim.plants.process import Scan

FIRST_COUNTS = 1000  # of a totalizer


class Frame(NamedTuple):
    number: int
    time: float
    raw: dict[str, float]  # by place, before scaling; NaN where there is no value


class Wiring:
    def __init__(self, site: Site, model: Model) -> None:
        self._hours, places = model.period_s / HOUR_S, site.places
        self._field = [(name, places[name], model.tags.index(name)) for name in site.tags]
        self._shown = [(shown_key(name), places[shown_key(name)], model.tags.index(name)) for name in site.shown]
        self._totals = {name: float(FIRST_COUNTS) for name, tag in places.items() if tag.totalizer}

    def frame(self, scan: Scan, time: float) -> Frame:
        raw = {}
        for wired, values in ((self._field, scan.values.tolist()), (self._shown, scan.shown.tolist())):
            for name, tag, index in wired:
                raw[name] = (
                    self._total(name, tag, values[index]) if tag.totalizer else (values[index] - tag.offset) / tag.scale
                )
        return Frame(scan.number, time, raw)

    def _total(self, name: str, tag: Tag, rate: float) -> float:
        if math.isnan(rate):
            return rate
        total = self._totals[name] = self._totals[name] + max(rate, 0) * self._hours / tag.scale
        return total % 2 ** int(tag.type[4:]) if isinstance(tag, ModbusTag) and tag.type.startswith("uint") else total


def sent(name: str, tag: Tag, frame: Frame, faults: Faults) -> float:
    """The raw value, or while a fault says so, the tag's code for none."""
    return (tag.sentinels[0] if tag.sentinels else math.inf) if faults.sentinel(name) else frame.raw[name]


def has_changed(tag: Tag, raw: float, status: Status, last: tuple[float, Status] | None) -> bool:
    """Whether a source that sends only changes would send it, after the `last` that it sent."""
    if last is None or last[1] is not status:
        return True
    if not math.isfinite(raw - (before := last[0])):
        return repr(raw) != repr(before)
    return abs((raw - before) * tag.scale) > tag.deadband
