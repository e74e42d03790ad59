import numpy as np
import pytest

from helpers import random_model
from stillwell.core.model import HORIZON
from stillwell.detectors.given.bank import FADE
from stillwell.detectors.given.creeps import grown
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.filter import finish, step
from stillwell.detectors.given.linear import observed_rank
from stillwell.detectors.given.terms import Scene
from stillwell_training.experiments.baselines import l1_observer
from stillwell_training.lessons.physics import WindowObserver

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


def scene(t, y, u):
    everyone = np.ones(7, bool)
    return Scene(1.0 * t, 1.0, t, np.append(y, u), ~everyone, everyone, np.zeros(7), 0 * u, 0 * u, False, np.zeros(10))


def filtered(model, explanation, inputs, readings):
    """Each input acts on the sample after its own."""
    explanation = explanation._replace(values=np.append(readings[0], inputs[0]))
    for t, (y, u) in enumerate(zip(readings, np.roll(inputs, -1, axis=0), strict=True), 1):
        explanation = finish(model, scene(t, y, u), step(model, scene(t, y, u), explanation))
    return explanation


def pruned_observer(model, drives, readings, kept):
    """The product's filter, under the explanation that the others' readings are unrelated to the truth."""
    start = Explanation.start(model)._replace(P=1e6 * np.eye(3))
    inputs = np.linalg.lstsq(model.B, drives.T)[0].T
    for t, (y, u) in enumerate(zip(readings, np.roll(inputs, -1, axis=0), strict=True), 1):
        start = start._replace(values=np.append(y, inputs[t - 1]))
        start = step(model, scene(t, y, u)._replace(used=kept), start).after
    return start.x


@pytest.mark.parametrize("kept", [[1] * 7, [1, 0, 1, 1, 0, 0, 1]], ids=["equation 7", "equation 38"])
def test_without_prior_or_process_noise_the_observer_is_least_squares(seed, kept):
    rng, kept = np.random.default_rng(seed), np.array(kept, bool)
    model = random_model(rng, Q=np.zeros((3, 3)))
    _, drives, readings = noiseless(model, rng)
    readings += 0.1 * rng.standard_normal(readings.shape)
    expected = brute_force(model, drives, readings, kept)
    assert WindowObserver(model).estimate(readings, drives, kept)[0] == pytest.approx(expected, abs=1e-9)
    assert pruned_observer(model, drives, readings, kept) == pytest.approx(expected, abs=1e-5)


def test_with_no_noise_pruning_recovers_the_state_under_attack(seed):
    rng, kept = np.random.default_rng(seed), np.array([0, 1, 1, 0, 1, 0, 1], bool)
    model = random_model(rng, Q=np.zeros((3, 3)))
    truth, drives, readings = noiseless(model, rng)
    readings[:, ~kept] += rng.uniform(5, 50, (HORIZON, 3))
    assert pruned_observer(model, drives, readings, kept) == pytest.approx(truth, abs=1e-5)
    assert np.abs(pruned_observer(model, drives, readings, kept | True) - truth).max() > 0.1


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
    y, start = rng.standard_normal(7), Explanation.start(model)._replace(P=np.eye(3))
    after, before = filtered(model, start, np.zeros((1, 2)), y[None]), model.A @ model.A.T + model.Q
    precision = np.linalg.inv(model.C @ before @ model.C.T + model.R)
    assert after.bank.z[0, :7] == pytest.approx(precision @ y / np.sqrt(precision.diagonal()), abs=1e-3)
    assert after.x == pytest.approx(before @ model.C.T @ precision @ y)


@pytest.mark.parametrize("span", [1, 2])
def test_the_bank_holds_the_likelihood_ratio_of_each_growing_lie(seed, span):
    rng = np.random.default_rng(seed)
    model, inputs, readings = random_model(rng), rng.standard_normal((30, 2)), rng.standard_normal((30, 7))
    lie = 0.3 * FADE[span] ** np.arange(30)[::-1, None] * np.eye(7)[4]
    told, corrected = (filtered(model, Explanation.start(model), inputs, each) for each in (readings, readings - lie))
    ratio = 0.3 * told.bank.score[span, 4] - 0.3**2 * told.bank.information[span, 4] / 2
    assert corrected.weight - told.weight == pytest.approx(ratio, rel=1e-3, abs=1e-2)
    assert told.x + 0.3 * told.bank.shift[:, span, 4] == pytest.approx(corrected.x, abs=1e-4)


def test_an_explanation_that_is_grown_late_undoes_the_damage(seed):
    rng = np.random.default_rng(seed)
    model, inputs = random_model(rng), np.zeros((60, 2))
    lie = 5 * FADE[2] ** np.arange(60)[::-1, None] * np.eye(7)[4]
    fooled = filtered(model, Explanation.start(model), inputs, lie)
    late = grown(model, scene(60, lie[-1], inputs[0]), fooled, 2, np.array([4]))
    assert late.x[late.sizes] == pytest.approx([5], rel=1e-2)
    assert np.abs(late.x[:3]).max() < np.abs(fooled.x).max() / 100


def test_observability_matches_the_textbook_rank(seed):
    rng = np.random.default_rng(seed)
    A, C = np.tril(rng.standard_normal((6, 6))), np.eye(6)[rng.integers(6, size=1)]
    textbook = np.vstack([C @ np.linalg.matrix_power(A, k) for k in range(6)])
    assert observed_rank(A, C) == np.linalg.matrix_rank(textbook)
