"""The prior cost of each fault that could be added to an explanation."""

import numpy as np

from stillwell.core import priors
from stillwell.core.bank import evidence, spans_of
from stillwell.core.explanation import Explanation, Slots
from stillwell.core.model import HORIZON, Floats, Mask, Model, Scene, some


class Costs:
    """Arrays are over the model's courses, of which the first are the lies on each of `sensors`."""

    def __init__(self, model: Model, caution: Floats) -> None:
        faults, self.model, self._spans = model.faults, model, spans_of(model)[:, None]
        self.members = members = faults.courses != 0  # (faults, courses)
        self.counts = members.sum(axis=0)
        self.is_lie = members[: len(model.sensors)].any(axis=0)
        self.sensors = members.argmax(axis=0)[self.is_lie & (self.counts == 1)]  # those on which a lie could show
        self.is_concert = self.is_lie & (self.counts > 1)
        self.vague = (np.abs(faults.courses).T / faults.floor).max(axis=1) ** 2 / priors.LARGEST**2
        self.unwitnessed = members[np.isinf(faults.gradual_floor)].any(axis=0)

        self._barred = np.where((self._spans > 0) & self.unwitnessed, np.inf, 0)
        extra, forged = self._barred.copy(), faults.courses[: len(model.sensors), model.fakes]
        # A slight error of the model looks like a lie about several states at once. So only a mirror may suppose one.
        several = np.count_nonzero(np.abs(np.linalg.lstsq(model.sight, forged)[0]) > 1e-3, axis=0) > 1
        extra[:, model.fakes] += np.where(several, np.inf, priors.CONCERT)
        self._slow_concerts = np.where(self.is_concert & (self._spans > 0), np.inf, 0)
        # A slow fault has had longer in which to begin.
        self._first = (
            faults.cost[1 * (self._spans > 0), members.argmax(axis=0)] - np.log1p(self._spans) + caution + extra
        )
        entangled = priors.ENTANGLED * (self.is_lie & (model.tails is not None))
        self._further = priors.FURTHER + entangled + np.maximum(caution, 0) + extra

    def further(self, scene: Scene, company: Floats | float, among: int) -> Floats:
        """For one more fault `among` so many of its kind, with this many others from about the same onset."""
        return np.asarray(self._further + priors.NOVELTY * scene.novel + np.log(np.maximum(among / company, 1)))

    def under_way(self, explanation: Explanation) -> Mask:
        return np.asarray(self.members[explanation.faults].sum(axis=0) >= self.counts)

    def _inexact(self, scene: Scene) -> Floats:
        """A model's own error looks just like a slow lie by all of a state's sensors, and shows from the start."""
        return (
            self._slow_concerts if scene.age < 2 * HORIZON or isinstance(scene.tolerance, np.ndarray) else np.zeros(1)
        )

    def _unsettled(self, changes: Slots) -> Mask:
        """The lies on sensors around these changes, where the plant is now run in a new way."""
        faults, which, m = self.model.faults, changes["fault"], len(self.model.sensors)
        if not len(which := which[(changes["swing"] > faults.floor[which] ** 2) & ~faults.habitual[which]]):
            return np.zeros(1, bool)
        return np.asarray(self.model.neighbours[faults.near[which].any(axis=0), :m].dot(self.members[:m]).any(axis=0))

    def of(self, scene: Scene, explanation: Explanation) -> Floats:
        """(spans, courses)"""
        costs = np.asarray(self._first + priors.NOVELTY * scene.novel)
        if not len(explanation.slots):
            return np.asarray(costs + self._inexact(scene))
        slots = explanation.slots[~explanation.slots["gap"]]
        lies, ages = slots["fault"] < len(self.model.sensors), (scene.time - slots["onset"]) / self.model.period_s
        together = np.maximum(ages / (4 * self._spans + 4), 1) ** -2
        whole = self.under_way(explanation) & self.is_concert  # only its like makes such a lie likelier
        for kind, its in (
            (self.is_lie & ~self.is_concert, lies),
            (~self.is_lie, ~lies),
            (self.is_concert, self.members[slots["fault"]].dot(whole)),
        ):
            if some(its):
                further = self.further(scene, together[:, its].sum(axis=1, keepdims=True), int(np.count_nonzero(kind)))
                costs = np.where(kind, np.minimum(costs, further), costs)
        costs = np.asarray(costs + priors.NOVELTY * self._unsettled(slots[~lies]) + self._inexact(scene))
        return np.where(self.under_way(explanation), np.minimum(costs, priors.REVISION + self._barred), costs)

    def gains(self, scene: Scene, explanation: Explanation) -> Floats:
        """The log of the odds of each fault of its bank."""
        bank = explanation.bank
        return evidence(bank.score, bank.information + self.vague) - self.of(scene, explanation)
