"""The prior cost of each fault that could be added to an explanation."""

from math import log
from typing import NamedTuple

import numpy as np

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats, Indices, Mask, dense
from stillwell.detectors.given import priors
from stillwell.detectors.given.bank import SPANS, Bank, evidence, spans_of
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.slots import Slots
from stillwell.detectors.given.terms import Scene

CHANGE, LIE, CONCERT = range(3)  # the kinds of course


class Tariff(NamedTuple):
    first: Floats  # (spans, courses), for a fault that comes alone
    further: Floats  # the same for one more, before the odds against picking it
    kinds: Indices  # (courses)
    counts: Indices  # (courses): of its faults
    members: Mask  # (faults, courses)
    unsettles: Mask  # the same: the lies on sensors around a change, where the plant is then run in a new way
    floor: Floats  # (faults)
    m: int


@kernel
def _under_way(tariff: Tariff, slots: Slots) -> Mask:
    missing, whole = tariff.counts.copy(), np.empty(len(tariff.counts), np.bool_)
    for slot in slots:
        for course in range(0 if slot["gap"] else len(missing)):
            missing[course] -= tariff.members[slot["fault"], course]
    for course in range(len(missing)):
        whole[course] = missing[course] <= 0
    return whole


@inner
def _odds_against(tariff: Tariff, scene: Scene, slots: Slots, under_way: Mask) -> Floats:
    """(spans, kinds): their log, for picking one more fault to join those of its kind from about the same onset."""
    company, among = np.zeros((len(tariff.first), 3)), np.zeros(3)
    for slot in slots:
        if slot["gap"]:
            continue
        in_concert = False  # only its like makes such a lie likelier
        for course, kind in enumerate(tariff.kinds):
            in_concert |= kind == CONCERT and under_way[course] and tariff.members[slot["fault"], course]
        for span in range(len(company)):
            together = 1 / max((scene.time - slot["onset"]) / scene.period_s / (4 * SPANS[span] + 4), 1.0) ** 2
            company[span, LIE if slot["fault"] < tariff.m else CHANGE] += together
            company[span, CONCERT] += together * in_concert
    for kind in tariff.kinds:
        among[kind] += 1
    for span in range(len(company)):
        for kind in range(3):
            company[span, kind] = log(max(among[kind] / company[span, kind], 1.0)) if company[span, kind] else np.inf
    return company


@kernel
def _prices(tariff: Tariff, scene: Scene, slots: Slots) -> Floats:
    under_way, novelty = _under_way(tariff, slots), np.zeros(len(tariff.kinds))
    odds, prices = _odds_against(tariff, scene, slots, under_way), tariff.first.copy()
    for slot in slots:
        if not slot["gap"] and slot["swing"] > tariff.floor[slot["fault"]] ** 2:
            for course in range(len(novelty)):
                novelty[course] = max(novelty[course], 1.0 * tariff.unsettles[slot["fault"], course])
    for span in range(len(prices)):
        for course, kind in enumerate(tariff.kinds):
            price = min(prices[span, course], tariff.further[span, course] + odds[span, kind])
            price += priors.NOVELTY * novelty[course]
            # A model's own error looks just like a slow lie by all of a state's sensors, and shows from the start.
            if span and kind == CONCERT and (scene.inexact or scene.age < 2 * HORIZON):
                price = np.inf
            prices[span, course] = min(price, priors.REVISION) if under_way[course] else price
    return prices


@kernel
def _gains(tariff: Tariff, scene: Scene, slots: Slots, bank: Bank, vague: Floats) -> tuple[Floats, float]:
    gains, most = _prices(tariff, scene, slots), -np.inf
    for span in range(len(gains)):
        for course in range(len(vague)):
            shown = evidence(bank.score[span, course], bank.information[span, course] + vague[course])
            gains[span, course] = shown - gains[span, course]
            most = max(most, gains[span, course]) if span else most
    return gains, most


class Costs:
    """Arrays are over the model's courses, of which the first are the lies on each of `sensors`."""

    def __init__(self, model: LinearModel, caution: Floats) -> None:
        faults, self.model, spans, m = model.faults, model, spans_of(model)[:, None], len(model.sensors)
        members = faults.courses != 0  # (faults, courses)
        counts, self.is_lie = members.sum(axis=0), members[:m].any(axis=0)
        self.sensors = members.argmax(axis=0)[self.is_lie & (counts == 1)]  # those on which a lie could show
        self.vague = (np.abs(faults.courses).T / faults.floor).max(axis=1) ** 2 / priors.LARGEST**2

        extra = np.zeros((len(spans), len(counts)))
        # A slight error of the model looks like a lie about several states at once. So only a mirror may suppose one.
        several = np.count_nonzero(np.abs(np.linalg.lstsq(model.sight, model.forged[:m])[0]) > 1e-3, axis=0) > 1
        extra[:, faults.fakes] += np.where(several, np.inf, priors.CONCERT)
        # A slow fault has had longer in which to begin.
        first = faults.cost[1 * (spans > 0), members.argmax(axis=0)] - np.log1p(spans) + caution + extra
        entangled = priors.ENTANGLED * (self.is_lie & (model.tails is not None))
        further = priors.FURTHER + entangled + np.maximum(caution, 0) + extra
        unsettles = faults.near.astype(np.float32) @ model.neighbours[:, :m] @ members[:m] > 0
        unsettles[:m] = False
        self._tariff = Tariff(
            dense(first), dense(further), self.is_lie * np.minimum(counts, CONCERT),
            counts, members, unsettles, faults.floor, m,
        )  # fmt: skip

    def further(self, company: float, among: int) -> Floats:
        """For one more fault `among` so many of its kind, with this many others from about the same onset."""
        return self._tariff.further + log(max(among / company, 1))

    def under_way(self, explanation: Explanation) -> Mask:
        return _under_way(self._tariff, explanation.slots)

    def of(self, scene: Scene, explanation: Explanation) -> Floats:
        """(spans, courses)"""
        return _prices(self._tariff, scene, explanation.slots)

    def gains(self, scene: Scene, explanation: Explanation) -> tuple[Floats, float]:
        """The log of the odds of each fault of its bank, and the most for any that has grown gradually."""
        return _gains(self._tariff, scene, explanation.slots, explanation.bank, self.vague)
