"""How far the readings have pulled the estimate from where the dynamics alone would have taken it.

A lie that drags the estimate makes the honest sensors look guilty, and a vote cannot tell who is right.
The dynamics can: under capture the estimate has left the model's path and the accused sensors have not.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from stillwell.core.kalman import Gain, Kalman
from stillwell.core.model import Floats, Mask, some

SPANS = np.array([[4.0], [16.0], [64.0], [512.0]])  # samples over which the pull is summed
ORDINARY = 4.0  # standard deviations of pull that the model's own noise explains
DRAGGED = 2.5  # standard deviations of pull worth undoing, once the sensors behind it are distrusted
CATCH_UP = 4.0  # the process noise added for a pull beyond that, as a multiple of its rate


@dataclass(slots=True)
class Pull:
    """Rows are the SPANS, and columns the states."""

    size: Floats
    slack: Floats  # variance that gaps in the data have added
    variance: Floats  # what it should have, slack included
    unexplained: Floats | None = None  # process noise that the model lacks, for each state

    @classmethod
    def start(cls, n: int) -> "Pull":
        return cls(np.zeros((len(SPANS), n)), np.zeros((len(SPANS), n)), np.ones((len(SPANS), n)))


def release(pull: Pull, shift: Floats) -> None:
    """Estimating afresh moved the state by `shift`. That can cancel a pull, but is not one itself."""
    pull.size = np.clip(pull.size + shift, np.minimum(pull.size, 0), np.maximum(pull.size, 0))


class Coasting:
    def __init__(self, kalman: Kalman, adaptive: bool) -> None:
        model, nominal = kalman.model, kalman.nominal
        self._adaptive = adaptive
        self._fade = 1 - 1 / SPANS
        self._fade_squared = self._fade**2
        corrections = nominal.before - nominal.after
        self._usual = corrections.diagonal()
        # An unstable plant's pull must fade faster than the plant diverges.
        self._A = model.A / max(1.0, float(np.abs(np.linalg.eigvals(model.A)).max()))
        spreads = [solve_discrete_lyapunov(fade * self._A, corrections) for fade in self._fade]
        self._variance = np.array([np.abs(spread.diagonal()) for spread in spreads]) + 1e-300
        along = np.array([((model.C @ spread) * model.C).sum(axis=1) for spread in spreads])
        self._variance_along = np.maximum(along, model.R.diagonal() * 1e-6)
        self._C, self._C_squared = model.C.T.copy(), model.C.T**2
        self._rate = CATCH_UP / SPANS * model.C.any(axis=0) * (SPANS > 16)

    def add(self, pull: Pull, correction: Floats) -> None:
        """Add the correction that one sample made to the estimate."""
        pull.size = self._fade * pull.size.dot(self._A.T) + correction

    def review(self, pull: Pull, gain: Gain, samples: int) -> None:
        """Judge the pull after some more samples with about this gain.

        A steady pull means a fault in the model or in an actuator. The filter then gets more process
        noise, so that it follows the plant and does not blame the sensors for its own lag.
        """
        unusual = gain.corrections - self._usual
        if pull.unexplained is not None:
            unusual -= 2 * pull.unexplained
        left = self._fade_squared**samples
        pull.slack = left * pull.slack + (1 - left) / (1 - self._fade_squared) * np.maximum(unusual, 0)
        pull.variance = self._variance + pull.slack
        pull.unexplained = None
        if self._adaptive:
            excess = np.abs(pull.size) - ORDINARY * np.sqrt(pull.variance)
            if some(excess > 0):
                pull.unexplained = (np.maximum(excess, 0) * self._rate).max(axis=0) ** 2 * ~gain.weights.unbacked

    @staticmethod
    def disown(pull: Pull, gain: Gain) -> None:
        """The kept sensors contradict each other, so what they lately implied of the rest may be all wrong."""
        doubt = pull.size[0] ** 2 * gain.weights.unbacked
        if some(doubt):
            pull.unexplained = doubt + (0 if pull.unexplained is None else pull.unexplained)

    def dragged(self, pull: Pull) -> Mask:
        """The states that have been moved over longer than the window."""
        return np.asarray((pull.size[1:] ** 2 > DRAGGED**2 * pull.variance[1:]).any(axis=0))

    def along_sensors(self, pull: Pull) -> tuple[Floats, Floats]:
        """The pull on what each sensor should read, and its variance."""
        return pull.size @ self._C, self._variance_along + pull.slack @ self._C_squared
