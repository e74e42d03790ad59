"""Puts lies and troubles into a stretch of readings, and keeps some of what the localizer would see of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import Indices, Mask
from stillwell.detectors.learned.expectations import Expectations
from stillwell.detectors.learned.features import BLOCK_READINGS, Features, View
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell_sim.plants.plant import Random
from stillwell_training.fit.expectations import folds_of
from stillwell_training.lessons import lies
from stillwell_training.lessons.troubles import TROUBLES, Lesson

MATERIAL = 0.05  # of a tag's span. A reading that is less false than this teaches nothing either way
LYING_SHARES = 0.02, 0.08  # of a lesson's readings, at the least and the most
KEPT_LIES, KEPT_CALM, KEPT_ODD = 0.2, 0.008, 0.12  # the chances that a reading becomes an example
LIE_WEIGHT = 0.6
GRAIN = np.float32(1 / 20)


class Examples(NamedTuple):
    """A row for each of some readings. With their weights they stand for all of a lesson's."""

    features: NDArray[np.int8]  # in steps of GRAIN
    lying: Mask
    weights: Singles
    rows: Indices
    tags: Indices
    sizes: Singles  # of the lie, in spans

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def taken(self, which: Indices | Mask) -> "Examples":
        return Examples._make(each[which] for each in self)


def falsified(
    lesson: Lesson, expectations: Expectations, judged: Mask, rng: Random, more: Sequence[lies.Forgery] = ()
) -> Lesson:
    """With troubles and lies of every kind, besides any that it has and `more`."""
    lesson, scales = lesson.copy(), expectations.scales
    for trouble, chance in TROUBLES.items():
        if rng.random() < chance:
            trouble(lesson, expectations, rng)
    before = lesson.told.copy()
    steps = np.maximum(scales.resolution * scales.span, np.sqrt(12 * lesson.variance))
    for each in (*more, *lies.plan(scales, judged, len(before), rng.uniform(*LYING_SHARES), rng)):
        rows = np.arange(each.start, each.end)
        if not lesson.lying[rows[:, None], each.tags].any():
            lesson.told[rows[:, None], each.tags] = lies.told_by(each, before, rows, steps)
            lesson.lying[rows[:, None], each.tags] = True
    return lesson


def views(folds: Sequence[Expectations], lesson: Lesson) -> Iterator[tuple[slice, View]]:
    """From a fresh start, with no tag dropped. Each of the `folds` judges an equal part of the lesson, in turn."""
    scales, memory, count = folds[0].scales, Memory(), lesson.told.shape[1]
    scales = scales if lesson.familiar is None else replace(scales, extremes=lesson.familiar)
    readings, rounding = scales.scaled(lesson.told), scales.rounding(lesson.variance)
    for expectations, fold in zip(folds, folds_of(len(readings), len(folds)), strict=True):
        features = Features(replace(expectations, scales=scales))
        for start in range(fold.start, fold.stop, length := BLOCK_READINGS // count + 1):
            rows = slice(start, min(start + length, fold.stop))
            yield rows, features.view(memory, readings[rows], np.zeros(count, bool), rounding)


def examples_of(folds: Sequence[Expectations], lesson: Lesson, judged: Mask, rng: Random, share: float = 1) -> Examples:
    """Honest readings that look odd teach the most, so more of those are kept, and each weighs less."""
    sizes = (np.abs(lesson.told - lesson.honest) / folds[0].scales.span).astype(np.float32)
    usable = judged & ~np.isnan(sizes) & (~lesson.lying | (sizes > MATERIAL))
    parts = []
    for rows, view in views(folds, lesson):
        chances = share * np.where(
            lesson.lying[rows], KEPT_LIES, KEPT_CALM + KEPT_ODD * np.minimum(view.oddness, 1) ** 4
        )
        kept = times, tags = np.nonzero(usable[rows] & (rng.random(chances.shape) < chances))
        lying = lesson.lying[rows][kept]
        weights = (np.where(lying, LIE_WEIGHT, 1) * share * KEPT_ODD / chances[kept]).astype(np.float32)
        parts.append(
            Examples(
                np.rint(view.features[times, :, tags] / GRAIN).clip(-127, 127).astype(np.int8),
                lying,
                weights,
                rows.start + times,
                tags,
                sizes[rows][kept],
            )
        )
    return Examples.joined(parts)
