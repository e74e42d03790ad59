"""The pruned observer: it estimates a tag that is missing or dropped, from the kept ones and its own trusted past.

Two kinds of estimate are weighed together. One starts from the last trusted value, and adds the changes that the
witnesses predict, so its error grows. The others are the regressions that need none of the tag's past.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.model import Mask, some
from stillwell.detectors.learned.expectations import (
    HORIZONS,
    LEVEL,
    REACH,
    RIVALS,
    SHORT,
    Columns,
    Expectations,
    apply,
    height,
)
from stillwell.detectors.learned.memory import Memory, Singles

TAIL = 2.6  # standard deviations, which 1% of errors pass
FOLLOWING = 384  # samples over which a regression's standing error is followed, while its tag is trusted
FOLLOWED = 1 / 3  # the error of that, as a share of it: all of it may have been a lie that was not yet named
DRIFTING = 32  # samples from which dead reckoning errs by a steady drift, and no longer as a random walk
WANDERING = 1024  # samples in which a regression that nothing confirms doubles its variance
EXTRAPOLATING = 0.2  # the error of an estimate, as a share of how far it is beyond its tag's range
UNKNOWN = 1.0  # spans: the sd of a tag of which nothing is known


class Estimate(NamedTuple):
    """Each is (samples, tags), and scaled."""

    value: Singles  # the reading, where that is trusted
    sd: Singles  # 0 there
    terms: Singles  # with trusted readings held through their gaps
    predicted: Singles  # from those


class Observer:
    def __init__(self, expectations: Expectations) -> None:
        self._expectations, count = expectations, expectations.count
        variance = (expectations.usual / TAIL) ** 2
        horizons = np.array(HORIZONS[SHORT:LEVEL], np.float32)[:, None, None]
        self._growth = (2 * variance[SHORT:LEVEL] / horizons).reshape(-1, count)  # in a sample, as of a random walk
        # A value that swings about errs far sooner than its long horizon says.
        self._early = np.maximum(self._growth, np.tile(self._growth[:RIVALS], (2, 1)))
        self._persistence = expectations.own_weights(Columns.of(count).own)[SHORT:LEVEL].reshape(-1, count)
        self._level_spread = expectations.spread[:2, LEVEL] / TAIL
        low, high = expectations.scales.extremes
        self._reach = (
            np.maximum(low - REACH, np.where(expectations.scales.zero <= low, expectations.scales.zero, -np.inf)),
            high + REACH,
        )
        self._least = variance[0].min(axis=0)
        self._alone = variance[0, -1], self._growth[RIVALS - 1]

    def begin(self, memory: Memory, which: Mask, value: Singles, sd: Singles) -> None:
        """These tags' latest readings were not to be trusted after all, and are taken to have been as given."""
        reckoned = memory["observer.reckoned"]
        memory["observer.reckoned"] = np.where(which, np.array([value, sd**2], np.float32), reckoned)

    def estimate(self, memory: Memory, readings: Singles, trusted: Mask) -> Estimate:
        expectations = self._expectations
        held = memory.latest("observer.held", readings, trusted)
        unread = memory.latest("observer.unread", np.zeros_like(trusted), trusted, True)
        age = memory.streak("observer.age", ~trusted)
        terms = expectations.scales.terms(memory, "observer", held, held, expectations.pairs)
        predicted = expectations.predicted(terms)

        stale = age
        if some(age):
            first, further = self._alone
            stale = np.minimum(np.sqrt(first * (age > 0) + further * age) + unread, UNKNOWN)
        stale = np.maximum(stale, memory.previous("observer.stale", stale))  # its step on coming back is false too
        doubt = np.zeros_like(predicted)
        if some(stale):
            doubt = apply(expectations.exposure.change, stale).reshape(predicted.shape) ** 2
        level = height(predicted, expectations.scales.extremes)
        honest = (self._level_spread[0] + self._level_spread[1] * level[:, None]) ** 2

        limit = 3 * expectations.usual[LEVEL]
        misses = np.minimum(np.maximum(held[:, None] - predicted[:, LEVEL], -limit), limit)
        rates = trusted[:, None] * (doubt[:, LEVEL] < honest) * np.float32(1 / FOLLOWING)
        offsets = memory.leaky("observer.offset", rates * misses, 1 - rates)
        levels = predicted[:, LEVEL] + offsets

        if not some(age):
            memory["observer.reckoned"] = np.stack([readings[-1], np.zeros_like(readings[-1])])
            return Estimate(readings, np.zeros_like(readings), terms, predicted)
        reckoned, variance = self._reckoned(memory, held, age, terms, predicted, doubt)
        values = np.concatenate([levels, reckoned[:, None]], axis=1)
        level_variance = honest * (1 + age[:, None] / WANDERING) + doubt[:, LEVEL]
        variances = np.concatenate([level_variance, (variance + self._least + unread)[:, None]], axis=1)
        values = np.minimum(np.maximum(values, self._reach[0]), self._reach[1])
        # Their errors are far from independent, so the best all but decides, and the sd is no better than its own.
        weights = (variances.min(axis=1, keepdims=True) / variances) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        value = (weights * values).sum(axis=1)
        low, high = expectations.scales.extremes
        beyond = EXTRAPOLATING * (value - np.minimum(np.maximum(value, low), high))
        followed = FOLLOWED * (weights[:, :-1] * offsets).sum(axis=1)
        sd = np.sqrt((weights * (variances + (values - value[:, None]) ** 2)).sum(axis=1) + beyond**2 + followed**2)
        return Estimate(np.where(trusted, readings, value), np.where(trusted, 0, sd), terms, predicted)

    def _reckoned(
        self, memory: Memory, held: Singles, age: Singles, terms: Singles, predicted: Singles, doubt: Singles
    ) -> tuple[Singles, Singles]:
        """Dead reckoning with its variance, in each sample by the regression that then adds the least."""
        trusted = age == 0
        count, shape = self._expectations.count, (len(held), *self._growth.shape)
        ages = age[:, None]
        growth = np.where(ages < DRIFTING, self._early, self._growth) * (1 + ages / DRIFTING) + doubt[
            :, SHORT:LEVEL
        ].reshape(shape)
        drive = predicted[:, SHORT:LEVEL].reshape(shape) - self._persistence * terms[:, None, :count]
        rows, best, tags = np.arange(len(held))[:, None], growth.argmin(axis=1), np.arange(count)
        persistence = np.where(trusted, 0, np.minimum(self._persistence[best, tags], 1))
        added = np.stack([np.where(trusted, held, drive[rows, best, tags]), growth[rows, best, tags] * ~trusted], 1)
        # The variance never settles, since nothing confirms that the plant still runs as it did.
        keep = np.stack([persistence, ~trusted], axis=1, dtype=np.float32)
        found = memory.leaky("observer.reckoned", added, keep)
        return found[:, 0], found[:, 1]
