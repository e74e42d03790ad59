"""The prior cost of each fault that could be added to an explanation."""

import numpy as np

from stillwell.core import priors
from stillwell.core.bank import evidence, spans_of
from stillwell.core.explanation import Explanation
from stillwell.core.model import Floats, Mask, Model, Scene, some


class Costs:
    """Arrays are over the model's courses, of which the first are the lies on each of `sensors`."""

    def __init__(self, model: Model, caution: Floats) -> None:
        faults, self.model, self._spans = model.faults, model, spans_of(model)[:, None]
        self.members = members = faults.courses != 0  # (faults, courses)
        self.counts = members.sum(axis=0)
        self.is_lie = members[: len(model.sensors)].any(axis=0)
        self.sensors = members.argmax(axis=0)[self.is_lie & (self.counts == 1)]  # those on which a lie could show
        (self.fakes,) = (self.is_lie & (self.counts > 1)).nonzero()  # the courses in which a state's sensors agree
        self.vague = (np.abs(faults.courses).T / faults.floor).max(axis=1) ** 2 / priors.LARGEST**2
        self.unwitnessed = members[np.isinf(faults.gradual_floor)].any(axis=0)

        self._barred = np.where((self._spans > 0) & self.unwitnessed, np.inf, 0)
        extra = self._barred + priors.CONCERT * (self.is_lie & (self.counts > 1))
        # A slow fault has had longer in which to begin.
        self._first = (
            faults.cost[1 * (self._spans > 0), members.argmax(axis=0)] - np.log1p(self._spans) + caution + extra
        )
        self._further = priors.FURTHER + priors.ENTANGLED * (model.tails is not None) + np.maximum(caution, 0) + extra

    def further(self, scene: Scene, company: Floats | float, among: int) -> Floats:
        """For one more fault `among` so many of its kind, with this many others from about the same onset."""
        return np.asarray(self._further + priors.NOVELTY * scene.novel + np.log(np.maximum(among / company, 1)))

    def under_way(self, explanation: Explanation) -> Mask:
        return np.asarray(self.members[explanation.faults].sum(axis=0) >= self.counts)

    def of(self, scene: Scene, explanation: Explanation) -> Floats:
        """(spans, courses)"""
        costs = np.asarray(self._first + priors.NOVELTY * scene.novel)
        if not len(explanation.slots):
            return costs
        slots = explanation.slots[~explanation.slots["gap"]]
        lies, ages = slots["fault"] < len(self.model.sensors), (scene.time - slots["onset"]) / self.model.period_s
        together = np.maximum(ages / (4 * self._spans + 4), 1) ** -2
        for kind, its in ((self.is_lie, lies), (~self.is_lie, ~lies)):
            if some(its):
                further = self.further(scene, together[:, its].sum(axis=1, keepdims=True), int(np.count_nonzero(kind)))
                costs = np.where(kind, np.minimum(costs, further), costs)
        return np.where(self.under_way(explanation), np.minimum(costs, priors.REVISION + self._barred), costs)

    def gains(self, scene: Scene, explanation: Explanation) -> Floats:
        """The log of the odds of each fault of its bank."""
        bank = explanation.bank
        return evidence(bank.score, bank.information + self.vague) - self.of(scene, explanation)
