"""Random plants under random abuse."""

import numpy as np
import pytest

from abuse import abused, assert_finite_or_unknown, beyond_bound
from helpers import judge, random_model
from stillwell.core.values import Quality
from stillwell.detectors.given.tuning import Tuning
from stillwell.storage.detectors import make_detector


def run_of(model, length, rng):
    x, u, states, rows = np.zeros(3), np.zeros(2), [], []
    for _ in range(length):
        u = 0.95 * u + rng.normal(0, 0.1, 2)
        states.append(x)
        rows.append(np.append(model.C @ x + rng.normal(0, 0.1, len(model.C)), u))
        x = model.A @ x + model.B @ u + rng.normal(0, 1e-3**0.5, 3)
    return np.array(states), np.array(rows)


@pytest.mark.parametrize("seed", range(10))
def test_outputs_stay_finite_and_as_sure_as_they_should_be_and_the_detector_recovers(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, m=int(rng.integers(5, 10)), period_s=60.0)
    states, honest = run_of(model, 330, rng)
    verdicts = judge(make_detector(model, Tuning.untuned(model), {}), abused(honest, model, rng, 60, 180))
    assert_finite_or_unknown(verdicts)
    errors = np.array([(verdict.estimate - x) / verdict.sd for verdict, x in zip(verdicts, states, strict=True)])
    good = np.array([verdict.qualities == Quality.GOOD for verdict in verdicts])
    assert np.mean(np.abs(errors[good]) < 2) > 0.9
    assert np.mean(np.abs(errors[good]) > 5) < 0.005
    assert beyond_bound(verdicts, honest) < 0.005
    assert not verdicts[-1].alarms
    assert good[-40:].mean() > 0.9
    assert errors[-100:].std() == pytest.approx(1, abs=0.4)
