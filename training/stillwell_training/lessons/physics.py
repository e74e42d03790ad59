"""The paper's window algebra: equations 5 to 18, and 38."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, orth

from stillwell.core.model import HORIZON, Floats, Mask, Model
from stillwell.detectors.given.linear import LinearModel, window_matrix
from stillwell.detectors.learned.relations import LearnedModel

# The paper's epsilon = 0.6 and alpha = 0.2, restated against the sensor noise of 0.1 at which they hide.
HIDDEN = 1.45  # standard deviations by which an attack may raise the squared window residual
HARMFUL = 2.1  # standard deviations of noise by which it must move the critical outputs


def linear_twin(model: Model) -> LinearModel:
    """For the paper's algebra, learned relations are linearized where the plant usually is, with every pump running."""
    if isinstance(model, LinearModel):
        return model
    assert isinstance(model, LearnedModel)
    m, targets = len(model.sensors), [relation.target.tag for relation in model.relations]
    now, before, variance = np.eye(m), np.zeros((m, m)), model.noise**2
    now[targets], before[targets] = (each.toarray() for each in model.slopes(model.running))
    variance[targets] = model.unit[targets] ** 2
    inverse, none = np.linalg.inv(now), np.zeros((m, len(model.inputs)))
    A = -inverse @ before
    return LinearModel(
        model.period_s, model.states, model.inputs, model.sensors, A=A, B=none, B_next=none, C=np.eye(m),
        offset=(np.eye(m) - A) @ model.typical[:m], Q=(inverse * variance) @ inverse.T, R=np.diag(model.noise**2),
        critical=np.eye(m)[model.critical | ~model.critical.any()], setpoint=model.typical[:m],
    )  # fmt: skip


@dataclass(frozen=True)
class Discriminator:
    """Definition 1, for attacks of shape (..., T, m) in the sensors' units.

    Each sensor is divided by its noise, so that metres and litres a second can share one norm.
    """

    unit: Floats  # (m)
    M1: Floats  # (outputs, T m): the harm of equation 16
    fit: Floats  # (T m, n): an orthonormal basis of H0's range, so that M2 = I - fit fit'
    alpha: float
    epsilon: float

    @classmethod
    def of(cls, model: LinearModel) -> "Discriminator":
        unit = model.unit
        H0 = window_matrix(model.A, model.C / unit[:, None])
        error = np.linalg.matrix_power(model.A, HORIZON) @ np.linalg.pinv(H0)  # equation 11
        M1 = model.critical @ (error if model.gain is None else model.B @ model.gain @ error)
        fit = orth(H0)
        epsilon = np.sqrt(HIDDEN * np.sqrt(2 * max(len(fit) - fit.shape[1], 1)))
        return cls(unit, M1, fit, HARMFUL * float(np.linalg.norm(M1)), float(epsilon))

    def _flat(self, attacks: Floats) -> Floats:
        return np.asarray((attacks / self.unit).reshape(*attacks.shape[:-2], -1))

    def harm(self, attacks: Floats) -> Floats:
        return np.asarray(np.linalg.norm(self._flat(attacks) @ self.M1.T, axis=-1))

    def residual(self, attacks: Floats) -> Floats:
        flat = self._flat(attacks)
        return np.asarray(np.linalg.norm(flat - flat @ self.fit @ self.fit.T, axis=-1))

    def successful(self, attacks: Floats) -> Mask:
        return (self.harm(attacks) >= self.alpha) & (self.residual(attacks) <= self.epsilon)

    def successful_sliding(self, attacks: Floats) -> Mask:
        """Whether an attack played in a loop succeeds in every window, and not only in the paper's one."""
        slid = np.stack([np.roll(attacks, shift, axis=-2) for shift in range(HORIZON)])
        return np.asarray(self.successful(slid).all(axis=0))

    def feasible(self, support: Mask) -> bool:
        """Whether any attack on these sensors is successful: a generalized eigenvalue problem."""
        rows = np.tile(support, HORIZON)
        fit, M1 = self.fit[rows], self.M1[:, rows]
        cost = np.eye(len(fit)) * (1 + 1e-9) - fit @ fit.T
        best = eigh(M1 @ np.linalg.solve(cost, M1.T), eigvals_only=True)[-1]
        return bool(best * self.epsilon**2 >= self.alpha**2)


class WindowObserver:
    """Equations 7 and 38 as written: least squares over the window, with no prior and no process noise.

    `readings` (T, m) are y(i-T+1) to y(i), and `drives` (T, n) are B u + offset for i-T to i-1. The paper
    leaves the demand's mean out of the drive, which would bias every strategy alike.
    """

    def __init__(self, model: LinearModel) -> None:
        self._model = model
        self.H0 = window_matrix(model.A, model.C)
        self.power = np.linalg.matrix_power(model.A, HORIZON)

    def unforced(self, readings: Floats, drives: Floats) -> tuple[Floats, Floats]:
        """y - H1 u, flat, and F u."""
        forced = np.empty_like(drives)
        x = np.zeros(drives.shape[1])
        for k, drive in enumerate(drives):
            x = forced[k] = self._model.A @ x + drive
        return (readings - forced @ self._model.C.T).ravel(), x

    def estimate(self, readings: Floats, drives: Floats, kept: Mask) -> tuple[Floats, float]:
        """The state, and the size of the residual of equation 12 over all sensors."""
        y, forced = self.unforced(readings, drives)
        rows = np.tile(kept, HORIZON)
        z = np.linalg.lstsq(self.H0[rows], y[rows])[0]
        return self.power @ z + forced, float(np.linalg.norm(y - self.H0 @ z))
