"""A plant that was learned from history: for each sensor, one small equation in a few other tags.

The equations have an order in which each uses the present values of earlier sensors only. So together they are one
probability distribution, by the chain rule, and no evidence is counted twice.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from stillwell.core import priors
from stillwell.core.model import HORIZON, Faults, Floats, Indices, Linearization, Mask, Model, Scene, some
from stillwell.core.terms import ONE, Band, Brim, Form, Relation, Switch, code, forms


class _Arrays:
    """The relations, padded to one length, so that a sample costs a fixed number of array operations."""

    def __init__(self, model: "LearnedModel") -> None:
        relations, count, m = model.relations, len(model.tags) + len(model.brims), len(model.sensors)
        r, width = len(relations), max((len(each.terms) for each in relations), default=0) + 1
        factors, self.weights, self.leverage = (
            np.zeros((r, width, 2, 3)),
            np.zeros((r, width)),
            np.zeros((r, width, width)),
        )
        self.by_input, self.switching, self.uses = np.zeros((3, r, count))
        for k, each in enumerate(relations):
            n = len(each.terms) + 1
            factors[k, :n], self.weights[k, :n] = [(each.target, ONE), *each.terms], np.append(1, -each.weights)
            self.leverage[k, 1:n, 1:n], self.uses[k, each.tags] = each.leverage, 1
            for table, given in ((self.by_input, each.noise.by_input), (self.switching, each.noise.switching)):
                table[k, list(given)] = list(given.values())
        form, tag, self.centre = factors[..., 0].astype(int), factors[..., 1].astype(int), factors[..., 2]
        self.place = form * count + tag
        self.cell = (np.arange(r)[:, None, None] * (m + 1) + np.minimum(tag, m)).ravel()  # inputs share a spare column
        self.targets, self.is_rate = tag[:, 0, 0], form[:, 0, 0] == Form.CHANGE
        self.lagged = np.isin(form, (Form.BEFORE, Form.CHANGE)).any(axis=(1, 2))
        self.slope_before = 1.0 * (form == Form.BEFORE) - (form == Form.CHANGE)
        self.slope_now, self.squared = 1.0 * np.isin(form, (Form.NOW, Form.CHANGE)), 2.0 * (form == Form.SQUARE)
        self.tag, self.lasting = tag, np.where(self.is_rate, 0.05, 0.5)
        self.gate = np.array([count if each.gate is None else each.gate for each in relations], np.intp)
        self.rest = np.array([each.rest for each in relations])
        noises = [each.noise for each in relations]
        self.white, self.coloured, self.pole, self.wander, self.offset, self.resting, self.by_size, self.level = (
            np.array([getattr(each, name) for each in noises])
            for name in ("white", "coloured", "pole", "wander", "offset", "resting", "by_size", "level")
        )
        self.sizes = np.array([each.sizes for each in noises]).reshape(r, 2).T
        self.inexact = (self.coloured + priors.HIDDEN_MISFIT * self.white) / (self.coloured + self.white)
        self.fresh = self.coloured * (1 - self.pole**2)
        (self.read,) = np.array([each.reading for each in noises]).nonzero()
        self.reading, self.eye = np.array([noises[k].reading for k in self.read]), np.eye(r)
        self.H = np.hstack([self.eye, self.eye, self.eye[:, self.read], -self.eye[:, self.read]])
        self.A, self.zero = np.zeros((2, self.H.shape[1]))
        self.A[:r], self.A[r : 2 * r] = self.pole, np.exp(-1 / model.samples(priors.WANDER_MEMORY_S, 2000, 10**9))
        self.wanders = np.diag(self.zero)
        self.wanders[r : 2 * r, r : 2 * r] = model.correlation * np.sqrt(np.outer(self.wander, self.wander))
        self.own = np.eye(m)[self.targets]


@dataclass(frozen=True, eq=False)
class LearnedModel(Model):
    """Every sensor is also a state.

    The filter's x is each relation's coloured error, each one's wander, and the readings' noise now and a sample ago.
    """

    relations: tuple[Relation, ...]
    correlations: tuple[Floats, ...]  # the diagonal blocks of `correlation`
    switches: tuple[Switch, ...]
    bands: tuple[Band, ...]
    brims: tuple[Brim, ...]
    unseen: Indices  # (k, 4): a status, 0 or 1, another status, 0 or 1: the pairs that the history never showed
    typical: Floats  # (tags)
    spans: Floats  # (tags): each one's usual range; 0 if it never moved
    extremes: Floats  # (2, m): the range of each sensor in the history
    floors: Floats  # (m): a lie smaller than this does not matter
    gradual_floors: Floats  # (m): the same for one that crept in; infinite if no lasting relation could show it
    noise: Floats  # (m): the sd of a reading's own noise
    critical: Mask  # (m)
    zones: tuple[tuple[int, ...], ...] = ()  # the tags that each owns. A plant that has any is never filtered whole

    @cached_property
    def correlation(self) -> Floats:
        """Of the relations' slow errors, which an unmeasured demand may share among several."""
        return np.asarray(block_diag(*self.correlations))

    def involved(self, relation: int) -> set[int]:
        """Its tags, with a brim's level in place of the brim."""
        count = len(self.tags)
        return {tag if tag < count else self.brims[tag - count].sensor for tag in self.relations[relation].tags}

    @cached_property
    def ties(self) -> list[list[int]]:
        """For each tag, the relations that involve it."""
        ties: list[list[int]] = [[] for _ in self.tags]
        for relation in range(len(self.relations)):
            for tag in self.involved(relation):
                ties[tag].append(relation)
        return ties

    def witnesses(self, tag: int) -> Indices:
        return np.array(sorted({other for k in self.ties[tag] for other in self.involved(k)} - {tag}), np.intp)

    @cached_property
    def span(self) -> Floats:
        return self.spans[: len(self.sensors)]

    @cached_property
    def _arrays(self) -> _Arrays:
        return _Arrays(self)

    @property
    def critical_states(self) -> Mask:
        return self.critical

    @cached_property
    def unit(self) -> Floats:
        unit = self.noise.copy()
        unit[[each.target.tag for each in self.relations]] = np.sqrt(
            [each.noise.white + each.noise.coloured + 2 * each.noise.reading for each in self.relations]
        )
        return unit

    @property
    def reading_noise(self) -> Floats:
        return self.noise

    @cached_property
    def least_variance(self) -> Floats:
        return self.noise**2

    @cached_property
    def unknown_variance(self) -> Floats:
        return (self.spans[: len(self.sensors)] + self.floors) ** 2

    def trusting(self, states: Floats, scene: Scene, inputs_before: Floats) -> Floats:
        return scene.readings

    @property
    def usual(self) -> Floats:
        return self.typical

    @cached_property
    def known_range(self) -> Floats:
        known = self.limits[:, : len(self.sensors)].copy()
        for sensor, *ends in self.bands:
            known[:, sensor] = ends
        return known

    @cached_property
    def sight(self) -> Floats:
        return np.eye(len(self.sensors))

    @cached_property
    def prior(self) -> tuple[Floats, Floats]:
        a = self._arrays
        sd = np.sqrt(np.append(a.coloured, a.offset))
        return a.zero, block_diag(
            np.kron(np.eye(2), self.correlation) * np.outer(sd, sd), np.diag(np.tile(a.reading, 2))
        )

    @cached_property
    def faults(self) -> Faults:
        """A change of the plant is an offset in one relation."""
        a, m = self._arrays, len(self.sensors)
        shows = np.append(a.uses[:, :m].any(axis=0), np.ones(len(self.relations), bool))
        floor = np.append(self.floors, [each.floor for each in self.relations])
        owners = np.eye(len(self.tags))[[*range(len(self.tags)), *(brim.sensor for brim in self.brims)]]
        near = np.vstack([owners[:m], a.uses @ owners]) > 0
        gradual = np.array([each.lasting for each in self.relations])
        cost = np.hstack([np.full((2, m), priors.LIE), [np.full(len(gradual), priors.CHANGE), gradual]])
        cost[1, m:] = np.minimum(gradual, np.where(a.is_rate & (gradual < priors.CHANGE), priors.BURST, np.inf))
        habitual = np.append(np.zeros(m, bool), gradual < priors.LIE)
        statuses = np.unique(a.gate[a.gate < len(self.tags)]) - m
        return Faults(
            None,
            np.eye(len(shows))[:, shows],
            cost,
            habitual,
            statuses,
            floor,
            np.append(self.gradual_floors, floor[m:]),
            self.spans[:m],
            near,
        )

    @cached_property
    def tails(self) -> Floats:
        return np.array([each.noise.tail for each in self.relations])

    @property
    def relates_readings(self) -> bool:
        return True

    @cached_property
    def _coding(self) -> tuple[Floats, Floats]:
        low, high = np.hstack([np.full((2, len(self.sensors)), np.nan), self.levels])
        return np.nan_to_num(low), np.nan_to_num(high, nan=1)

    def coded(self, values: Floats) -> Floats:
        return code(values, *self._coding, self.brims)

    def _evaluate(self, now: Floats, before: Floats) -> tuple[Floats, Floats, Floats]:
        """Each term's two factors, the terms, and whether each relation's gate is open."""
        a = self._arrays
        factors = forms(now, before).take(a.place) - a.centre
        return factors, factors[..., 0] * factors[..., 1], np.append(now, 1)[a.gate]

    def resting(self, values: Floats) -> Indices:
        a = self._arrays
        shut = np.append(self.coded(values), 1)[a.gate] == 0
        return np.asarray(a.targets[shut & (values[a.targets] == a.rest)])

    def adrift(self, x: Floats) -> Mask:
        m, r, faults = len(self.sensors), len(self.relations), self.faults
        return np.asarray(((np.abs(x[r : 2 * r]) > faults.floor[m:]) & ~faults.habitual[m:]).dot(faults.near[m:, :m]))

    def extrapolation(self, states: Floats) -> Floats:
        low, high = self.extremes
        return np.asarray(np.abs(states - states.clip(low, high)) / (high - low + self.floors))

    def _strayed(self, values: Floats, margin: float) -> Floats:
        """For each relation of a level that is at or above its history's range, plus that share of it, 1. Below, -1."""
        a, values, (low, high) = self._arrays, values[: len(self.sensors)], self.extremes
        reach = margin * (high - low) - 2 * priors.CORE * self.noise * (not margin)
        return np.asarray((1.0 * (values > high + reach) - (values < low - reach))[a.targets] * a.is_rate)

    def widening(self, now: Floats, before: Floats) -> Floats:
        """A relation errs more where it predicts more, and far more where its history has nothing like these values.

        A level that has stopped at the edge of its history's range, or strayed far beyond, may be at a brim.
        """
        a, (_, terms, running) = self._arrays, self._evaluate(self.coded(now), self.coded(before))
        leverage = np.vecdot(terms, (a.leverage @ terms[..., None])[..., 0]) * running
        predicted = terms[:, 0] - np.vecdot(terms, a.weights)
        stopped = self._strayed(now, 0) * (terms[:, 0] * predicted < predicted**2 / 2)
        beyond = (stopped + self._strayed(now, priors.STRAYED)) * predicted > 0
        misfit = (np.maximum(leverage, 1) ** priors.LEVERAGE_POWER - 1) * a.inexact
        unfamiliar = np.log1p(misfit + beyond * HORIZON * predicted**2 / a.white)
        return np.asarray(a.by_size * predicted.clip(*a.sizes) + unfamiliar)

    def _slopes(self, now: Floats, factors: Floats, running: Floats) -> tuple[Floats, Floats]:
        a, m = self._arrays, len(self.sensors)
        slope = factors[..., ::-1] * (a.weights * running[:, None])[..., None]
        by_now, by_before = (
            np.bincount(a.cell, (slope * each).ravel(), len(running) * (m + 1)).reshape(-1, m + 1)[:, :m]
            for each in (a.slope_now + a.squared * np.abs(now)[a.tag], a.slope_before)
        )
        return by_now + a.own * (1 - running)[:, None], np.asarray(by_before, float)

    def slopes(self, values: Floats) -> tuple[Floats, Floats]:
        """(relations, m): of each residual in each sensor's reading, now and a sample ago, while these values hold."""
        factors, _, running = self._evaluate(coded := self.coded(values), coded)
        return self._slopes(coded, factors, running)

    def linearize(self, scene: Scene, now: Floats, before: Floats) -> Linearization:
        a, m, now, before = self._arrays, len(self.sensors), self.coded(now), self.coded(before)
        factors, terms, running = self._evaluate(now, before)
        residual = np.where(running, np.vecdot(terms, a.weights), now[a.targets] - a.rest)

        by_now, by_before = self._slopes(now, factors, running)
        scale = np.exp(np.minimum(a.level + a.by_input.dot(now) + scene.widening, priors.WIDEST))
        switching = a.switching.dot(now != before)
        R = np.where(running, a.white * scale + switching, a.resting)
        if scene.doubt is not None or not scene.age:  # a relation that lacks one of its terms abstains
            lacking = a.lagged * (not scene.age)
            if scene.doubt is not None:
                lacking = lacking + a.uses[:, m : len(self.tags)].dot(scene.doubt > 0)
            R = R + lacking * self.spans[a.targets] ** 2
        Q, r, shock = a.wanders.copy(), len(running), np.sqrt(a.fresh * scale)
        Q[:r, :r] = self.correlation * np.outer(shock, shock) + a.eye * (switching * ~a.is_rate)
        np.fill_diagonal(Q[2 * r : 2 * r + len(a.read), 2 * r :], a.reading * scale[a.read])
        return Linearization(
            a.A, a.zero, Q, residual, a.H * running[:, None], R,
            np.hstack([by_now, a.eye * running]), np.hstack([by_before, 0 * a.eye]), a.lasting, len(a.read),
        )  # fmt: skip

    @cached_property
    def _still(self) -> Floats:
        """How far each tag that never moved may be from its value, and infinity for the others."""
        return np.where(self.spans > 0, np.inf, np.append(self.floors, np.zeros(len(self.inputs))))

    def is_novel(self, values: Floats, before: Floats, sd: Floats) -> bool:
        """A level that has strayed may meet a brim, which acts as a status never seen."""
        middle, width = self.extremes.mean(axis=0), np.ptp(self.extremes, axis=0)
        if some(self._strayed(before, priors.STRAYED)) or some(
            (sd > 0) & (np.abs(values[: len(sd)] - middle) > width * 0.55)
        ):
            return True
        if any(0 < sd[sensor] * 5 > (level - values[sensor]) * side for sensor, level, side in self.brims):
            return True
        coded, (first, one, second, other) = self.coded(values), self.unseen.T
        moved = np.abs(values - self.typical) > self._still
        return some(moved) or some((coded[first] == one) & (coded[second] == other))

    def broken_rules(self, values: Floats) -> Mask:
        broken = np.zeros(len(self.tags), bool)
        for status, sensor, low, high, low_value in self.switches:
            if values[sensor] > high if values[status] == low_value else values[sensor] < low:
                broken[[status, sensor]] = not np.isnan(values[status])
        for sensor, low, high in self.bands:
            broken[sensor] |= values[sensor] < low or values[sensor] > high
        return broken
