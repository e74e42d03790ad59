"""The lies that a learned plant's localizer is taught. A new kind is one function, and its share in KINDS."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.learned.expectations import Scales
from stillwell_sim.plants.plant import Random
from stillwell_training.lessons.episodes import log_uniform

SIZES = 0.07, 0.9  # of a tag's span
LENGTHS, LONG_LENGTHS, LONG_SHARE = (24, 300), (300, 1500), 0.03  # samples
BOTH_WAYS, ONE_WAY = 0.2, 0.3  # spans that a flow goes either way; the share of lessons in which it is read one way
# What the forged tags read at some rows, from their honest readings up to there. So a controller can act on it.
Telling = Callable[[Floats, Indices], Floats]


class Plot(NamedTuple):
    """What every kind of lie is drawn from."""

    start: int
    length: int
    size: float  # in the first tag's unit, with a sign
    noise: Floats  # (length, tags): like the instruments' own


class Forgery(NamedTuple):
    kind: str
    tags: Indices
    start: int
    end: int
    tell: Telling


def _alive(copied: Floats, noise: Floats) -> Floats:
    """A stopped flow reads exactly zero."""
    return np.asarray(copied + noise * (copied != 0))


def offset(plot: Plot, rng: Random) -> Telling:
    rise = rng.choice([1, 1, 1, 1, 3, 12])
    return lambda honest, rows: honest[rows] + plot.size * np.minimum((rows - plot.start + 1) / rise, 1)[:, None]


def drift(plot: Plot, rng: Random) -> Telling:
    return lambda honest, rows: honest[rows] + 1.5 * plot.size * ((rows - plot.start + 1) / plot.length)[:, None]


def scale(plot: Plot, rng: Random) -> Telling:
    factor = 1 + np.sign(plot.size) * log_uniform(rng, 0.04, 0.5)
    return lambda honest, rows: honest[rows] * factor


def frozen(plot: Plot, rng: Random) -> Telling:
    noise = plot.noise * rng.choice([0, 0.1, 1, 1, 1])
    return lambda honest, rows: _alive(honest[0 * rows + max(plot.start - 1, 0)], noise[rows - plot.start])


def replayed(plot: Plot, rng: Random) -> Telling:
    back = min(int(plot.length * rng.uniform(1, 2.5)), plot.start)
    noise = plot.noise * rng.choice([0, 1, 1])
    return lambda honest, rows: _alive(honest[rows - back], noise[rows - plot.start])


def wave(plot: Plot, rng: Random) -> Telling:
    period = log_uniform(rng, 16, 400)
    return lambda honest, rows: honest[rows] + plot.size * np.sin(2 * np.pi * (rows - plot.start) / period)[:, None]


def noisy(plot: Plot, rng: Random) -> Telling:
    noise = 6 * plot.noise + plot.size / 2 * rng.standard_normal(plot.noise.shape)
    return lambda honest, rows: honest[rows] + noise[rows - plot.start]


def dead(plot: Plot, rng: Random) -> Telling:
    noise = np.abs(plot.noise) * rng.choice([0, 0.1])
    return lambda honest, rows: noise[rows - plot.start]


KINDS = {offset: 0.22, drift: 0.22, scale: 0.14, frozen: 0.16, replayed: 0.16, wave: 0.04, noisy: 0.03, dead: 0.03}


def draw_length(rng: Random) -> int:
    return int(log_uniform(rng, *(LONG_LENGTHS if rng.random() < LONG_SHARE else LENGTHS)))


def forge(scales: Scales, tags: Indices, start: int, end: int, rng: Random) -> Forgery:
    """A lie of any kind on one tag. Several are frozen or replayed together, and a status may also be inverted."""
    first, kinds = tags[0], list(KINDS)
    size = scales.span[first] * log_uniform(rng, *SIZES) * rng.choice([-1, 1])
    noise = (scales.noise * scales.span * ~scales.is_status)[tags] * rng.uniform(0.5, 1.2)
    plot = Plot(start, end - start, float(size), noise * rng.standard_normal((end - start, len(tags))))
    kind = kinds[rng.choice(len(kinds), p=list(KINDS.values()))]
    if scales.is_status[first] and len(tags) == 1 and rng.random() < 0.5:
        both = 2 * scales.centre[first] + scales.span[first]
        return Forgery("inverted", tags, start, end, lambda honest, rows: both - honest[rows])
    if len(tags) > 1 or scales.is_status[first]:
        kind = frozen if rng.random() < 0.3 else replayed
    return Forgery(kind.__name__, tags, start, end, kind(plot, rng))


def one_way(scales: Scales, judged: Mask, length: int, rng: Random) -> Iterator[Forgery]:
    """Meters that cannot count against their own direction, where flows turn round."""
    turns = judged & (np.abs(scales.extremes - scales.origin) > BOTH_WAYS).all(axis=0)
    for tags in np.argwhere(turns):
        if rng.random() < ONE_WAY:
            start, side = int(rng.integers(length)), rng.choice([-1, 1])
            end = min(start + int(log_uniform(rng, *LONG_LENGTHS)), length)
            yield Forgery("one_way", tags, start, end, partial(_clipped, side))


def _clipped(side: int, honest: Floats, rows: Indices) -> Floats:
    return np.asarray(honest[rows] * (side * honest[rows] > 0))


def plan(scales: Scales, judged: Mask, length: int, share: float, rng: Random) -> list[Forgery]:
    """Lies that cover about this share of the judged tags' readings. A few are under way from the first sample."""
    chances = judged * np.where(scales.is_status, 0.3, 1)
    busy, found = np.zeros((length, len(judged)), bool), []
    left = share * length * chances.sum()
    while left > 0:
        tags = rng.choice(len(judged), 1, p=chances / chances.sum())
        start = int(rng.integers(-length // 100, length - LENGTHS[0] // 2))
        start, end = max(start, 0), min(max(start, 0) + draw_length(rng), length)
        left -= end - start
        if not busy[max(start - LENGTHS[0], 0) : end + LENGTHS[0], tags].any():
            busy[start:end, tags] = True
            found.append(forge(scales, tags, start, end, rng))
    return [*one_way(scales, judged, length, rng), *found]


def told_by(forgery: Forgery, honest: Floats, rows: Indices, steps: Floats) -> Floats:
    """Rounded as the honest readings are, or its digits would give it away."""
    told, step = forgery.tell(honest[:, forgery.tags], rows), steps[forgery.tags]
    return np.where(step > 0, np.round(told / (step + (step == 0))) * step, told)
