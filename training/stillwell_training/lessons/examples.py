"""Puts lies and troubles into a stretch of readings, and keeps some of what the localizer would see of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, label

from stillwell.core.model import Indices, Mask
from stillwell.detectors.learned.expectations import Expectations, Scales
from stillwell.detectors.learned.features import BLOCK_READINGS, Features, View
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell_sim.plants.plant import Random
from stillwell_training.fit.expectations import folds_of
from stillwell_training.lessons import lies
from stillwell_training.lessons.episodes import log_uniform
from stillwell_training.lessons.troubles import TROUBLES, Lesson, Trouble

MATERIAL = 0.05  # of a tag's span. A reading that is less false than this teaches nothing either way
LYING_SHARES = 0.02, 0.08  # of a lesson's readings, at the least and the most
KEPT_LIES, KEPT_CALM, KEPT_ODD = 0.2, 0.008, 0.12  # the chances that a reading becomes an example
LIE_WEIGHT = 0.6
CAUGHT, WRONGED = 0.6, 0.15  # for each lie: the chances that its tag is dropped, and that an honest one is
DROP_STEP = 8  # samples. Drops begin and end at multiples of it, as each such moment ends a block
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
    lesson: Lesson, expectations: Expectations, judged: Mask, rng: Random, more: Sequence[lies.Forgery] = (),
    troubles: Mapping[Trouble, float] = TROUBLES,
) -> Lesson:  # fmt: skip
    """With troubles and lies of every kind, besides any that it has and `more`."""
    lesson, scales = lesson.copy(), expectations.scales
    for trouble, chance in troubles.items():
        if rng.random() < chance:
            trouble(lesson, expectations, rng)
    before = lesson.told.copy()
    steps = np.maximum(scales.resolution * scales.span, np.sqrt(12 * lesson.variance))
    for each in (*more, *lies.plan(scales, judged, len(before), rng.uniform(*LYING_SHARES), rng)):
        rows = np.arange(each.start, each.end)
        if not lesson.lying[rows[:, None], each.tags].any():
            lesson.told[rows[:, None], each.tags] = lies.told_by(each, before, rows, steps)
            lesson.lying[rows[:, None], each.tags] = True
    return pruned(lesson, rng)


def pruned(lesson: Lesson, rng: Random) -> Lesson:
    """Some liars are dropped until a little after their lies, and a few honest tags for a while.

    The localizer must also judge a tag that is dropped, and its neighbours, which then lean on its estimate.
    """
    dropped, (length, count) = np.zeros_like(lesson.lying), lesson.lying.shape
    spells = []
    for rows, tags in find_objects(label(lesson.lying, [[0, 1, 0]] * 3)[0]):
        if rng.random() < CAUGHT:
            delay = log_uniform(rng, 1, rows.stop - rows.start)
            spells.append((tags.start, rows.start + delay, rows.stop + log_uniform(rng, 2, 40)))
        if rng.random() < WRONGED:
            start = rng.integers(length)
            spells.append((rng.integers(count), start, start + log_uniform(rng, 8, 100)))
    for tag, *ends in spells:
        start, end = DROP_STEP * np.ceil(np.divide(ends, DROP_STEP)).astype(int)
        dropped[start:end, tag] = True
    return replace(lesson, dropped=dropped)


def views(folds: Sequence[Expectations], lesson: Lesson) -> Iterator[tuple[slice, View]]:
    """From a fresh start. Each of the `folds` judges an equal part of the lesson, in turn."""
    scales, memory, count = folds[0].scales, Memory(), lesson.told.shape[1]
    scales = scales if lesson.familiar is None else replace(scales, extremes=lesson.familiar)
    readings, rounding = scales.scaled(lesson.told), scales.rounding(lesson.variance)
    dropped, turns = np.zeros(count, bool), 1 + np.flatnonzero(np.diff(lesson.dropped, axis=0).any(axis=1))
    for expectations, fold in zip(folds, folds_of(len(readings), len(folds)), strict=True):
        features = Features(replace(expectations, scales=scales))
        edges = [fold.start, *turns[(turns > fold.start) & (turns < fold.stop)], fold.stop]
        for first, last in pairwise(edges):
            features.restore(memory, dropped & ~lesson.dropped[first])
            features.drop(memory, lesson.dropped[first] & ~dropped)
            dropped = lesson.dropped[first]
            for start in range(first, last, length := BLOCK_READINGS // count + 1):
                rows = slice(start, min(start + length, last))
                yield rows, features.view(memory, readings[rows], dropped, rounding)


def in_grains(features: NDArray[Any]) -> NDArray[np.int8]:
    return np.asarray(np.rint(features / GRAIN).clip(-127, 127), np.int8)


def sizes_of(lesson: Lesson, scales: Scales, judged: Mask) -> Singles:
    """Of each reading's lie, in spans. NaN for one that teaches nothing."""
    sizes = (np.abs(lesson.told - lesson.honest) / scales.span).astype(np.float32)
    return np.where(judged & (~lesson.lying | (sizes > MATERIAL)), sizes, np.nan)


def chances_of(lying: Mask, oddness: Singles) -> Singles:
    """Honest readings that look odd teach the most, so more of those are kept, and each weighs less."""
    return np.where(lying, KEPT_LIES, KEPT_CALM + KEPT_ODD * np.minimum(oddness, 1) ** 4)


def sampled(
    features: NDArray[Any], lying: Mask, sizes: Singles, chances: Singles, rng: Random, share: float = 1
) -> Examples:
    """Each reading is kept by that share of its chance. Its features are as they were given."""
    kept = rows, tags = np.nonzero(~np.isnan(sizes) & (rng.random(chances.shape) < share * chances))
    weights = (np.where(lying[kept], LIE_WEIGHT, 1) * KEPT_ODD / chances[kept]).astype(np.float32)
    return Examples(features[rows, :, tags], lying[kept], weights, rows, tags, sizes[kept])


def examples_of(folds: Sequence[Expectations], lesson: Lesson, judged: Mask, rng: Random, share: float = 1) -> Examples:
    sizes, parts = sizes_of(lesson, folds[0].scales, judged), []
    for rows, view in views(folds, lesson):
        lying = lesson.lying[rows]
        part = sampled(view.features, lying, sizes[rows], chances_of(lying, view.oddness), rng, share)
        parts.append(part._replace(features=in_grains(part.features), rows=rows.start + part.rows))
    return Examples.joined(parts)
