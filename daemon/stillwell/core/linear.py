"""A plant that is given as matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from stillwell.core import priors
from stillwell.core.model import HORIZON, Faults, Floats, Indices, Linearization, Mask, Model, Scene, some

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
        return np.abs(self.steady.after.diagonal())

    @cached_property
    def unknown_variance(self) -> Floats:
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
        G = np.hstack([np.zeros(self.C.T.shape), np.eye(len(self.A))[:, measured]])
        drivers = (self.B + self.B_next)[measured]
        drivers = drivers * (np.abs(drivers) > np.abs(drivers).max(axis=0, initial=0) / 20)
        shared = block_diag(
            np.hstack([self.C, self._weakest]), drivers / (np.abs(drivers).max(axis=0, initial=0) + 1e-300)
        )
        courses = np.hstack([np.eye(G.shape[1]), shared[:, np.count_nonzero(shared, axis=0) > 1]])
        noise = np.sqrt((self.Q + 1e-4 * self.steady.after).diagonal()[measured])
        floor = np.append(self.unit * priors.SMALLEST_LIE, noise * priors.SMALLEST_CHANGE)
        floor = floor * (priors.FITTED_FLOOR if self.fitted else 1)
        around = np.hstack([seen.T[measured], np.abs(drivers) > np.abs(drivers).max(axis=0, initial=0) / 2])
        cost = np.repeat([[priors.LIE, priors.CHANGE]] * 2, [m, len(measured)], axis=1)
        statuses = np.flatnonzero(~np.isnan(self.levels[0]))
        return Faults(
            G,
            courses,
            cost,
            np.zeros(len(floor), bool),
            statuses,
            floor,
            floor,
            SPAN * self.unit,
            np.vstack([np.eye(m, len(self.tags)) > 0, around]),
        )

    @cached_property
    def tails(self) -> Floats | None:
        return np.full(len(self.sensors), priors.FITTED_TAIL) if self.fitted else None

    @property
    def relates_readings(self) -> bool:
        return False

    @cached_property
    def _noise(self) -> Floats:
        return self.R if np.count_nonzero(self.R) > len(self.R) else self.R.diagonal()

    @cached_property
    def _slopes(self) -> Floats:
        return np.eye(len(self.sensors), len(self.faults.floor))

    def linearize(self, scene: Scene, now: Floats, before: Floats) -> Linearization:
        m, Q, R, H, slopes = len(self.sensors), self.Q, self._noise, self.C, self._slopes
        residual = now[:m]
        if scene.doubt_before is not None:
            Q = Q + (self.B * scene.doubt_before) @ self.B.T
        if scene.doubt is not None:
            Q = Q + (self.B_next * scene.doubt) @ self.B_next.T
        if self.regimes and some(active := self.regimes.active(before[m:], now[m:])):
            Q = Q + self.regimes.Q[active].sum(axis=0)
        if some(scene.added):  # coarse rounding is the same error sample after sample
            coarseness = scene.added / self.R.diagonal()
            added = scene.added * np.minimum(1 + coarseness, HORIZON) * (coarseness > FINE)
            R = R + (added if R.ndim == 1 else np.diag(added))
        if some(~scene.used):  # a reading that is not used becomes a residual that depends on nothing
            used = scene.used[:, None]
            residual, H, slopes = residual * scene.used, H * used, slopes * used
            R = np.where(scene.used, R, 1) if R.ndim == 1 else np.where(used & used.T, R, np.eye(m))
        drive = self.B.dot(before[m:]) + self.B_next.dot(now[m:]) + self.offset
        return Linearization(self.A, drive, Q, residual, H, R, slopes, None)

    @cached_property
    def _rates(self) -> Floats:
        assert self.faults.G is not None
        return self.faults.G.T @ np.hstack([self.A - np.eye(len(self.A)), self.B + self.B_next]) ** 2

    def tolerance(self, x: Floats, inputs: Floats) -> Floats:
        return np.asarray(priors.MODEL_ERROR * np.sqrt(self._rates.dot(np.append(x[: len(self.A)], inputs) ** 2)))

    def trusting(self, states: Floats, scene: Scene, inputs_before: Floats) -> Floats:
        """The settled filter, from a least-squares start."""
        x = self.A.dot(states) + self.B.dot(inputs_before) + self.B_next.dot(scene.inputs) + self.offset
        innovation = np.nan_to_num(scene.readings - self.C.dot(x))
        if scene.age:
            return np.asarray(x + self.steady.K.dot(innovation))
        return np.asarray(x + np.linalg.lstsq(self.C / self.unit[:, None], innovation / self.unit)[0])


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
