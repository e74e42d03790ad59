"""A plant that is given as matrices."""

from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats, Indices, Mask, Model, dense, some
from stillwell.detectors.given import priors
from stillwell.detectors.given.terms import Faults, Linearization, Scene

DIFFUSE = 1e8  # variance of a state that nothing has measured yet, in its noise units squared
SPAN = 200  # noise units, which stand in for a sensor's usual range
FINE = 0.26  # share of a sensor's noise variance up to which rounding is part of R


@dataclass(frozen=True, eq=False)
class Regimes:
    """Process noise that only some steps have: when a status changes, or while it has a rare value.

    A pump starts at some unknown moment within a period, so that step is far less certain than the rest.
    """

    inputs: Indices  # (k)
    values: Floats  # (k): the rare value, or NaN for a change
    Q: Floats  # (k, n, n)

    def active(self, before: Floats, now: Floats) -> Mask:
        """From the inputs at the two ends of a step."""
        before, now = before[self.inputs], now[self.inputs]
        return np.asarray((np.isnan(self.values) & (before != now)) | (before == self.values) | (now == self.values))


class Steady(NamedTuple):
    """The settled Kalman filter, with every sensor honest and present."""

    after: Floats  # the state's covariance after an update
    K: Floats
    precision: Floats  # S^-1, for the innovations' covariance S


class _Matrices(NamedTuple):
    A: Floats
    B: Floats
    B_next: Floats
    C: Floats
    offset: Floats
    Q: Floats
    R: Floats
    K: Floats


@inner
def _drive(plant: _Matrices, now: Floats, before: Floats) -> Floats:
    drive, m = plant.offset.copy(), len(plant.C)
    for i in range(len(drive)):
        for k in range(plant.B.shape[1]):
            drive[i] += plant.B[i, k] * before[m + k] + plant.B_next[i, k] * now[m + k]
    return drive


@kernel
def _linearize(
    plant: _Matrices, slopes: Floats, scene: Scene, now: Floats, before: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    Q, H, R, slopes, residual = plant.Q.copy(), plant.C.copy(), plant.R.copy(), slopes.copy(), np.zeros(len(plant.C))
    for B, doubts in ((plant.B, scene.doubt_before), (plant.B_next, scene.doubt)):
        for k, doubt in enumerate(doubts):
            for i in range(len(Q) if doubt else 0):
                for j in range(len(Q)):
                    Q[i, j] += B[i, k] * doubt * B[j, k]
    for i, used in enumerate(scene.used):
        if used:  # coarse rounding is the same error sample after sample
            residual[i], coarseness = now[i], scene.added[i] / R[i, i]
            R[i, i] += scene.added[i] * min(1 + coarseness, 1.0 * HORIZON) * (coarseness > FINE)
        else:  # it becomes a residual that depends on nothing
            for j in range(len(Q)):
                H[i, j] = 0
            for j in range(len(R)):
                R[i, j] = R[j, i] = i == j
            slopes[i, i] = 0
    return _drive(plant, now, before), Q, residual, H, R, slopes


@kernel
def _trusting(plant: _Matrices, states: Floats, now: Floats, before: Floats) -> Floats:
    x = _drive(plant, now, before)
    for i, moved in enumerate(np.dot(plant.A, states)):
        x[i] += moved
    for k, expected in enumerate(np.dot(plant.C, x)):
        for i in range(0 if isnan(now[k]) else len(x)):
            x[i] += plant.K[i, k] * (now[k] - expected)
    return x


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    """x' = A x + B u + B_next u' + offset + w and y = C x + v, with cov(w) = Q and cov(v) = R.

    `critical` is the paper's C_c, and `gain` is K in u = feed-forward - K (x - setpoint). A model that was `fitted`
    to recorded data has that data's heavy tails.
    """

    A: Floats
    B: Floats
    B_next: Floats
    C: Floats
    offset: Floats
    Q: Floats
    R: Floats
    critical: Floats
    setpoint: Floats
    gain: Floats | None = None
    regimes: Regimes | None = None
    fitted: bool = False

    @cached_property
    def plausible(self) -> Floats:
        """The limits, less what no instrument that reads the usual values could."""
        reach = np.full(len(self.tags), np.inf)
        reach[: len(self.sensors)] = priors.IMPOSSIBLE * (self.span + np.abs(self.usual[: len(self.sensors)]) + 1)
        return self.limits.clip(-reach, reach)

    @cached_property
    def neighbours(self) -> Mask:
        """(tags, tags): whether some change of the plant involves both."""
        near = self.faults.near.astype(np.float32)
        return np.asarray(near.T @ near > 0)

    @cached_property
    def forged(self) -> Floats:
        """(faults, fakes)"""
        return dense(self.faults.courses[:, self.faults.fakes])

    @property
    def span(self) -> Floats:
        return self.faults.span

    def witnesses(self, tag: int) -> Indices:
        near = self.faults.near
        return np.setdiff1d(near[near[:, tag]].nonzero()[1], [tag])

    @cached_property
    def critical_states(self) -> Mask:
        return np.asarray((self.critical != 0).any(axis=0))

    @cached_property
    def steady(self) -> Steady:
        P, J = self.prior[1], self.C.T @ np.linalg.solve(self.R, self.C)
        for _ in range(2000):
            before = self.A @ P @ self.A.T + self.Q
            last, P = P, np.asarray(np.linalg.solve(np.eye(len(P)) + before @ J, before), float)
            P = (P + P.T) / 2
            if np.allclose(P.diagonal(), last.diagonal(), rtol=1e-4, atol=0):
                break
        precision = np.asarray(np.linalg.inv(self.C @ before @ self.C.T + self.R), float)
        return Steady(P, before @ self.C.T @ precision, precision)

    @cached_property
    def unit(self) -> Floats:
        return np.asarray(self.steady.precision.diagonal() ** -0.5)

    @cached_property
    def reading_noise(self) -> Floats:
        return np.asarray(np.sqrt(self.R.diagonal()))

    @cached_property
    def least_variance(self) -> Floats:
        """Of each state, when every sensor is honest and present."""
        return np.abs(self.steady.after.diagonal())

    @cached_property
    def unknown_variance(self) -> Floats:
        """Of each state, beyond which its estimate says nothing."""
        unknown = self.prior[1].diagonal() / DIFFUSE**0.5
        return np.where(unknown > self.least_variance, unknown, np.inf)

    @cached_property
    def usual(self) -> Floats:
        return np.append(self.C @ self.setpoint, np.nan_to_num(self.levels[0]))

    @property
    def sight(self) -> Floats:
        return self.C

    @cached_property
    def prior(self) -> tuple[Floats, Floats]:
        """A state that only noise drives, such as a slow demand, lies within its stationary spread.

        Any other could be anywhere.
        """
        A, C = self.A, self.C
        spread, power = self.Q, A
        for _ in range(12):  # doubles the number of steps each time
            if np.abs(power).max() > 1e3:
                break
            spread, power = spread + power @ spread @ power.T, power @ power
        information = (C**2 / self.R.diagonal()[:, None]).sum(axis=0)
        free = (information > 0) | (self.offset != 0) | (np.abs(power.diagonal()) > 0.5)
        free |= np.hstack([self.B, self.B_next]).any(axis=1)
        for _ in range(len(A)):
            free |= (A[:, free] != 0).any(axis=1)
        unit = np.divide(1, information, out=np.zeros(len(A)), where=information > 0) + self.Q.diagonal()
        unit[unit == 0] = 1
        return self.setpoint, np.where(np.outer(~free, ~free), spread, 0) + np.diag(DIFFUSE * unit * free)

    @cached_property
    def _weakest(self) -> Floats:
        """(m, 0 or 1): the effect of the states that move together unseen by most sensors, if those are several.

        Where most sensors read differences, that is all levels at once. Reweighting finds the least sum of magnitudes.
        """
        C = self.C[:, self.C.any(axis=0)] / np.sqrt(self.R.diagonal())[:, None]
        C, weights = C / np.linalg.norm(C, axis=0), np.ones(len(C))
        for _ in range(30):
            effect = C @ np.linalg.eigh((C.T * weights) @ C)[1][:, 0]
            weights = 1 / (np.abs(effect) + 1e-6)
        effect = effect * np.sqrt(self.R.diagonal()) * (np.abs(effect) > 1e-2 * np.abs(effect).max() + 1e-6)
        known = ((self.C != 0) == (effect != 0)[:, None]).all(axis=0).any() or not some(effect)
        return np.empty((len(C), 0)) if known else effect[:, None] / np.abs(effect).max()

    @cached_property
    def faults(self) -> Faults:
        """A change of the plant is an unknown input to one measured state."""
        seen = self.C != 0
        (measured,), m = seen.any(axis=0).nonzero(), len(seen)
        drivers = (self.B + self.B_next)[measured]
        drivers = drivers * (np.abs(drivers) > np.abs(drivers).max(axis=0, initial=0) / 20)
        shared = block_diag(
            np.hstack([self.C, self._weakest]), drivers / (np.abs(drivers).max(axis=0, initial=0) + 1e-300)
        )
        courses = dense(np.hstack([np.eye(len(shared)), shared[:, np.count_nonzero(shared, axis=0) > 1]]))
        noise = np.sqrt((self.Q + 1e-4 * self.steady.after).diagonal()[measured])
        floor = np.append(self.unit * priors.SMALLEST_LIE, noise * priors.SMALLEST_CHANGE)
        floor = floor * (priors.FITTED_FLOOR if self.fitted else 1)
        around = np.hstack([seen.T[measured], np.abs(drivers) > np.abs(drivers).max(axis=0, initial=0) / 2])
        cost = np.repeat([[priors.LIE, priors.CHANGE]] * 2, [m, len(measured)], axis=1)
        statuses = np.flatnonzero(~np.isnan(self.levels[0]))
        return Faults(
            np.append(np.full(m, -1), measured),
            courses,
            np.flatnonzero(np.count_nonzero(courses[:m], axis=0) > 1),
            dense(cost),
            statuses,
            floor,
            SPAN * self.unit,
            np.ascontiguousarray(np.vstack([np.eye(m, len(self.tags)) > 0, around])),
        )

    @cached_property
    def tails(self) -> Floats | None:
        """Each residual's tail index. With None the noise is Gaussian, and its level is known."""
        return np.full(len(self.sensors), priors.FITTED_TAIL) if self.fitted else None

    @property
    def relates_readings(self) -> bool:
        return False

    @cached_property
    def _matrices(self) -> _Matrices:
        given = self.A, self.B, self.B_next, self.C, self.offset, self.Q, self.R, self.steady.K
        return _Matrices._make(map(dense, given))

    @cached_property
    def _fixed(self) -> Linearization:
        """With every reading used, and no drive or residual."""
        (A, _, _, C, offset, Q, R, _), m = self._matrices, len(self.sensors)
        now, tails = np.eye(m, len(self.faults.floor)), np.empty(0) if self.tails is None else self.tails
        return Linearization(A, offset, Q, np.zeros(m), C, R, now, 0 * now, tails, np.full(m, 0.5))

    def linearize(self, scene: Scene, now: Floats, before: Floats) -> Linearization:
        """About these values of every tag, which an explanation takes for the truth."""
        fixed, m = self._fixed, len(self.sensors)
        drive, Q, residual, H, R, slopes = _linearize(self._matrices, fixed.now, scene, now, before)
        if self.regimes and some(active := self.regimes.active(before[m:], now[m:])):
            Q = Q + self.regimes.Q[active].sum(axis=0)
        return Linearization(fixed.A, drive, Q, residual, H, R, slopes, fixed.before, fixed.tails, fixed.lasting)

    @cached_property
    def _rates(self) -> Floats:
        rates = np.hstack([self.A - np.eye(len(self.A)), self.B + self.B_next])
        return np.asarray(rates[self.faults.moves] ** 2 * (self.faults.moves >= 0)[:, None])

    def tolerance(self, x: Floats, inputs: Floats) -> Floats:
        """For each fault, the size that the model's own errors may give it."""
        return np.asarray(priors.MODEL_ERROR * np.sqrt(self._rates.dot(np.append(x[: len(self.A)], inputs) ** 2)))

    def trusting(self, states: Floats, scene: Scene, before: Floats) -> Floats:
        """The next states by the settled filter, which believes every reading, from a least-squares start."""
        if scene.age:
            return _trusting(self._matrices, states, scene.values, before)
        gain = dense(np.linalg.pinv(self.C / self.unit[:, None]) / self.unit)
        return _trusting(self._matrices._replace(K=gain), states, scene.values, before)


def window_matrix(A: Floats, C: Floats, horizon: int = HORIZON) -> Floats:
    """H0 of equation 6: C A, C A^2, ..., C A^T stacked, (T m, n)."""
    return np.vstack([C @ np.linalg.matrix_power(A, k + 1) for k in range(horizon)])


def observed_rank(A: Floats, C: Floats) -> int:
    """The dimension of the state space that the rows of C observe; n if (A, C) is observable.

    The space is grown one orthonormal step at a time, since the textbook matrix of powers of A
    loses its rank to rounding when A is near the identity.
    """
    basis = np.empty((0, len(A)))
    fresh = C / np.maximum(np.linalg.norm(C, axis=1, keepdims=True), 1e-300)
    while len(fresh) and len(basis) < len(A):
        for _ in range(2):  # once leaves rounding error that the next step would take for a direction
            fresh = fresh - fresh @ basis.T @ basis
        _, sizes, rows = np.linalg.svd(fresh, full_matrices=False)
        basis = np.vstack([basis, rows[sizes > 1e-9]])
        fresh = rows[sizes > 1e-9] @ A
    return len(basis)
