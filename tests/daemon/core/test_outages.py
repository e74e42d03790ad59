"""Uncertainty grows for as long as data is missing, and across a restart."""

import numpy as np
import pytest

import waterworks
from helpers import random_model, run, tanks_run
from outages import outage
from stillwell.core.values import Quality
from stillwell.detectors.given.tuning import Tuning
from stillwell.storage.detectors import load_detector, make_detector


@pytest.mark.parametrize("down", [30, 4000])
def test_a_learned_plant_with_one_sensor_left_is_never_surer_for_a_restart(town_bundle, down):
    model = town_bundle.model
    values = waterworks.town(1100 + 2 * down, 1)[:, [waterworks.TOWN.index(tag) for tag in model.tags]]
    values = values[: 1100 + down] if down < 400 else values
    found = outage(load_detector(town_bundle), values, [model.tags.index("ph")], down)
    stop = (len(values) - 300) // 2
    assert not found.wrong.any()
    assert (found.sd[stop:] >= 0.9 * found.sd[stop - 1]).all()


@pytest.mark.parametrize("inputs", [(), range(40, 50)])
def test_the_tanks_with_one_sensor_left_are_never_good_and_wrong(detector, inputs):
    found = outage(detector, tanks_run(1200, 2)[1], [0, *inputs], 100)
    assert not found.wrong.any()
    assert found.sd[450, 7] > 3 * found.sd[0, 7]


@pytest.mark.parametrize("skipped", [False, True])
def test_a_state_that_only_a_missing_input_moves_is_lost_however_still_that_stood(skipped):
    rng, matrices = np.random.default_rng(0), {"A": np.diag([0.99, 0.99]), "B": np.array([[0], [0.01]])}
    model = random_model(rng, 2, 1, 2, **matrices, C=np.array([[1.0, 0], [1, 0]]), Q=1e-5 * np.eye(2))
    detector, values = make_detector(model, Tuning.untuned(model), {}), np.ones((4000, 3))
    values[:, :2], values[3000:, 2] = rng.normal(0, 0.1, (4000, 2)), np.nan
    before = run(detector, values[:3000])[-1]
    detector.skip(990 * skipped, 0)
    after = run(detector, values[3000 + 990 * skipped :], 3000)[-1]
    assert (before.qualities[1], after.qualities[1]) == (Quality.GOOD, Quality.UNAVAILABLE)
