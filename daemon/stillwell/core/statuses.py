"""Finds a pump's or valve's status that the sensors contradict."""

import numpy as np

from stillwell.core.inputs import HeldInputs
from stillwell.core.kalman import Gain, Kalman
from stillwell.core.model import Floats
from stillwell.core.values import Sample

DECISIVE = 100.0  # the fall in the squared innovation, in noise units, that a flip must bring
EXPLAINED = 0.75  # and the share of that square which it must remove, or a sensor is the likelier cause


class Statuses:
    """Tests each two-valued input against its other value."""

    def __init__(self, kalman: Kalman) -> None:
        self._model = model = kalman.model
        self._sums = np.array([sum(model.statuses.get(name, (np.nan,))) for name in model.inputs])
        self._effects = (model.C @ model.B_next).T

    def contradicted(self, gain: Gain, innovation: Floats, sample: Sample) -> int | None:
        misfit = innovation @ gain.weigh(innovation)
        if misfit < DECISIVE:
            return None
        change = np.nan_to_num(self._sums - 2 * sample.values[len(innovation) :])
        flipped = innovation - self._effects * change[:, None]
        left = np.vecdot(flipped, gain.weigh(flipped))
        best = int(left.argmin())
        return best if misfit - left[best] > max(DECISIVE, EXPLAINED * misfit) else None

    def flip(self, held: HeldInputs, which: int) -> Floats:
        """Believe the other value from now on. Gives the change to this sample's predicted state."""
        change = np.zeros(len(held.value))
        change[which] = self._sums[which] - 2 * held.value[which]
        held.value = held.value + change
        return self._model.B_next @ change
