"""What a probe finds."""

import math
from typing import NamedTuple

PATIENT_PERIOD_S = 60.0  # gives each request the longest default timeout


class Line(NamedTuple):
    """One tag of the site file."""

    tag: str
    place: str
    raw: str = ""
    value: float = math.nan
    quality: str = "ok"
    other_orders: str = ""


class Offer(NamedTuple):
    """A value that a server or broker has."""

    paths: tuple[str, ...]  # the names by which it is known there
    keys: dict[str, str]  # with which a site file reads it
    value: float = math.nan


class Findings(NamedTuple):
    lines: list[Line]
    offers: list[Offer]
    warnings: list[str]
