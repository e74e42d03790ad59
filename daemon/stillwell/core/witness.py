"""The evidence that no verdict can taint: a second filter, which trusts every sensor."""

import numpy as np

from stillwell.core.features import CLIP, Evidence
from stillwell.core.kalman import Belief, Gain, Kalman, Step, Weights
from stillwell.core.model import Floats, Mask, Model

PLAIN = 6.0  # standard deviations
STEADY, OLD = 64, 1e5  # samples after which a bias counts as steady, and as old


def _signatures(model: Model, gain: Gain, age: float) -> tuple[Floats, Floats]:
    """Rows that turn S^-1 times the innovations into the test for a bias of that age on each sensor, and its result
    for a bias of 1.

    A filter soon follows a biased level gauge. What lasts is a pattern in the other sensors' innovations.
    """
    A, C, eye = model.A * (1 - 1 / age), model.C, np.eye(len(model.A))
    patterns = (np.eye(len(C)) - C @ np.linalg.solve(eye - A @ (eye - gain.K @ C), A @ gain.K)).T
    strength = np.sqrt(np.vecdot(patterns, gain.weigh(patterns)))
    return patterns / strength[:, None], strength


class Witness:
    def __init__(self, model: Model, nominal: Gain) -> None:
        self._kalman = Kalman(model)
        self._alone = np.flatnonzero(~nominal.weights.checked)
        self._signatures, self._strength = None, np.zeros(len(model.sensors))
        self.traceless = np.zeros(len(model.sensors), bool)  # an old bias on an integrator's only gauge leaves no sign
        if len(self._alone):
            self._signatures, self._strength[self._alone] = (
                x[self._alone] for x in _signatures(model, nominal, STEADY)
            )
            self.traceless = _signatures(model, nominal, OLD)[1] < self._strength / 4
            self._strength[self.traceless] = 0

    def acquits(self, evidence: Evidence, offset: Floats) -> Mask | None:
        """The sensors that cannot be off by so much, as this filter would show it and instead is content.

        Without this, a pruned filter that has coasted astray goes on blaming them after an attack.
        """
        if self._signatures is None or evidence.unpruned @ evidence.unpruned > np.count_nonzero(evidence.present):
            return None
        return np.asarray((np.abs(offset) * self._strength > PLAIN) & (np.abs(evidence.parity) < PLAIN / 4))

    def parity(self, weights: Weights, offset: Floats) -> Floats:
        """Each sensor's sign of a steady bias: from its twins if it has any, and otherwise from its signature."""
        parity = weights.parity(offset)
        if self._signatures is not None:
            parity[self._alone] = self._signatures.dot(weights.weigh(offset))
            parity *= weights.used
        return parity

    def watch(self, belief: Belief, step: Step, last: Floats) -> tuple[Belief, Evidence]:
        """`last` holds each sensor's last reading, or NaN."""
        belief, gain = self._kalman.advance(belief, step)
        weights, present = gain.weights, step.used
        offset = (step.y - self._kalman.model.C.dot(belief.x)) * present
        moved = step.y - last
        change = np.minimum(moved * moved / (2 * weights.noise), CLIP**2)
        change[np.isnan(change) | ~present] = 1
        return belief, Evidence(step.y, present, gain.left_out(offset), self.parity(weights, offset), change)
