"""Moments, periods and durations as people type them on a command line."""

import math
import re

from stillwell.exports.options import Options
from stillwell.storage.logbook import Period
from stillwell.units import DAY_S

UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1), ("m min mins minute minutes", 60), ("h hr hrs hour hours", 3600),
        ("d day days", DAY_S), ("w wk week weeks", 604_800),
    )
    for name in names.split()
}  # fmt: skip
AMOUNT = r"\s*(\d+(?:[.,]\d{1,2})?)\s*([a-z]+)\s*"


def parse_moment(text: str, zone: str | None, is_end: bool = False) -> float:
    """The year comes first, as nothing else is plain in one date. A date alone `is_end` at the end of that day."""
    import polars as pl  # only now, so that a site's upkeep works on a processor that polars does not

    from stillwell.exports.times import DAY, SECOND, parse_times, to_utc

    text, at, zoned = text.strip(), None, False
    if re.match(r"\d{4}[-/. ]", text):
        _, at, zoned = parse_times(pl.Series([text]), Options(date_order="ymd")).row(0)
    if at is None:
        raise ValueError("write it as 2026-03-01, or 2026-03-01T14:30")
    at += (DAY - 1) * (is_end and len(text) <= 10)
    if zone and not zoned and (at := to_utc(pl.Series([at]), zone)[0]) is None:
        raise ValueError(f"the clocks skipped {text} in {zone}; give a time before or after it")
    return float(at / SECOND)


def parse_period(first: str | None, last: str | None, zone: str | None) -> Period:
    period = Period(
        parse_moment(first, zone) if first else -math.inf, parse_moment(last, zone, True) if last else math.inf
    )
    if period.end < period.start:
        raise ValueError("it ends before it begins")
    return period


def parse_duration(text: str) -> float:
    parts = re.findall(AMOUNT, text := text.lower())
    if len(text) > 100 or not re.fullmatch(f"(?:{AMOUNT})+", text) or any(unit not in UNITS for _, unit in parts):
        raise ValueError("write it as 90m, 4h, 1h30m or 2d")
    return sum(float(amount.replace(",", ".")) * UNITS[unit] for amount, unit in parts)
