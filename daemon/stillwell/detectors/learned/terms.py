"""What a learned plant is made of: terms, relations and their noise, and rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Floats, dense


class Form(IntEnum):
    """How a tag enters a term."""

    ONE = 0  # not at all
    NOW = 1
    BEFORE = 2  # one sample ago
    CHANGE = 3  # since then
    SQUARE = 4  # signed, as a pipe's loss of head is in its flow


class Factor(NamedTuple):
    form: Form
    tag: int = 0
    centre: float = 0  # subtracted


ONE = Factor(Form.ONE)
Term = tuple[Factor, Factor]  # their product


def forms(now: Floats, before: Floats) -> Floats:
    """Every Form of every tag, stacked on a new first axis."""
    return np.array([np.ones_like(now), now, before, now - before, now * np.abs(now)])


def evaluate(table: Floats, terms: Sequence[Term]) -> Floats:
    """(rows, terms), from `forms` of many samples."""
    return np.column_stack(
        [(table[a.form, :, a.tag] - a.centre) * (table[b.form, :, b.tag] - b.centre) for a, b in terms]
    )


@dataclass(frozen=True, eq=False)
class Noise:
    """A relation's error: white noise, a first-order autoregression, and a slow wander. All are variances."""

    white: float
    reading: float  # where the target is a change, the noise of each of its two readings, which never adds up
    coloured: float  # the autoregression's stationary variance
    pole: float
    wander: float  # added in each sample
    offset: float  # of the wander, when the detector starts
    tail: float  # the index of its power-law tail
    resting: float  # while its gate is shut
    by_input: dict[int, float]  # the log of the factor on its variance, for each unit of an input
    by_size: float  # the same for each unit of the predicted value, within `sizes`
    sizes: tuple[float, float]
    level: float  # the log of that factor when all of these are zero
    switching: dict[int, float]  # added on a step in which that status changes


@dataclass(frozen=True, eq=False)
class Relation:
    """target = the weighted sum of the terms. With a `gate`, that holds while the status is on, and `rest` if not."""

    target: Factor  # a sensor NOW, or its CHANGE
    terms: tuple[Term, ...]
    weights: Floats
    gate: int | None
    rest: float
    leverage: Floats  # L such that t' L t, for the terms' values t, is at most 1 on nearly all of the history
    noise: Noise
    floor: float  # a change of the relation smaller than this does not matter
    lasting: float  # the prior cost of a gradual change in it: physics lasts, and habits do not

    @property
    def tags(self) -> list[int]:
        named = [factor.tag for term in ((self.target,), *self.terms) for factor in term if factor.form]
        return list(dict.fromkeys(named + ([] if self.gate is None else [self.gate])))


class Switch(NamedTuple):
    """A status is always `low_value` while a sensor reads under `low`, and never while it reads over `high`."""

    status: int
    sensor: int
    low: float
    high: float
    low_value: float

    def broken(self, status: Any, reading: Any) -> Any:
        """For two numbers, or two arrays. NaN breaks nothing."""
        is_low, is_other = status == self.low_value, (status < self.low_value) | (status > self.low_value)
        return is_low & (reading > self.high) | is_other & (reading < self.low)


class Band(NamedTuple):
    """A level has kept within these through all seasons."""

    sensor: int
    low: float
    high: float


class Brim(NamedTuple):
    """A full or empty tank acts as a shut valve. So it is one more status, which is 0 while the level is beyond."""

    sensor: int
    level: float
    side: int  # 1 for full, and -1 for empty


class Coding(NamedTuple):
    """Relations take every tag, with each status as 0 or 1 whatever its two values, and then each brim's status."""

    levels: Floats  # (2, tags): a status's two values, and 0 and 1 for any other tag
    brims: Floats  # (k, 3)

    @classmethod
    def of(cls, low: Floats, high: Floats, brims: Sequence[Brim]) -> "Coding":
        return cls(dense([low, high]), dense(brims).reshape(-1, 3))

    def code(self, values: Floats) -> Floats:
        """One sample, or a row for each."""
        return _code_rows(self, dense(np.atleast_2d(values))).reshape(
            *values.shape[:-1], len(self.levels.T) + len(self.brims)
        )


@inner
def code(coding: Coding, values: Floats) -> Floats:
    coded = np.empty(len(values) + len(coding.brims))
    for tag, value in enumerate(values):
        coded[tag] = (value - coding.levels[0, tag]) / (coding.levels[1, tag] - coding.levels[0, tag])
    for k, brim in enumerate(coding.brims):
        room = (brim[1] - values[int(brim[0])]) * brim[2]
        coded[len(values) + k] = nan if isnan(room) else room > 0
    return coded


@kernel
def _code_rows(coding: Coding, rows: Floats) -> Floats:
    coded = np.empty((len(rows), rows.shape[1] + len(coding.brims)))
    for k, row in enumerate(rows):
        for tag, value in enumerate(code(coding, row)):
            coded[k, tag] = value
    return coded
