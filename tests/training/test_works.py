"""Guards the detector's accuracy on a loosely tied plant, as most real ones are. No lesson was made like this one."""

import numpy as np
import pytest

import waterworks
from helpers import run, stillwell
from stillwell.core.values import Quality
from stillwell.storage.bundle import read_bundle

TAGS = ("inflow", "air", "oxygen", "ammonia", "nitrate", "warmth", "outflow", "spare")
LEARNED, LIE = 3000, 72


pytestmark = pytest.mark.slow


def basin(length, seed):
    """Every 15 minutes. A blower holds the oxygen of a basin that nitrifies. The spare pump has never run."""
    rng, rows = np.random.default_rng(seed), []
    weather, strength, oxygen, ammonia, nitrate, air, warmth, outflow = 0, 0, 2, 3, 8, 5, 15, 10
    for t in range(length):
        weather = 0.98 * weather + 0.03 * rng.standard_t(4)
        strength = 0.99 * strength + 0.02 * rng.standard_normal()
        inflow = 10 * np.exp(weather) * (1 + 0.3 * np.sin(2 * np.pi * t / 96))
        removed = 0.2 * ammonia * oxygen / (1 + oxygen) * 1.05 ** (warmth - 15)
        ammonia += 0.04 * inflow * np.exp(strength) - removed
        nitrate += removed - 0.005 * inflow * nitrate
        oxygen += 0.02 * air * (8 - oxygen) - removed - 0.1 * oxygen
        air += 0.4 * (2 - oxygen)
        warmth += 0.002 * (15 - warmth) + 0.02 * np.cos(2 * np.pi * t / 96) + 0.015 * rng.standard_normal()
        outflow += 0.3 * (inflow - outflow)
        rows.append([inflow, air, oxygen, ammonia, nitrate, warmth, outflow, 0])
    return (rows + rng.normal(0, [0.2, 0.05, 0.02, 0.05, 0.08, 0.02, 0.15, 0], (length, 8))).round(2)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("works")
    path = waterworks.export(folder / "history.csv", basin(LEARNED, 0), TAGS, 900)
    assert stillwell("learn", path, "--out", folder / "bundle").exit_code == 0
    return read_bundle(folder / "bundle")


def marks(detector, honest, told, k, rows):
    """The shares of a lie's material samples in which it is named, and in which an honest sensor is."""
    detector.restart()
    verdicts = run(detector, told[: rows.stop])[rows]
    material = np.abs(told - honest)[rows, k] > 0.05 * detector.model.spans[k]
    return np.array([(TAGS[k] in x.suspects, bool(set(x.suspects) - {TAGS[k]})) for x in verdicts])[material].mean(
        axis=0
    )


def test_lies_with_noise_in_them_are_named_and_nobody_else_is_blamed(detector):
    rows, found = slice(3 * LIE, 4 * LIE), []
    for k in range(7):
        honest, span, rng = basin(4 * LIE, k + 1), detector.model.spans[k], np.random.default_rng(k)
        noise = rng.normal(0, detector.model.noise[k], LIE)
        for told in (
            honest[rows, k] + 0.3 * span * (-1) ** k,
            honest[rows, k] + np.linspace(0, 0.6, LIE) * span,
            honest[rows.start - 1, k] + noise,
            honest[rows.start - 130 :][:LIE, k] + noise,
        ):
            values = honest.copy()
            values[rows, k] = told.round(2)
            found.append(marks(detector, honest, values, k, rows))
    named, blamed = np.mean(found, axis=0)
    assert named > 0.6
    assert blamed < 0.03


def test_an_honest_month_has_a_sensor_accused_seldom(detector):
    assert np.mean([verdict.attack_alarm for verdict in run(detector, basin(30 * 96, 20))]) < 0.01


def test_a_new_mode_elsewhere_hides_no_attack(detector):
    honest, rows = basin(4 * LIE, 21), slice(3 * LIE, 4 * LIE)
    honest[2 * LIE :, TAGS.index("spare")] = 40
    values, k = honest.copy(), TAGS.index("outflow")
    values[rows, k] += 0.3 * detector.model.spans[k]
    assert marks(detector, honest, values, k, rows)[0] > 0.9
    detector.restart()
    last = run(detector, honest)[-1]
    assert (last.alarms, last.sensor_qualities[k]) == ((), Quality.GOOD)
