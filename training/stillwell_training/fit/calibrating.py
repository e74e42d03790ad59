"""Tunes the shipped localizer on lies in a plant's own history, and measures how far to believe it of each tag.

Every stretch is judged by regressions that were fitted without it, and by a network that was tuned without it.
"""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.resources import files
from typing import Any

import numpy as np
from scipy.ndimage import minimum_filter1d
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from stillwell.core.model import Floats
from stillwell.core.pruning import Rule
from stillwell.detectors.learned.calibration import Calibration, discounted
from stillwell.detectors.learned.expectations import LEVEL, LONG, Expectations
from stillwell.detectors.learned.features import BLOCK_READINGS
from stillwell.detectors.learned.insurance import Insurance
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.storage.bundle import LOCALIZER
from stillwell.storage.networks import as_localizer
from stillwell.units import MONTH_S
from stillwell_training.fit import mlp
from stillwell_training.fit.expectations import FOLDS
from stillwell_training.fit.switches import patience
from stillwell_training.history.cleaning import Cleaned
from stillwell_training.lessons.examples import Examples, examples_of, falsified, views
from stillwell_training.lessons.lies import SIZES, Forgery
from stillwell_training.lessons.troubles import Lesson
from stillwell_training.workers import Spread

SHIPPED = files("stillwell_training") / "shipped"
EXAMPLES = "examples.npz"  # some of those that the shipped localizer learned from
LESSON_READINGS, SAMPLE_COST, MOST_PASSES = 12_000_000, 50, 24  # that lessons may hold; a sample costs so many more
TUNING, MOST_TUNING, RATE = 5, 1_000_000, 1e-3  # times that each example is shown, and the most showings
SHIPPED_SHARE = 0.25  # of those, so that it does not forget what a history lacks: closed loops, and changes
LYING = 0.01  # the share of lies among the readings at which the confidence is the precision
NAMING, USUAL_TAGS = -0.3, 40  # the least log-odds from which a plant of so many tags keeps to one alarm a month
SPARED = 0.14  # of the lies that this names, which are given up for a margin. It is wide where the evidence is strong
RELIABLY, UNCHECKED = 0.8, 0.8  # the share of the lies of a size that must be named; the spans from which it is no use
TOLERATED = 1.5  # times the history's largest error, from which one of USUAL_TAGS relations is broken once a month
TAIL_INDEX = 10  # an error that is x times as large is x to this power times as rare
Concealing = Callable[[Lesson, np.random.Generator], list[Forgery]]


@dataclass(frozen=True)
class Fitted:
    history: Cleaned  # with its readings as they would be today
    model: LearnedModel
    expectations: Expectations
    folds: Singles  # the expectations' weights without each fold of the history

    def held_out(self) -> list[Expectations]:
        return [replace(self.expectations, weights=each) for each in self.folds]


@cache
def shipped_localizer() -> mlp.Layers:
    """Its arrays are shared, so they are not to be changed."""
    return mlp.layers_of((SHIPPED / LOCALIZER).read_bytes())


def shipped() -> tuple[mlp.Layers, Examples]:
    with np.load(io.BytesIO((SHIPPED / EXAMPLES).read_bytes())) as arrays:
        return shipped_localizer(), Examples(**arrays)


def _lessons(fitted: Fitted, passes: int, share: float, concealing: Concealing | None, seed: list[int]) -> Examples:
    history, folds, rng, found = fitted.history, fitted.held_out(), np.random.default_rng(seed), []
    for _ in range(passes):
        lesson = Lesson.of(history.values)
        lesson = falsified(
            lesson, fitted.expectations, history.judged, rng, concealing(lesson, rng) if concealing else []
        )
        found.append(examples_of(folds, lesson, history.judged, rng, share))
    return Examples.joined(found)


def _tuned(examples: Examples, seed: list[int]) -> mlp.Layers:
    layers, others = shipped()
    count, sets = (
        min(TUNING * len(examples.lying), MOST_TUNING),
        [(examples, 1 - SHIPPED_SHARE), (others, SHIPPED_SHARE)],
    )
    return mlp.train(layers, sets, count, RATE, np.random.default_rng(seed)) if len(examples.lying) else layers


def _honest_odds(fitted: Fitted, networks: list[mlp.Layers]) -> Singles:
    """Of each reading of the history; minus infinity where there is none, or its tag is never named."""
    history, localizers = fitted.history, [as_localizer(mlp.graph_of(each)) for each in networks]
    odds = np.empty(history.values.shape, np.float32)
    for rows, view in views(fitted.held_out(), Lesson.of(history.values)):
        odds[rows] = localizers[_half(rows.stop - 1, len(odds))](view.features)[:, 0]
    return np.where(history.judged & ~np.isnan(history.values), odds, -np.inf)


def _half(rows: Any, length: int) -> Any:
    """Which of the two networks is tuned without these rows."""
    return rows * FOLDS // length % 2


def _confidence(honest: Singles, examples: Examples, odds: Singles) -> Floats:
    """Each tag's precision. Every reading counts as named by the chance that the localizer gives it."""
    count, lies = honest.shape[1], examples.lying
    chances = expit(odds[lies])
    usual = chances.mean() if lies.any() else 0.5
    recall = (np.bincount(examples.tags[lies], chances, count) + 20 * usual) / (
        np.bincount(examples.tags[lies], None, count) + 20
    )
    false = (expit(honest).sum(axis=0) + 0.01) / (np.isfinite(honest).sum(axis=0) + 1)
    return np.asarray(LYING * recall / (LYING * recall + (1 - LYING) * false))


def _smallest(expectations: Expectations, examples: Examples, named: Floats) -> Floats:
    """The multiple of its lasting error from which a lie was reliably named is one for the whole plant."""
    error = (expectations.usual * np.sqrt(expectations.steady))[[LONG, LEVEL], 0].min(axis=0)
    lies = examples.lying & ~expectations.scales.is_status[examples.tags]
    multiples, named = (examples.sizes / error[examples.tags])[lies], named[lies]
    for multiple in np.geomspace(1, 2.5, 7):
        if (about := multiples > multiple).any() and named[about].mean() >= RELIABLY:
            break
    smallest = np.maximum(multiple * error, SIZES[0])
    return np.where((smallest < UNCHECKED) & expectations.scales.moves, smallest, np.inf)


def _tolerance(model: LearnedModel, values: Floats, alarms_a_month: float) -> Floats:
    """A relation is broken when it errs by more than its floor, and by more than the history ever made it for long.

    The more relations there are and the shorter the history, the sooner one of them honestly sets a new record.
    """
    insurance, memory, largest = Insurance(model, np.ones((1, len(model.relations)))), Memory(), 0.0
    for start in range(0, len(values), length := 8 * BLOCK_READINGS // len(model.tags) + 16):
        means = insurance.mean_errors(memory, values[start : start + length])[0]
        largest = np.maximum(largest, minimum_filter1d(means, 2, axis=0).max(axis=0))
    floors = np.array([each.floor if each.is_tight else np.inf for each in model.relations])
    records = np.isfinite(floors).sum() * MONTH_S / (len(values) * model.period_s)
    excess = max(records / (USUAL_TAGS * alarms_a_month), 1) ** (1 / TAIL_INDEX)
    return np.asarray(np.maximum(TOLERATED * excess * largest, floors), float)


def calibrate(
    fitted: Fitted, alarms_a_month: float, seed: int, spread: Spread = map, concealing: Concealing | None = None
) -> tuple[Calibration, bytes]:
    """With the localizer. The work is `spread` in two equal parts."""
    history, expectations, (length, count) = fitted.history, fitted.expectations, fitted.history.values.shape
    affordable = LESSON_READINGS / (length * (count + SAMPLE_COST))
    passes, seeds = max(round(min(affordable, MOST_PASSES) / 2), 1), [[seed, 0], [seed, 1]]
    lessons: Iterable[Examples] = spread(partial(_lessons, fitted, passes, min(affordable, 1), concealing), seeds)
    examples = Examples.joined(list(lessons))
    halves = _half(examples.rows, length)
    networks = list(spread(_tuned, [examples.taken(halves != k) for k in (0, 1)], seeds))
    odds = np.empty(len(halves), np.float32)
    for k, network in enumerate(networks):
        odds[halves == k] = mlp.log_odds(network, examples.taken(halves == k))
    honest = _honest_odds(fitted, networks)

    confidence = _confidence(honest, examples, odds)
    odds += discounted(confidence)[examples.tags]
    threshold = NAMING + np.log(max(history.judged.sum() / USUAL_TAGS, 1) / alarms_a_month)
    if (named := odds[examples.lying & (odds > threshold)]).size:
        threshold = np.quantile(named, SPARED)
    line = _line(odds, examples)
    calibration = Calibration(
        Rule.RISK,
        expectations,
        confidence,
        line,
        float(threshold),
        _smallest(expectations, examples, odds > threshold),
        patience(history.values[:, : len(history.sensors)]),
        _tolerance(fitted.model, history.values, alarms_a_month),
    )
    return calibration, mlp.graph_of([(first + second) / 2 for first, second in zip(*networks, strict=True)])


def _line(odds: Singles, examples: Examples) -> Floats:
    """The slope and the intercept that make these log-odds true, by Platt's scaling."""
    if examples.lying.all() or not examples.lying.any():
        return np.array([1.0, 0.0])
    fit = LogisticRegression().fit(odds[:, None], examples.lying, examples.weights)
    return np.array([max(fit.coef_[0, 0], 0.1), fit.intercept_[0]])
