"""Honest trouble that any plant's readings may have. A new kind is one function, and its chance in TROUBLES."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from stillwell.core.model import Floats, Mask
from stillwell.detectors.learned.expectations import LEVEL, LONG, Expectations
from stillwell.detectors.learned.memory import Singles
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.episodes import log_uniform


@dataclass
class Lesson:
    """A stretch of a plant's life. The readings are (samples, tags), in the tags' own units."""

    honest: Floats
    told: Floats
    lying: Mask
    variance: Floats  # (tags), from rounding
    dropped: Mask  # by pruning, rightly or not
    familiar: Singles | None = None  # (2, tags): the scaled range of each, if it is to be less than the history's

    @classmethod
    def of(cls, honest: Floats) -> "Lesson":
        lying, dropped = np.zeros((2, *honest.shape), bool)
        return cls(honest.copy(), honest.copy(), lying, np.zeros(honest.shape[1]), dropped)

    def copy(self) -> "Lesson":
        return deepcopy(self)

    def add(self, change: Floats) -> None:
        self.honest += change
        self.told += change


Trouble = Callable[[Lesson, Expectations, Random], None]


def wander(kicks: Floats, memory: float) -> Floats:
    """A first-order autoregression with the kicks' variance, which forgets in about so many samples."""
    pole = np.exp(-1 / memory)
    return np.asarray(lfilter([np.sqrt(1 - pole**2)], [1, -pole], kicks, axis=0, zi=pole * kicks[-1:])[0])


def analogue(lesson: Lesson, expectations: Expectations) -> Mask:
    """The readings that can be a little more or less: not a status, and not a stopped flow."""
    return np.asarray((lesson.told != 0) & expectations.scales.moves & ~expectations.scales.is_status)


def season(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    """Each tag's relations go on wandering, further than the history showed, and the further the looser they are."""
    usual = expectations.usual
    sizes = np.minimum(usual[LEVEL, 0], 2 * usual[LONG, 0]) * expectations.scales.span * rng.uniform(0.2, 1)
    course = wander(wander(rng.standard_normal(lesson.told.shape), 200) / 20, 3000) * 4
    change = (course + rng.standard_normal(len(sizes)) / 2) * sizes * analogue(lesson, expectations)
    step = expectations.scales.resolution * expectations.scales.span
    coarse = expectations.scales.resolution > expectations.scales.noise
    change[:, coarse] = np.round(change[:1, coarse] / step[coarse]) * step[coarse] * (change[:, coarse] != 0)
    lesson.add(change)


def unfamiliar(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    """The plant is run beyond what its history showed. It is the history's range that is made smaller."""
    scales, scaled = expectations.scales, expectations.scales.scaled(lesson.honest)
    shares = log_uniform(rng, 0.003, 0.3, 2)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a tag may have no reading in a lesson
        inner = np.nanquantile(scaled[:: len(scaled) // 1000 + 1], [shares[0], 1 - shares[1]], axis=0)
    narrowed = (rng.random(inner.shape) < 0.6) & ~scales.is_status & (expectations.gates < 0) & (inner[1] > inner[0])
    lesson.familiar = np.where(narrowed, inner.clip(*scales.extremes), scales.extremes).astype(np.float32)


def saturation(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    """A tank stands full or empty, or an analyser at the end of its scale, where the history seldom went."""
    scales, (length, count) = expectations.scales, lesson.told.shape
    for tag in rng.choice(count, 1 + count // 5):
        side, share = rng.choice([-1, 1]), log_uniform(rng, 0.01, 0.2)
        column = side * np.nan_to_num(lesson.honest[:, tag], nan=scales.centre[tag])
        end = np.quantile(column, 1 - share, method="higher")
        noise = scales.noise[tag] * scales.span[tag] * rng.choice([0, 1]) * rng.standard_normal(length)
        change = side * (end - column + noise) * (column > end) * (not scales.is_status[tag])
        lesson.honest[:, tag] += change
        lesson.told[:, tag] += change * ~lesson.lying[:, tag]


def spikes(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    shape = lesson.told.shape
    struck = (rng.random(shape) < log_uniform(rng, 1e-4, 1e-3)) & analogue(lesson, expectations)
    sizes = log_uniform(rng, 0.05, 3, shape[0])[:, None] * rng.choice([-1, 1], shape[0])[:, None]
    lesson.add(struck * sizes * expectations.scales.span)


def gaps(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    shape = lesson.told.shape
    lesson.told[rng.random(shape if rng.random() < 0.5 else shape[0]) < log_uniform(rng, 0.002, 0.05)] = np.nan


def outage(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    length, count = lesson.told.shape
    for start in rng.integers(length, size=1 + length // 1500):
        lost = rng.random(count) < rng.choice([0.1, 0.3, 0.9, 1])
        lesson.told[start : start + int(log_uniform(rng, 3, 300)), lost] = np.nan


def rounding(lesson: Lesson, expectations: Expectations, rng: Random) -> None:
    """The live registers are coarser than the historian was."""
    scales = expectations.scales
    which = (rng.random(len(scales.span)) < rng.choice([0.2, 1])) & ~scales.is_status
    steps = (scales.span * log_uniform(rng, 0.003, 0.3, len(which)))[which]
    lesson.told[:, which] = np.round(lesson.told[:, which] / steps) * steps
    lesson.variance[which] = steps**2 / 12


TROUBLES: dict[Trouble, float] = {
    season: 0.5, unfamiliar: 0.4, saturation: 0.4, spikes: 0.2, gaps: 0.1, outage: 0.2, rounding: 0.06,
}  # fmt: skip
