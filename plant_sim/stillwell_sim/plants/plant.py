"""Any linear model as a running plant, with a controller that follows wandering set-points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_are

from stillwell.core.model import Floats
from stillwell.detectors.given.linear import LinearModel

Random = np.random.Generator
Disturbance = Callable[[Random], Floats]  # one step's process noise, with zero mean


def square_root(covariance: Floats) -> Floats:
    """L with L L' = covariance, which may be singular."""
    sizes, directions = np.linalg.eigh(covariance)
    return np.asarray(directions * np.sqrt(sizes.clip(min=0)))


@dataclass(frozen=True)
class Wander:
    """Set-points that each swing about the model's own."""

    amplitude: Floats
    cycle: Floats  # samples
    phase: Floats

    @classmethod
    def random(cls, amplitude: Floats, rng: Random) -> "Wander":
        return cls(amplitude, rng.uniform(500, 4000, len(amplitude)), rng.uniform(0, 2 * np.pi, len(amplitude)))

    def at(self, scan: int) -> Floats:
        return np.asarray(self.amplitude * np.sin(self.phase + 2 * np.pi * scan / self.cycle))


def gentle_gain(A: Floats, B: Floats) -> Floats:
    """A slow stabilizing gain, for a model that gives none. Zero if there is no such gain."""
    effort = np.diag(400 * (B**2).sum(axis=0) + 1e-12)  # settles in about 20 samples
    try:
        cost = solve_discrete_are(A, B, np.eye(len(A)), effort)
    except ValueError:  # LinAlgError is one
        return np.zeros(B.T.shape)
    return np.linalg.solve(effort + B.T @ cost @ B, B.T @ cost @ A)


class Plant:
    """Each scan: `control` or an outside controller gives the inputs, `read` the sensors, then `advance`."""

    def __init__(self, model: LinearModel, rng: Random, wander: Wander, disturbance: Disturbance | None = None):
        self.model, self.wander, self.scan = model, wander, 0
        self.fallback = False  # for a plant that has a second controller
        self._rng = rng
        process = square_root(model.Q)
        self._disturbance = disturbance or (lambda rng: process @ rng.standard_normal(len(process)))
        self._noise = square_root(model.R)
        # x - B_next u obeys the ordinary equation, with this B.
        self._B = model.B + model.A @ model.B_next
        self._inverse = np.linalg.pinv(self._B)
        self.gain = gentle_gain(model.A, self._B) if model.gain is None else model.gain
        self._x = self.target(0)

    def target(self, scan: int) -> Floats:
        return self.model.setpoint + self.wander.at(scan)

    def control(self, believed: Floats | None = None) -> Floats:
        """The inputs that steer to the set-points, from the true state or from a belief about it."""
        model, target = self.model, self.target(self.scan)
        forward = self._inverse @ (self.target(self.scan + 1) - model.A @ target - model.offset)
        return np.asarray(forward - self.gain @ ((self._x if believed is None else believed) - target))

    def hear(self, reported: Floats) -> None:
        """The tags as reported, lies included, for a controller that acts on them."""

    def state(self, u: Floats) -> Floats:
        return np.asarray(self._x + self.model.B_next @ u)

    def read(self, u: Floats) -> Floats:
        noise = self._noise @ self._rng.standard_normal(len(self._noise))
        return np.asarray(self.model.C @ self.state(u) + noise)

    def advance(self, u: Floats) -> None:
        self._x = self.model.A @ self._x + self._B @ u + self.model.offset + self._disturbance(self._rng)
        self.scan += 1

    def run(self, length: int) -> tuple[Floats, Floats]:
        """The true states, and the honest values of every tag, for the next `length` scans."""
        states, values = np.empty((length, len(self._x))), np.empty((length, len(self.model.tags)))
        m = len(self.model.sensors)
        for t in range(length):
            u = values[t, m:] = self.control()
            states[t], values[t, :m] = self.state(u), self.read(u)
            self.advance(u)
        return states, values
