"""Made-up plants for the package's own networks to learn from. No figure is reported on any of them."""

import numpy as np

from stillwell.core.model import Floats
from stillwell.detectors.given.linear import LinearModel
from stillwell.units import DAY_S
from stillwell_sim.plants.plant import Random
from stillwell_training.history.cleaning import Cleaned
from stillwell_training.lessons.episodes import log_uniform


def random_matrices(rng: Random) -> LinearModel:
    """Loosely coupled states, each with gauges of its own and of its difference from others, and at times a demand."""
    n = int(rng.integers(2, 9))
    eye, rates = np.eye(n), log_uniform(rng, 0.002, 0.1) * rng.uniform(0.5, 2, n)
    A = eye - np.diag(rates) + rates.min() * rng.uniform(0, 0.4, (n, n)) * (rng.random((n, n)) < 1 / n) * (1 - eye)
    B = np.diag(rates) @ (eye + rng.uniform(-0.5, 0.5, (n, n)) * np.eye(n, k=1))
    pairs = [rng.permutation(n)[:2] for _ in range(int(rng.integers(n, 4 * n + 1)))]
    C = np.array([*eye, *(eye[i] - eye[j] * rng.choice([0, 1, 1, rng.uniform(-2, 2)]) for i, j in pairs)])
    R = np.diag(log_uniform(rng, 0.7, 1.4, len(C)) ** rng.uniform(0, 6))
    Q = np.diag(log_uniform(rng, 0.03, 0.4) * rng.uniform(0.7, 1.4, n)) ** 2
    if rng.random() < 0.35:
        pole = 1 - log_uniform(rng, 0.001, 0.02)
        A, B = np.block([[A, -eye], [0 * eye, pole * eye]]), np.vstack([B, 0 * B])
        C, Q = np.hstack([C, 0 * C]), np.kron(np.diag([1, rng.uniform(0.1, 1) * (1 - pole**2)]), Q)
    names = (tuple(f"{letter}{k}" for k in range(count)) for letter, count in (("x", len(A)), ("u", n), ("y", len(C))))
    states, inputs, sensors = names
    zero = np.zeros(len(A))
    return LinearModel(
        0.1, states, inputs, sensors, A=A, B=B, B_next=0 * B, C=C, offset=zero, Q=Q, R=R, critical=np.eye(n, len(A)),
        setpoint=zero + 50 * (np.arange(len(A)) < n),
    )  # fmt: skip


def _demands(length: int, count: int, per_day: int, rng: Random) -> Floats:
    slow, kicks = np.zeros((length, count)), rng.normal(0, rng.uniform(0.01, 0.04), (length, count))
    for t in range(1, length):
        slow[t] = 0.95 * slow[t - 1] + kicks[t] + kicks[t, 0] / 2
    phase = 2 * np.pi * np.arange(length)[:, None] / per_day + rng.uniform(0, 1, count)
    return np.asarray((1 + 0.3 * np.sin(phase) + 0.15 * np.sin(2 * phase)) * np.exp(slow))


def random_town(length: int, rng: Random) -> Cleaned:
    """A chain of tanks, each filled from the one before by a pump that its level starts and stops."""
    n, period = int(rng.integers(2, 6)), float(rng.choice([300, 900, 3600]))
    demands = _demands(length, n, round(DAY_S / period), rng) * (mean := rng.uniform(5, 15, n))
    rated = 2.2 * mean[::-1].cumsum()[::-1]
    area = rated * rng.uniform(2, 6, n) * 3600 / period  # so that a pump alone would fill it a metre in some hours
    lift, loss = rng.uniform(15, 50, n), rng.uniform(1, 6, (2, n)) / rated**2
    level, on, rows = rng.uniform(2, 4, n), np.zeros(n), []
    for demand in demands:
        on = np.where(level < 2, 1, np.where(level > 4, 0, on))
        below = np.append(3, level[:-1])
        flow = on * rated * np.sqrt(np.maximum(1.5 - 0.5 * (lift + level - below) / lift, 0))
        net = flow - demand
        discharge, street = lift + level + loss[0] * flow**2, 30 + level + loss[1] * net * np.abs(net)
        rows.append(np.concatenate([level, flow, discharge, street, on]))
        level = np.clip(level + (net - np.append(flow[1:], 0)) / area, 0, 6)
    values = np.array(rows)
    noise = np.concatenate([np.full(n, 0.01), rated / 200, np.full(2 * n, 0.04)]) * log_uniform(rng, 0.5, 2, 4 * n)
    values[:, : 4 * n] += rng.standard_t(rng.choice([4, 30]), (length, 4 * n)) * noise * (values[:, : 4 * n] != 0)
    sensors, inputs = (tuple(f"{kind}{k}" for kind in kinds for k in range(n)) for kinds in ("LFPQ", "S"))
    return Cleaned(
        period, sensors, inputs, values.round(2), np.full(5 * n, 0.01), length * period, np.zeros(4 * n, bool),
        statuses=dict.fromkeys(inputs, (0.0, 1.0)), units={}, ranges={}, times=period * np.arange(length, dtype=float),
    )  # fmt: skip
