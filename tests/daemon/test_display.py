"""The HMI's copy against the field."""

from dataclasses import replace

import numpy as np
import pytest

from fieldwork import register, site_and_model
from stillwell.service.display import Display


def display(copy=None, standing=(), **settings):
    tags, devices = {"a": register("d", 0, type="float32")}, {"d": {"host": "plc"}}
    site, model = site_and_model(tags, 60, modbus=devices, shown={"a": tags["a"] | (copy or {})}, **settings)
    return Display(site, replace(model, R=np.eye(1) * 1e-4), standing)


def alarmed(display, field, shown):
    found = []
    for k, pair in enumerate(zip(field, shown, strict=True)):
        display.step(60.0 * k, *np.array(pair)[:, None])
        found.append(bool(display.alarms))
    return np.array(found)


def level(seed, count=600):
    """It swings, with steps, and each scan has noise of its own."""
    rng = np.random.default_rng(seed)
    true = (
        5
        + 2 * np.sin(np.arange(count) / rng.uniform(5, 80))
        + np.cumsum(rng.normal(0, 1, count) * (rng.random(count) < 0.02))
    )
    return true + rng.normal(0, 0.01, (2, count))


def held(values, deadband):
    last = np.inf
    return np.array([last := value if abs(value - last) > deadband else last for value in values])


@pytest.mark.parametrize("seed", range(5))
def test_an_honest_copy_is_never_named(seed):
    field, scanned = level(seed)
    late = np.append([np.nan] * 2, scanned[:-2])
    gappy = np.where(np.random.default_rng(seed).random(len(field)) < 0.15, np.nan, field)
    for shown in (late, late.round(1).astype(np.float32), np.floor(late), np.append(scanned[1:], np.nan)):
        assert not alarmed(display(), field, shown).any()
    assert not alarmed(display(), gappy, late).any()
    assert not alarmed(display(), field, np.append([np.nan] * 2, held(scanned, 0.05)[:-2])).any()
    assert not alarmed(display({"deadband": 0.5}), field, held(scanned, 0.5)).any()
    assert not alarmed(display(shown_delay_s=1200), field[20:], scanned[:-20]).any()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("lie", ["frozen", "replayed"])
def test_a_false_copy_is_named_within_ten_samples_and_clears(seed, lie):
    field = 5 + np.random.default_rng(seed).normal(0, 0.01, 400)
    field[200:] -= np.linspace(0, 4, 200)
    shown = field.copy()
    shown[200:300] = field[199] if lie == "frozen" else field[50:150]
    alarms, material = alarmed(display(), field, shown), np.argmax(np.abs(shown - field) > 0.1)
    assert 200 < alarms.argmax() <= material + 10
    assert alarms[alarms.argmax() : 300].all()
    assert not alarms[-1]


def test_losing_the_copy_or_restarting_clears_nothing():
    first = display()
    assert alarmed(first, np.ones(200), np.append(np.full(20, 9.1), np.full(180, np.nan)))[-1]
    assert display(standing=first.alarms).alarms == first.alarms
    assert alarmed(display(standing=first.alarms), np.ones(200), np.full(200, np.nan)).all()
