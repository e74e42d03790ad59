"""A Kalman filter that can use a different set of sensors at every step."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from stillwell.core.model import HORIZON, Floats, Mask, Model, some

DIFFUSE = 1e8  # variance of a state that nothing has measured yet, in its noise units squared
SETTLED = 3e-3  # the gain is reused once no variance changes by this share of itself or of its Q
CACHED_NUMBERS = 50_000  # bounds the cache of sensor weights


class Belief(NamedTuple):
    x: Floats
    P: Floats


class Step(NamedTuple):
    """One sample as the filter takes it."""

    drive: Floats  # B u + B_next u' + offset
    doubt: Floats | None  # covariance of the drive, when an input is missing
    y: Floats  # zero where missing
    added: Floats  # variance added to each reading
    used: Mask

    def using(self, used: Mask) -> "Step":
        return Step(self.drive, self.doubt, self.y, self.added, used)


def fuse(P: Floats, J: Floats) -> Floats:
    """(P^-1 + J)^-1, without inverting P, which may be singular or nearly diffuse."""
    system = P @ J
    system.flat[:: len(P) + 1] += 1
    fused: Floats = lapack.dgesv(system, P)[2]
    return (fused + fused.T) * 0.5


class Weights:
    """What one set of sensors tells about the state: W is their inverse noise, and J = C' W C."""

    def __init__(self, model: Model, used: Mask, added: Floats, prior: Floats) -> None:
        self.used = used
        self.noise = model.R.diagonal() + added
        self.own, self.W = used / self.noise, None  # W is only its diagonal, unless the noise is correlated
        if model.correlated_noise:
            block = np.ix_(used, used)
            self.W = np.zeros_like(model.R)
            self.W[block] = np.linalg.inv((model.R + np.diag(added))[block])
            self.own = self.W.diagonal()
        self.WC = self.weigh(model.C.T).T
        self.J = model.sparse_C.T @ self.WC
        self.coarseness = self.noise / model.R.diagonal()
        self.fine = 1.0 * (self.coarseness == 1)  # a coarse reading may hold one error for long
        self.aside, self.count = 1.0 - used, int(used.sum())
        self._C, self._sparse_C, self._prior = model.C, model.sparse_C, prior

    def weigh(self, residuals: Floats) -> Floats:
        """W times each row."""
        return residuals * self.own if self.W is None else residuals @ self.W

    @cached_property
    def snapshot(self) -> Floats:
        """The state's covariance given one sample of these sensors and nothing else."""
        return fuse(self._prior, self.J)

    @cached_property
    def unbacked(self) -> Mask:
        """The states that some sensor measures, but that these sensors do not pin down."""
        return np.asarray((self.snapshot.diagonal() > self._prior.diagonal() / DIFFUSE**0.5) & self._C.any(axis=0))

    @cached_property
    def alone(self) -> Floats:
        """For each sensor: the share of one sample's information about its quantity that is, or would be, its own."""
        share = np.vecdot(self._sparse_C @ self.snapshot, self._C) / self.noise
        return np.asarray(np.where(self.used, share, share / (1 + share)))

    @cached_property
    def _parity(self) -> tuple[Floats, Floats]:
        fit = self.weigh((self._sparse_C @ self.snapshot).T)
        spare = self.own - np.vecdot(self.WC, fit.T)
        return fit, (spare > 1e-3 * self.own) / np.sqrt(np.abs(spare) + 1e-300)

    @property
    def checked(self) -> Mask:
        """The sensors that others can check from one sample, without the model."""
        return self._parity[1] > 0

    def parity(self, offset: Floats) -> Floats:
        """Each sensor's residual in a fit of one sample, in noise units; zero if no other can check it."""
        fit, scale = self._parity
        return self.weigh(offset - self._C.dot(fit.dot(offset))) * scale


class Gain:
    """The part of an update that does not depend on the readings."""

    def __init__(self, model: Model, P: Floats, doubt: Floats | None, weights: Weights) -> None:
        self._C, self._sparse_C = model.C, model.sparse_C
        self.weights = weights
        self.before = model.A @ P @ model.A.T + (model.Q if doubt is None else model.Q + doubt)
        after = fuse(self.before, weights.J)
        self._seen = model.sparse_C @ after
        self.K = weights.weigh(self._seen.T)
        old = P.diagonal()
        moving = np.abs(after.diagonal() - old) > SETTLED * np.minimum(old, model.Q.diagonal())
        self.after = after if some(moving) else P

    @cached_property
    def corrections(self) -> Floats:
        """The variance of the correction that this update makes to each state."""
        return self.before.diagonal() - self.after.diagonal()

    @cached_property
    def surprise(self) -> Floats:
        """1 / the standard deviation of each sensor's innovation."""
        return np.asarray((np.abs(np.vecdot(self._sparse_C @ self.before, self._C)) + self.weights.noise) ** -0.5)

    @cached_property
    def fitted(self) -> Floats:
        """The variance of each sensor's expected value after the update."""
        return np.asarray(np.abs(np.vecdot(self._seen, self._C)))

    @cached_property
    def unit(self) -> Floats:
        """Each sensor's noise unit: the sd of its reading about what the model and the others expect."""
        weights = self.weights
        inside = np.maximum(weights.own - np.vecdot(weights.WC, self.K.T), weights.own / DIFFUSE)
        return np.asarray(np.where(weights.used, inside, 1 / (weights.noise + self.fitted)) ** -0.5)

    @cached_property
    def _scale(self) -> Floats:
        return self.weights.own * self.unit + self.weights.aside / self.unit

    def weigh(self, innovations: Floats) -> Floats:
        """S^-1 times each row, where S is the covariance of the used sensors' innovations."""
        return self.weights.weigh(innovations - innovations @ self.K.T @ self._C.T)

    def left_out(self, residual: Floats) -> Floats:
        """Each sensor's disagreement with the model and the other used sensors, in noise units.

        `residual` is y - C x after the update. For a used sensor this is the leave-one-out residual,
        so a sensor cannot hide by dragging the estimate towards itself.
        """
        if self.weights.W is None:
            return residual * self._scale
        return self.weights.weigh(residual) * self.unit + residual * self.weights.aside / self.unit


class Kalman:
    """Holds caches only: the belief is the caller's."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.prior = Belief(model.setpoint, _prior_covariance(model))
        self._weights = lru_cache(max(4, CACHED_NUMBERS // model.C.size))(self._weigh)
        self._last: tuple[Floats, Gain] | None = None

    def _weigh(self, used: bytes, added: bytes) -> Weights:
        return Weights(self.model, np.frombuffer(used, bool), np.frombuffer(added), self.prior.P)

    def weights(self, used: Mask, added: Floats) -> Weights:
        return self._weights(used.tobytes(), added.tobytes())

    def gain(self, P: Floats, step: Step) -> Gain:
        weights = self.weights(step.used, step.added)
        if step.doubt is not None:
            return Gain(self.model, P, step.doubt, weights)
        if self._last is None or self._last[0] is not P or self._last[1].weights is not weights:
            self._last = P, Gain(self.model, P, None, weights)
        return self._last[1]

    def advance(self, belief: Belief, step: Step) -> tuple[Belief, Gain]:
        gain = self.gain(belief.P, step)
        x = self.model.A.dot(belief.x) + step.drive
        return Belief(x + gain.K.dot(step.y - self.model.C.dot(x)), gain.after), gain

    @cached_property
    def nominal(self) -> Gain:
        """The steady gain with every sensor honest and present."""
        m = len(self.model.sensors)
        weights = self.weights(np.ones(m, bool), np.zeros(m))
        P = self.prior.P
        for _ in range(250 * HORIZON):
            gain = Gain(self.model, P, None, weights)
            if gain.after is P:
                break
            P = gain.after
        return gain


def _prior_covariance(model: Model) -> Floats:
    """What is known before the first sample.

    A state that only noise drives, such as a slow demand, lies within its stationary spread. Any other
    state could be anywhere.
    """
    A, C = model.A, model.C
    spread, power = model.Q, A
    for _ in range(12):  # doubles the number of steps each time
        if np.abs(power).max() > 1e3:
            break
        spread, power = spread + power @ spread @ power.T, power @ power
    information = (C**2 / model.R.diagonal()[:, None]).sum(axis=0)
    free = (information > 0) | (model.offset != 0) | (np.abs(power.diagonal()) > 0.5)
    free |= np.hstack([model.B, model.B_next]).any(axis=1)
    for _ in range(len(A)):
        free |= (A[:, free] != 0).any(axis=1)
    unit = np.divide(1, information, out=np.zeros(len(A)), where=information > 0) + model.Q.diagonal()
    unit[unit == 0] = 1
    return np.asarray(np.where(np.outer(~free, ~free), spread, 0) + np.diag(DIFFUSE * unit * free))
