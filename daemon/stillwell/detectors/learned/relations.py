"""A plant that was learned from history: for each sensor, one small equation in a few other tags, and its rules.

These are what an engineer reads, what the double insurance tests, and what drift is measured against. They have an
order in which each uses the present values of earlier sensors only, so no evidence is counted twice.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from stillwell.core.model import Floats, Indices, Mask, Model
from stillwell.detectors.learned.terms import ONE, Band, Brim, Form, Relation, Switch, forms, with_brims


class _Table(NamedTuple):
    """Every relation's terms end to end, with its target as one more."""

    forms: Indices  # (2, terms): of both factors
    tags: Indices
    centres: Floats
    weights: csr_array  # (relations, terms), which give its error
    targets: Indices  # (relations)
    gates: Indices  # -1 for none
    rests: Floats


@dataclass(frozen=True, eq=False)
class LearnedModel(Model):
    """Every sensor is also a state."""

    relations: tuple[Relation, ...]
    switches: tuple[Switch, ...]
    bands: tuple[Band, ...]
    brims: tuple[Brim, ...]
    typical: Floats  # (tags)
    spans: Floats  # (tags): each one's usual range; 0 if it never moved
    noise: Floats  # (m): the sd of a reading's own noise
    critical: Mask  # (m)
    zones: tuple[tuple[int, ...], ...] = ()  # the tags that were learned together, if the plant is large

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

    @cached_property
    def members(self) -> csr_array:
        """(tags, relations): 1 for each tie."""
        places = np.array([(tag, k) for tag, its in enumerate(self.ties) for k in its]).T
        return csr_array(
            coo_array((np.ones(len(places[0]), np.float32), places), (len(self.tags), len(self.relations)))
        )

    def witnesses(self, tag: int) -> Indices:
        return np.array(sorted({other for k in self.ties[tag] for other in self.involved(k)} - {tag}), np.intp)

    @cached_property
    def span(self) -> Floats:
        return self.spans[: len(self.sensors)]

    @property
    def critical_states(self) -> Mask:
        return self.critical

    @cached_property
    def unit(self) -> Floats:
        unit = self.noise.copy()
        unit[self._table.targets] = [each.sd for each in self.relations]
        return unit

    @property
    def reading_noise(self) -> Floats:
        return self.noise

    @property
    def usual(self) -> Floats:
        return self.typical

    @cached_property
    def sight(self) -> Floats:
        return np.eye(len(self.sensors))

    @property
    def relates_readings(self) -> bool:
        return True

    @cached_property
    def running(self) -> Floats:
        """A typical sample, with every status on."""
        m = len(self.sensors)
        return np.append(self.typical[:m], np.fmax(self.typical[m:], self.levels[1]))

    @cached_property
    def _coding(self) -> tuple[Floats, Floats, Floats]:
        low, high = np.hstack([np.full((2, len(self.sensors)), np.nan), self.levels])
        return np.nan_to_num(low), np.nan_to_num(high - low, nan=1), np.reshape(self.brims, (-1, 3))

    def coded(self, values: Floats) -> Floats:
        """Relations take every tag, with each status as 0 or 1 whatever its two values, and then each brim's status."""
        low, scale, brims = self._coding
        return with_brims((values - low) / scale, brims)

    @cached_property
    def _table(self) -> _Table:
        terms = [term for each in self.relations for term in ((each.target, ONE), *each.terms)]
        kinds, tags, centres = np.array(terms).transpose(2, 1, 0)
        weights = np.concatenate([np.append(1, -each.weights) for each in self.relations])
        starts = np.cumsum([0, *(len(each.terms) + 1 for each in self.relations)])
        return _Table(
            kinds.astype(np.intp),
            tags.astype(np.intp),
            centres,
            csr_array((weights, np.arange(len(terms)), starts)),
            np.array([each.target.tag for each in self.relations]),
            np.array([-1 if each.gate is None else each.gate for each in self.relations]),
            np.array([each.rest for each in self.relations]),
        )

    def _factors(self, now: Floats, before: Floats) -> Floats:
        """(2, terms, samples)"""
        table = self._table
        return np.asarray(forms(now.T, before.T)[table.forms, table.tags] - table.centres[..., None])

    def gates(self, coded: Floats) -> Floats:
        """(samples, relations): 1 while its gate is open or it has none, 0 while that is shut, and NaN if unknown."""
        return np.where(self._table.gates < 0, 1, coded[:, self._table.gates])

    def errors(self, now: Floats, before: Floats) -> Floats:
        """(samples, relations), from coded samples and those before them. NaN where a reading is missing."""
        table, gates, (first, second) = self._table, self.gates(now), self._factors(now, before)
        return np.where(gates == 0, now[:, table.targets] - table.rests, (table.weights @ (first * second)).T * gates)

    @cached_property
    def exposure(self) -> csr_array:
        """(relations, tags): the most that each error moves for a small error in each reading, in any usual state."""
        table, coded = self._table, self.coded(self.running[None])
        reach = np.append(self.spans, np.ones(len(self.brims)))[table.tags] * (table.forms != Form.ONE)
        others = (np.abs(self._factors(coded, coded)[..., 0]) + reach)[::-1]
        slopes = np.select([table.forms == Form.SQUARE, table.forms != Form.ONE], [2 * abs(coded[0, table.tags]), 1])
        return csr_array(abs(table.weights) @ self._by_tag(slopes * others))[:, : len(self.tags)]

    def _by_tag(self, slopes: Floats) -> coo_array:
        """(terms, coded tags), from the (2, terms) slopes in both factors."""
        tags = self._table.tags
        places = np.tile(np.arange(tags.shape[1]), 2), tags.ravel()
        return coo_array((slopes.ravel(), places), (tags.shape[1], len(self.tags) + len(self.brims)))

    def slopes(self, values: Floats) -> tuple[csr_array, csr_array]:
        """(relations, m): of each error in each sensor's reading, now and a sample ago, while these values hold."""
        table, coded, m = self._table, self.coded(values[None]), len(self.sensors)
        others, gates = self._factors(coded, coded)[::-1, :, 0], self.gates(coded)[0]
        now = np.isin(table.forms, [Form.NOW, Form.CHANGE]) + (table.forms == Form.SQUARE) * 2 * abs(
            coded[0, table.tags]
        )
        before = np.select([table.forms == Form.BEFORE, table.forms == Form.CHANGE], [1, -1])
        by_now, by_before = (csr_array(table.weights @ self._by_tag(each * others))[:, :m] for each in (now, before))
        resting = coo_array((1 - gates, (np.arange(len(gates)), table.targets)), (len(gates), m))
        return csr_array(by_now * gates[:, None] + resting), csr_array(by_before * gates[:, None])
