import numpy as np
import pytest

from helpers import random_model
from stillwell.core.kalman import Belief, Kalman, Step
from stillwell.core.model import HORIZON, observed_rank
from stillwell.core.observer import Window, observe, retract
from stillwell_training.experiments.baselines import l1_observer
from stillwell_training.physics import WindowObserver

pytestmark = pytest.mark.parametrize("seed", range(8))


def noiseless(model, rng):
    x, drives, readings = rng.standard_normal(3), rng.standard_normal((HORIZON, 2)) @ model.B.T, []
    for drive in drives:
        x = model.A @ x + drive
        readings.append(model.C @ x)
    return x, drives, np.array(readings)


def brute_force(model, drives, readings, kept):
    """Least squares over the first state, with the design matrix found by simulating each unit vector."""

    def simulate(x):
        outputs = []
        for drive in drives:
            x = model.A @ x + drive
            outputs.append((model.C @ x)[kept])
        return np.concatenate(outputs), x

    base = simulate(np.zeros(3))[0]
    design = np.column_stack([simulate(unit)[0] - base for unit in np.eye(3)])
    return simulate(np.linalg.lstsq(design, readings[:, kept].ravel() - base)[0])[1]


def late_verdict(model, drives, readings, kept):
    """The product's observer, told who lies only at the window's last sample."""
    kalman, everyone = Kalman(model), np.ones(7, bool)
    window = Window.start(Belief(np.zeros(3), 1e6 * np.eye(3)), 7)
    for drive, y in zip(drives[:-1], readings[:-1], strict=True):
        observe(kalman, window, Step(drive, None, y, np.zeros(7), everyone))
    retract(kalman, window, ~kept)
    observe(kalman, window, Step(drives[-1], None, readings[-1], np.zeros(7), kept))
    return window.belief.x


@pytest.mark.parametrize("kept", [[1] * 7, [1, 0, 1, 1, 0, 0, 1]], ids=["equation 7", "equation 38"])
def test_without_prior_or_process_noise_the_observer_is_least_squares(seed, kept):
    rng, kept = np.random.default_rng(seed), np.array(kept, bool)
    model = random_model(rng, Q=np.zeros((3, 3)))
    _, drives, readings = noiseless(model, rng)
    readings += 0.1 * rng.standard_normal(readings.shape)
    expected = brute_force(model, drives, readings, kept)
    assert WindowObserver(model).estimate(readings, drives, kept)[0] == pytest.approx(expected, abs=1e-9)
    assert late_verdict(model, drives, readings, kept) == pytest.approx(expected, abs=1e-5)


def test_with_no_noise_pruning_recovers_the_state_under_attack(seed):
    rng, kept = np.random.default_rng(seed), np.array([0, 1, 1, 0, 1, 0, 1], bool)
    model = random_model(rng, Q=np.zeros((3, 3)))
    truth, drives, readings = noiseless(model, rng)
    readings[:, ~kept] += rng.uniform(5, 50, (HORIZON, 3))
    assert late_verdict(model, drives, readings, kept) == pytest.approx(truth, abs=1e-5)
    assert np.abs(late_verdict(model, drives, readings, kept | True) - truth).max() > 0.1


def test_the_l1_baseline_rides_out_one_liar(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, m=20)
    truth, drives, readings = noiseless(model, rng)
    readings[:, 0] += 5
    assert l1_observer(model)(readings, drives) == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_a_residual_is_what_a_filter_without_that_sensor_would_find(seed, correlation):
    rng = np.random.default_rng(seed)
    model = random_model(rng, R=0.01 * ((1 - correlation) * np.eye(7) + correlation))
    y, everyone = rng.standard_normal(7), np.ones(7, bool)
    belief, gain = Kalman(model).advance(
        Belief(np.zeros(3), np.eye(3)), Step(np.zeros(3), None, y, np.zeros(7), everyone)
    )
    precision = np.linalg.inv(model.C @ gain.before @ model.C.T + model.R)
    assert gain.left_out(y - model.C @ belief.x) == pytest.approx(precision @ y / np.sqrt(precision.diagonal()))
    assert belief.x == pytest.approx(gain.before @ model.C.T @ precision @ y)


def test_observability_matches_the_textbook_rank(seed):
    rng = np.random.default_rng(seed)
    A, C = np.tril(rng.standard_normal((6, 6))), np.eye(6)[rng.integers(6, size=1)]
    textbook = np.vstack([C @ np.linalg.matrix_power(A, k) for k in range(6)])
    assert observed_rank(A, C) == np.linalg.matrix_rank(textbook)
