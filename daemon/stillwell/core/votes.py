"""Who agrees with whom. The localizer weighs these votes against the dynamics, and never follows them alone."""

import numpy as np

from stillwell.core.model import Floats, Mask, Model

AGREEMENT = 0.7  # noise units within which two smoothed readings tell the same story
MOST_PAIRS = 200_000  # beyond this, most sensors see most states, and no small group can tell a story


class Votes:
    def __init__(self, model: Model, unit: Floats) -> None:
        sensors, self._state = model.C.nonzero()
        self._sensor, self._n = sensors, len(model.states)
        self._reach = 1 / model.C[sensors, self._state]
        self._starts = np.searchsorted(sensors, np.unique(sensors))
        groups = [np.flatnonzero(self._state == state) for state in range(self._n)]
        groups = groups if sum(len(group) ** 2 for group in groups) <= MOST_PAIRS else []
        pairs = [(a, b) for group in groups for a in group for b in group if a != b]
        self._first, self._second = np.array(pairs, np.intp).reshape(-1, 2).T
        width = AGREEMENT * unit[sensors] * np.abs(self._reach)
        self._width, self._pair_width = width, np.hypot(width[self._first], width[self._second])

    def count(self, offset: Floats, present: Mask, kept: Mask) -> Floats:
        """For each sensor, from everyone's distance from the estimate: (3, m).

        The most others that imply the same value of one of its states. Then, of the others that agree with
        the estimate of one of its states, the fewest; and the same among the kept.
        """
        votes = np.zeros((3, len(offset)))
        if len(self._first):
            sensor, state, starts = self._sensor, self._state, self._starts
            implied, heard = offset[sensor] * self._reach, present[sensor]
            same = np.exp(-(((implied[self._first] - implied[self._second]) / self._pair_width) ** 2))
            allies = np.bincount(self._first, same * heard[self._second], len(sensor))
            backing = np.exp(-((implied / self._width) ** 2) / 2) * heard
            seeing = sensor[starts]
            votes[0, seeing] = np.maximum.reduceat(allies, starts)
            for row, each in ((1, backing), (2, backing * kept[sensor])):
                votes[row, seeing] = np.minimum.reduceat(np.bincount(state, each, self._n)[state] - each, starts)
        return votes
