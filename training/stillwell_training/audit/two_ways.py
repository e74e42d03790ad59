"""Runs the learned detector's features and its observer forwards and backwards over a piece of a recording."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import Floats, Mask
from stillwell.detectors.learned import jumps, stillness
from stillwell.detectors.learned.expectations import Expectations
from stillwell.detectors.learned.features import BLOCK_READINGS, FEATURES, WINDOWED, View
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.observer import Observer
from stillwell.detectors.learned.outlook import VAGUE
from stillwell.detectors.learned.signals import Signal
from stillwell_training.audit.values import Estimates
from stillwell_training.fit import mlp
from stillwell_training.fit.calibrating import shipped_localizer
from stillwell_training.lessons.examples import GRAIN, in_grains, views
from stillwell_training.lessons.troubles import Lesson

WAYS = slice(None), slice(None, None, -1)
SHRUNK = 0.5  # so that a hidden unit fits in a byte
# The localizer was taught to pass over spikes and brief excursions, so these features also go around it.
_LASTING = np.r_[Signal.SIZES, Signal.RIVALRY, Signal.COMPANY, Signal.BENDS, Signal.OUTSIDE]
_AT_ONCE = np.r_[Signal.BEST, Signal.TESTIFIED, Signal.ERRORS]
_HELD = slice(WINDOWED, WINDOWED + jumps.COUNT + stillness.COUNT)  # so that a fault's two ends can be compared
PASSED = np.r_[_AT_ONCE, *(window * Signal.COUNT + _LASTING for window in range(4)), _HELD, FEATURES - 1]
WIDTH = mlp.HIDDEN[0] + len(PASSED)  # of what is seen each way


class TwoWays(NamedTuple):
    """Regressions that were fitted forwards in time, and others that were fitted backwards."""

    forwards: Expectations
    backwards: Expectations


def both_views(two: TwoWays, lesson: Lesson) -> Iterator[tuple[int, slice, View]]:
    """Each with its way, and its rows as counted that way. No tag is dropped."""
    for way, expectations in enumerate(two):
        told = lesson.told[WAYS[way]]
        for rows, view in views([expectations], replace(lesson, told=told, dropped=np.zeros(told.shape, bool))):
            yield way, rows, view


def seen(two: TwoWays, lesson: Lesson) -> tuple[NDArray[np.int8], Singles]:
    """The shipped localizer's first layer each way, as (samples, 2 WIDTH, tags) in steps of GRAIN; and the oddness."""
    (length, count), hidden = lesson.told.shape, mlp.HIDDEN[0]
    localizer = shipped_localizer()
    weights, biases = localizer[0].T * (SHRUNK / GRAIN), localizer[len(localizer) // 2][:, None] * (SHRUNK / GRAIN)
    found, oddness = np.empty((length, 2, WIDTH, count), np.int8), np.empty((2, length, count), np.float32)
    for way, rows, view in both_views(two, lesson):
        out = found[WAYS[way]][rows, way]
        out[:, :hidden] = (weights @ view.features + (biases + 0.5)).clip(0, 127)
        out[:, hidden:] = in_grains(view.features[:, PASSED])
        oddness[way, WAYS[way]][rows] = view.oddness
    found[:, 1, -1] *= np.sign(found[:, 0, -1])  # whether both ways see the reading off to one side
    return found.reshape(length, -1, count), oddness.max(axis=0)


def _observed(expectations: Expectations, readings: Singles) -> tuple[Singles, Singles]:
    observer, memory = Observer(expectations), Memory()
    blocks = np.array_split(readings, readings.size // (4 * BLOCK_READINGS + readings.shape[1]) + 1)
    estimates = [observer.estimate(memory, block, ~np.isnan(block))[:2] for block in blocks]
    value, sd = map(np.concatenate, zip(*estimates, strict=True))
    return value, sd


def estimated(two: TwoWays, values: Floats, wanted: Mask) -> Estimates:
    """The `wanted` readings, from both ends of each stretch of them and from their witnesses."""
    weighed, precisions = [], []
    for way, expectations in zip(WAYS, two, strict=True):
        value, sd = _observed(expectations, expectations.scales.scaled(np.where(wanted, np.nan, values))[way])
        precisions.append(1 / (sd[way] ** 2 + 1e-12))
        weighed.append(value[way] * precisions[-1])
    scales = two.forwards.scales
    sd = np.maximum(*precisions) ** -0.5  # both lean on the same witnesses, so two are little surer than one
    value = np.add(*weighed) / np.add(*precisions)
    value = np.where(scales.zero <= scales.extremes[0], np.maximum(value, scales.zero), value)
    unknown = np.where(wanted & (sd < VAGUE) & scales.moves, 0, np.nan)
    return Estimates(scales.centre + scales.span * value + unknown, scales.span * sd + unknown)
