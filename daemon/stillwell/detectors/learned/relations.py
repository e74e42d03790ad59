"""A plant that was learned from history: for each sensor, one small equation in a few other tags.

The equations have an order in which each uses the present values of earlier sensors only. So together they are one
probability distribution, by the chain rule, and no evidence is counted twice.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from stillwell.core.model import Faults, Floats, Indices, Linearization, Mask, Model, Scene, dense
from stillwell.detectors.given import priors, tables
from stillwell.detectors.learned.terms import Band, Brim, Coding, Relation, Switch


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
    def _coding(self) -> Coding:
        low, high = np.hstack([np.full((2, len(self.sensors)), np.nan), self.levels])
        return Coding.of(np.nan_to_num(low), np.nan_to_num(high, nan=1), self.brims)

    @cached_property
    def _tables(self) -> tuple[tables.Table, tables.Errors]:
        return tables.tabulate(self.relations, self._coding, self.correlation, self.extremes, self.spans, self.noise)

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

    def trusting(self, states: Floats, scene: Scene, before: Floats) -> Floats:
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
        rows = self._tables[0].rows
        sd = np.sqrt(np.append(rows["coloured"], [each.noise.offset for each in self.relations]))
        readings = np.tile(rows["reading"][rows["reading"] > 0], 2)
        covariance = block_diag(np.kron(np.eye(2), self.correlation) * np.outer(sd, sd), np.diag(readings))
        return np.zeros(len(covariance)), covariance

    @cached_property
    def faults(self) -> Faults:
        """A change of the plant is an offset in one relation."""
        rows, uses, m = self._tables[0].rows, self._tables[1].uses, len(self.sensors)
        shows = np.append(uses[:, :m].any(axis=0), np.ones(len(self.relations), bool))
        floor = np.append(self.floors, [each.floor for each in self.relations])
        owners = np.eye(len(self.tags))[[*range(len(self.tags)), *(brim.sensor for brim in self.brims)]]
        near = np.vstack([owners[:m], uses @ owners]) > 0
        gradual = np.array([each.lasting for each in self.relations])
        cost = np.hstack([np.full((2, m), priors.LIE), [np.full(len(gradual), priors.CHANGE), gradual]])
        cost[1, m:] = np.minimum(gradual, np.where(rows["is_rate"] & (gradual < priors.CHANGE), priors.BURST, np.inf))
        habitual = np.append(np.zeros(m, bool), gradual < priors.LIE)
        statuses = np.unique(rows["gate"][(rows["gate"] >= 0) & (rows["gate"] < len(self.tags))]) - m
        return Faults(
            np.full(len(shows), -1),
            dense(np.eye(len(shows))[:, shows]),
            np.empty(0, np.intp),
            cost,
            habitual,
            statuses,
            floor,
            np.append(self.gradual_floors, floor[m:]),
            dense(self.span),
            near,
        )

    @cached_property
    def tails(self) -> Floats:
        return np.array([each.noise.tail for each in self.relations])

    @property
    def relates_readings(self) -> bool:
        return True

    def coded(self, values: Floats) -> Floats:
        return self._coding.code(values)

    def resting(self, values: Floats) -> Mask:
        return tables.resting(self._tables[0], values, len(self.sensors))

    @cached_property
    def _drifts(self) -> tuple[Floats, Mask]:
        """The wander of each relation that matters, and its sensors."""
        m, faults = len(self.sensors), self.faults
        return np.where(faults.habitual[m:], np.inf, faults.floor[m:]), faults.near[m:, :m]

    def adrift(self, x: Floats) -> Mask:
        (floor, sensors), r = self._drifts, len(self.relations)
        return np.asarray((np.abs(x[r : 2 * r]) > floor).dot(sensors))

    def extrapolation(self, states: Floats) -> Floats:
        low, high = self.extremes
        return np.asarray(np.maximum(np.maximum(low - states, states - high), 0) / (high - low + self.floors))

    def widening(self, now: Floats, before: Floats) -> Floats:
        return tables.widening(self._tables[0], now, before)

    def slopes(self, values: Floats) -> tuple[Floats, Floats]:
        """(relations, m): of each residual in each sensor's reading, now and a sample ago, while these values hold."""
        _, now, before = tables.residuals(self._tables[0], dense(values), dense(values), m := len(self.sensors))
        return now[:, :m], before[:, :m]

    @cached_property
    def _motion(self) -> tuple[Floats, Floats, Floats]:
        """A Linearization's `A`, `drive` and `lasting`."""
        rows, r, drive = self._tables[0].rows, len(self.relations), self.prior[0]
        A, read = np.zeros((len(drive), len(drive))), int(np.count_nonzero(rows["reading"]))
        forgetting = np.exp(-1 / self.samples(priors.WANDER_MEMORY_S, 2000, 10**9))
        A[: 2 * r, : 2 * r] = np.diag(np.append(rows["pole"], np.full(r, forgetting)))
        A[2 * r + read :, 2 * r : 2 * r + read] = np.eye(read)
        return A, drive, np.where(rows["is_rate"], 0.05, 0.5)

    def linearize(self, scene: Scene, now: Floats, before: Floats) -> Linearization:
        (table, errors), (A, drive, lasting) = self._tables, self._motion
        residual, by_now, by_before = tables.residuals(table, now, before, len(self.sensors))
        Q, H, R = tables.noises(table, errors, scene, now, before, len(A))
        return Linearization(A, drive, Q, residual, H, R, by_now, by_before, self.tails, lasting)

    @cached_property
    def _familiar(self) -> tables.Familiar:
        still = np.where(self.spans > 0, np.inf, np.append(self.floors, np.zeros(len(self.inputs))))
        return tables.Familiar(
            dense(self.typical), still, dense(self.extremes), np.array(self.unseen, np.intp, order="C")
        )

    def is_novel(self, values: Floats, before: Floats, sd: Floats) -> bool:
        return tables.is_novel(self._tables[0], self._familiar, values, before, sd)

    def broken_rules(self, values: Floats) -> Mask:
        broken, row = np.zeros(len(self.tags), bool), values.tolist()
        for each in self.switches:
            if each.broken(row[each.status], row[each.sensor]):
                broken[[each.status, each.sensor]] = True
        for sensor, low, high in self.bands:
            if row[sensor] < low or row[sensor] > high:
                broken[sensor] = True
        return broken
