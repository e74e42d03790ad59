"""Made-up plants for the package's own networks to learn from. No figure is reported on any of them."""

import numpy as np

from stillwell.detectors.given.linear import LinearModel
from stillwell_sim.plants.plant import Random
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
