"""What a learned plant is made of: terms, relations and rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from stillwell.core.model import Floats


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
class Relation:
    """target = the weighted sum of the terms. With a `gate`, that holds while the status is on, and `rest` if not."""

    target: Factor  # a sensor NOW, or its CHANGE
    terms: tuple[Term, ...]
    weights: Floats
    gate: int | None
    rest: float
    sd: float  # its usual error
    floor: float  # a change of the relation smaller than this does not matter
    is_tight: bool  # it erred little, or alike in all seasons, as physics does. A loose one may change with no alarm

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


def with_brims(values: Floats, brims: Floats) -> Floats:
    """One sample or a row for each, followed by the status of each of the (k, 3) brims."""
    room = (brims[:, 1] - values[..., brims[:, 0].astype(int)]) * brims[:, 2]
    return np.concatenate([values, np.where(np.isnan(room), np.nan, room > 0)], axis=-1)
