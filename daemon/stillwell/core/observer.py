"""The pruned observer: equation 38 with process noise and an arrival prior."""

from dataclasses import dataclass

import numpy as np

from stillwell.core.kalman import Belief, Gain, Kalman, Step
from stillwell.core.model import HORIZON, Floats, Mask, some

RECALL = 128  # samples that can be estimated afresh when a lie turns out to be old


@dataclass(slots=True)
class Window:
    """The last steps, each with the belief that it started from, and the belief after them."""

    steps: list[Step]
    arrivals: list[Belief]
    belief: Belief
    idle: Floats  # for each sensor, the samples since the last of its readings that the estimate uses

    @classmethod
    def start(cls, prior: Belief, m: int) -> "Window":
        return cls([], [], prior, np.full(m, np.inf))

    def __deepcopy__(self, _: object) -> "Window":
        """Steps and beliefs are never changed in place, so copies can share them."""
        return Window(self.steps.copy(), self.arrivals.copy(), self.belief, self.idle.copy())


def retract(kalman: Kalman, window: Window, distrusted: Mask, depth: int = HORIZON) -> bool:
    """Estimate afresh without the distrusted sensors' last `depth - 1` readings, if any were used.

    So a verdict that comes late still undoes the damage. Unlike in the paper, a sensor that regains
    trust does not bring its old readings back.
    """
    if not some(distrusted & (window.idle < depth - 1)):
        return False
    start = max(len(window.steps) - depth + 1, 0)
    for k, old in enumerate(window.steps[start:], start):
        if k == start:
            window.belief = window.arrivals[k]
        window.arrivals[k], window.steps[k] = window.belief, old.using(old.used & ~distrusted)
        window.belief, _ = kalman.advance(window.belief, window.steps[k])
    window.idle[distrusted] = np.maximum(window.idle[distrusted], depth - 1)
    return True


def append(window: Window, step: Step, after: Belief) -> None:
    """Add a step, with the belief that the filter drew from it."""
    if len(window.steps) == RECALL:
        del window.steps[0], window.arrivals[0]
    window.steps.append(step)
    window.arrivals.append(window.belief)
    window.idle += 1
    window.idle[step.used] = 0
    window.belief = after


def observe(kalman: Kalman, window: Window, step: Step) -> Gain:
    """Add a step. After `retract`, with a diffuse arrival belief and no process noise, this is equation 38.

    A kept set that cannot observe the state coasts on the model while its covariance grows.
    """
    after, gain = kalman.advance(window.belief, step)
    append(window, step, after)
    return gain
