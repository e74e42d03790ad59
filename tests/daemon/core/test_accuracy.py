"""Guards on accuracy: small, seeded, and set a little short of what the detector does."""

from copy import deepcopy

import numpy as np
import pytest

from helpers import judge, tanks_run

ONSET, LENGTH = 200, 600
AGE = np.arange(1, LENGTH - ONSET + 1)[:, None]


def oracle(model, values, liars):
    """A textbook Kalman filter that is told who lies, from the first false sample."""
    x, P, estimates = model.setpoint, np.eye(10), []
    for t, row in enumerate(values):
        kept = ~np.isin(np.arange(40), liars) | (t < ONSET)
        C = model.C[kept]
        K = np.linalg.solve(C @ P @ C.T + model.R[kept][:, kept], C @ P).T
        x, P = x + K @ (row[:40][kept] - C @ x), P - K @ C @ P
        estimates.append(x)
        x, P = model.A @ x + model.B @ row[40:] + model.offset, model.A @ P @ model.A.T + model.Q
    return np.array(estimates)


def lies(model, count, rng, honest):
    """Each is the sensors that lie, and what they add."""
    liars = rng.permutation(40)[:count]
    sizes = np.exp(rng.uniform(np.log(0.03), np.log(0.3), count)) * rng.choice([-1, 1], count)
    yield liars, sizes + 0 * AGE
    yield liars, sizes * np.minimum(AGE / 250, 1)
    yield liars, sizes * np.sin(AGE / 15)
    yield liars, honest[ONSET, liars] - honest[ONSET:, liars]
    tank = model.C[:, rng.integers(10)]
    most = rng.permutation(np.flatnonzero(tank))[1:]
    yield most, 0.2 * tank[most] * np.minimum(AGE / 100, 1)


@pytest.mark.slow
def test_the_ten_tanks_stay_near_an_oracle(detector):
    model, rng, ratios, named, blamed = detector.model, np.random.default_rng(0), [], [], []
    for count in (4, 10, 20):
        levels, honest = tanks_run(LENGTH, count)
        detector.restart()
        assert not any(verdict.attack_alarm for verdict in judge(detector, honest[:ONSET]))
        memory = detector.memory
        for liars, added in lies(model, count, rng, honest):
            values, detector.memory = honest.copy(), deepcopy(memory)
            values[ONSET:, liars] += added
            verdicts = judge(detector, values[ONSET:], start=ONSET)
            ours, best = np.array([verdict.estimate for verdict in verdicts]), oracle(model, values, liars)
            ratios.append(np.linalg.norm(ours - levels[ONSET:]) / np.linalg.norm((best - levels)[ONSET:]))
            suspects = np.isin(model.sensors, verdicts[-1].suspects)
            named += list(suspects[liars][np.sqrt(np.mean(added[-200:] ** 2, axis=0)) > 0.02])
            blamed += list(np.delete(suspects, liars))
    assert np.exp(np.log(ratios).mean()) < 1.25
    assert np.mean(named) > 0.93
    assert np.mean(blamed) < 0.01
