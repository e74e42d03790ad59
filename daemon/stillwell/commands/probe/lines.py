"""What a probe finds."""

import math
from typing import NamedTuple

from stillwell.core.values import Status

PATIENT_PERIOD_S = 60.0  # gives each request the longest default timeout
QUALITIES = {
    Status.OK: "ok",
    Status.FAULT: "fault: marked bad, a sentinel, not finite or out of range",
    Status.MISSING: "no value",
    Status.LOST: "no value",
    Status.UNCERTAIN: "uncertain",
}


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
