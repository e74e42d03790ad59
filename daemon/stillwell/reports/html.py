"""The templates of every page but the live one. Everything given to them stays text."""

from functools import cache
from typing import Any

import jinja2

from stillwell.errors import listing
from stillwell.wire.messages import duration, iso, plain

TITLES = {
    "sensor_inconsistent": "Sensor inconsistent", "process_mismatch": "Process mismatch",
    "instrument_fault": "Instrument fault", "link_lost": "Link lost", "blind": "Blind",
    "display_mismatch": "Display mismatch", "maintenance": "Maintenance",
}  # fmt: skip


def cell_text(cell: str | float | None) -> str:
    return plain(cell, 3) if isinstance(cell, float) or cell is None else str(cell)


def _utc(time: str) -> str:
    return f"{time[:19].replace('T', ' ')} UTC"


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("stillwell.reports")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {"plain": plain, "cell": cell_text, "duration": duration, "listing": listing}
    templates.filters |= {"iso": lambda time: time if isinstance(time, str) else iso(time), "utc": _utc}
    templates.globals["titles"] = TITLES
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)
