"""The talk's double insurance: a plain test of the tight relations and the rules, which owes nothing to the localizer.

An attacker who fools the network must still obey the physics.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from stillwell.core.model import Floats, Mask, some
from stillwell.detectors.learned import modes
from stillwell.detectors.learned.expectations import apply
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.terms import Form, Switch

WINDOWS = (1, 12)  # samples over which each relation's error is averaged
LATELY = 3  # samples, whose mean must be half of the longer one, or a break would long outlast its cause
RATES = 1 / np.array([*WINDOWS, LATELY], np.float32).reshape(1, -1, 1)
FOLLOWED_S = 2 * 86_400  # the time constant with which a relation's wander is followed, as far as its floor
BROKEN_S = 3 * 3600  # for which a rule stays broken, as it is tested only once in a cycle
RECURRING, RECURS_S = 4, 36 * 3600  # one that breaks so many times, never further apart than this, stays broken as long
SPELL = 3  # samples in a row for which a relation must break, to count towards that
RULES, RELATIONS = "insurance.rules", "insurance.relations"
UNBROKEN = np.array([[np.inf], [0]])  # the samples since it last broke, and its spells
ENDURING = ("insurance.wander", RULES, RELATIONS)  # what a long gap leaves true


class Breaks(NamedTuple):
    """Each has a row for each sample."""

    relations: Mask  # those that are broken
    troubled: Mask  # the tags of those, and of the relations that keep breaking
    ruled: Mask  # the tags of the rules that count as broken
    unsure: Mask  # the tight relations that cannot be tested, or are near their tolerance
    unfamiliar: Mask  # the tags that are in a new mode, and those of the relations that this has broken


def _through(ties: csr_array, marks: Mask) -> Mask:
    """For each sample, the rows that are tied to any marked column."""
    if not some(marks):
        return np.zeros((len(marks), ties.shape[0]), bool)
    return apply(ties, marks.astype(np.float32)) > 0


def forgive(memory: Memory, tags: Mask) -> None:
    """No rule or relation of these tags has lately been broken."""
    for name in {RULES, RELATIONS} & memory.keys():
        memory[name] = np.where(tags, UNBROKEN, memory[name])


class Insurance:
    def __init__(self, model: LearnedModel, tolerance: Floats) -> None:
        self._model, self._tolerance, self._tight = model, tolerance, np.isfinite(tolerance[0])
        self._floors = np.array([each.floor for each in model.relations], np.float32)
        self._rate = np.float32(1 / model.samples(FOLLOWED_S, 96, 10_000))
        self._broken_for = model.samples(BROKEN_S, 2, 1000)
        self._longest = model.samples(RECURS_S, 8, 4000)
        # A relation says nothing where one of its terms has never been.
        values = [(k, x.target.tag) for k, x in enumerate(model.relations) if x.target.form is Form.NOW]
        self._terms = csr_array(model.members.T, copy=True)
        self._terms[*np.reshape(values, (-1, 2)).T.astype(int)] = 0
        status, sensor, *levels = np.reshape(model.switches, (-1, 5)).T
        self._switches = Switch(status.astype(int), sensor.astype(int), *levels)
        places = np.append(status, sensor).astype(int), np.tile(np.arange(len(status)), 2)
        self._ruled = csr_array(coo_array((np.ones(2 * len(status)), places), (len(model.tags), len(status))))
        self._bands = np.repeat([[-np.inf], [np.inf]], len(model.tags), axis=1)
        for tag, *ends in model.bands:
            self._bands[:, tag] = ends

    def mean_errors(self, memory: Memory, values: Floats) -> tuple[Singles, Mask]:
        """Their sizes as (samples, WINDOWS, relations), less their wander; and where each relation's error is known."""
        coded, first = self._model.coded(values), "insurance.values" not in memory
        errors = self._model.errors(coded, memory.previous("insurance.values", coded))
        errors[:first] = np.nan
        known = ~np.isnan(errors)
        errors, rates = np.where(known, errors, 0).astype(np.float32), known * self._rate
        followed = rates * np.minimum(np.maximum(errors, -self._floors), self._floors)
        wander = memory.leaky("insurance.wander", followed, 1 - rates)
        means = np.abs(memory.leaky("insurance.means", ((errors - wander) * known)[:, None] * RATES, 1 - RATES))
        np.minimum(means[:, -2], 2 * means[:, -1], out=means[:, -2])
        return means[:, :-1], known

    def check(self, memory: Memory, values: Floats, outside: Mask, new_mode: Mask, rounding: Floats) -> Breaks:
        """`values` are NaN where they are not trusted, and `outside` where they are beyond their history's range.

        `new_mode` is where that tag never moved there. `rounding` is the sd that a coarse register adds to each tag.
        """
        (means, known), tolerance = self.mean_errors(memory, values), self._tolerance
        if some(rounding):
            tolerance = tolerance + 2 * (self._model.exposure @ rounding)
        strain = (means / tolerance).max(axis=1)
        strayed = _through(self._terms, outside)
        excused = modes.excused(memory, "insurance", new_mode, strain > 0.5)
        broken, unsure = (strain > 1) & known & ~excused & ~strayed, ((strain > 0.5) | ~known) & self._tight
        troubled, unfamiliar = (_through(self._model.members, each) for each in (broken, excused))
        ruled = self._lasting(memory, RULES, self._rules(values, 2 * rounding), self._broken_for)
        troubled |= self._lasting(memory, RELATIONS, memory.streak("insurance.troubled", troubled) >= SPELL, 0)
        return Breaks(broken, troubled, ruled, unsure, unfamiliar | new_mode)

    def _rules(self, values: Floats, slack: Floats) -> Mask:
        rules, (low, high) = self._switches, self._bands
        wider = rules._replace(low=rules.low - slack[rules.sensor], high=rules.high + slack[rules.sensor])
        switched = wider.broken(values[:, rules.status], values[:, rules.sensor])
        return np.asarray((values < low - slack) | (values > high + slack) | _through(self._ruled, switched))

    def _lasting(self, memory: Memory, name: str, broken: Mask, samples: int) -> Mask:
        """It stays broken for so many samples. What breaks day after day has been changed, and is one alarm."""
        if name not in memory and not some(broken):
            return broken
        since, spells = memory.get(name, UNBROKEN)
        for row in broken:
            spells = spells * (since < self._longest) + (row & (since >= self._longest / 4))
            since = np.where(row, 0, since + 1)
            row |= since < np.where(spells >= RECURRING, self._longest, samples)
        memory[name] = np.array([since, spells])
        if since.min() >= self._longest:
            del memory[name]
        return broken
