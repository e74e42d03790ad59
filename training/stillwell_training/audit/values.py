"""What an audit is given, and what it finds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Indices, Mask
from stillwell.core.values import Codes
from stillwell.detectors.learned.memory import Singles


class Flag(IntEnum):
    OK = 0
    MISSING = 1
    DOUBTFUL = 2
    REPLACED = 3
    REMOVED = 4
    FILLED = 5


class Kind(StrEnum):
    SPIKE = "spike"
    DROPOUT = "dropout"
    CODE = "code"
    IMPOSSIBLE = "impossible"
    STUCK = "stuck"
    NOISY = "noisy"
    STEP = "step"
    DRIFT = "drift"
    SCALE = "scale"
    SWAPPED = "swapped"
    EXCURSION = "excursion"


OFF_BY = Kind.STEP, Kind.DRIFT, Kind.SCALE  # the kinds that a calibration mends
Task = Callable[[str, int], Callable[[], None]]  # takes what is done and in how many steps; gives what marks a step


class Stretch(NamedTuple):
    """Some rows of one tag."""

    tag: int
    start: int
    end: int  # the row after its last
    chance: float = 1.0  # that they are faulty

    @property
    def place(self) -> tuple[slice, int]:
        return slice(self.start, self.end), self.tag


class Fault(NamedTuple):
    stretch: Stretch
    kind: Kind
    size: float  # how far it read above the truth, in its own unit; NaN if nothing tells
    witnesses: Sequence[int]  # of swapped tags, the other one


class Estimates(NamedTuple):
    """Each is (samples, tags), in the tags' own units, and NaN where none was asked for or nothing tells."""

    value: Singles
    sd: Singles

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Estimates":
        return cls(np.full(shape, np.nan, np.float32), np.full(shape, np.nan, np.float32))


@dataclass(frozen=True)
class Evidence:
    """What a detector makes of some readings. Its arrays have a column for each tag."""

    tags: tuple[str, ...]
    units: Mapping[str, str]
    period_s: float
    values: Floats  # with a running total's rates in place of its readings
    plain: list[Fault]  # that need no witness
    crept: list[Fault]  # too slowly for the detector
    stretches: list[Stretch]  # that the detector finds faulty
    doubtful: Mask
    estimate: Callable[[Mask], Estimates]  # of these readings, from all the others
    witnesses: Sequence[Sequence[int]]
    neighbours: Sequence[Sequence[int]]  # that an event near each tag may move too
    spans: Floats
    noise: Floats  # the usual sd of each tag's readings about a smooth course; NaN unless it is a sensor
    bounds: Floats  # the smallest lasting error that would show; NaN where nothing checks the tag


@dataclass(frozen=True)
class Audit:
    evidence: Evidence
    times: Floats
    faults: list[Fault]  # by tag, and then by time
    flags: Codes
    estimates: Estimates

    @cached_property
    def ends(self) -> Indices:
        """For each tag, the row after its last reading."""
        return np.array([len(column) - np.isnan(column[::-1]).argmin() for column in self.evidence.values.T])
