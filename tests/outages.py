"""A detector through a long outage, and a restart within it."""

from typing import NamedTuple

import numpy as np

from helpers import run
from stillwell.core.values import Quality

BEFORE = 300  # samples


class Outage(NamedTuple):
    """For each sample of it, and each sensor."""

    good: np.ndarray
    wrong: np.ndarray  # and good
    sd: np.ndarray  # of each state; infinite where it is unknown


def outage(detector, honest, left, down=0):
    """Only the tags that are `left` are read. Half way through, no samples at all are taken for so many periods."""
    model, told, half = detector.model, honest.copy(), (BEFORE + len(honest)) // 2
    told[BEFORE:, np.setdiff1d(range(len(model.tags)), left)] = np.nan
    detector.restart()
    verdicts = run(detector, told[:half])[BEFORE:]
    memory = detector.snapshot()
    detector.restart()
    detector.resume(memory)
    detector.skip(down, (half + down) * model.period_s)
    verdicts += run(detector, told[half + down :], half + down)
    corrected, sd, bound, qualities = (
        np.array([getattr(verdict, name) for verdict in verdicts])
        for name in ("corrected", "sd", "bound", "sensor_qualities")
    )
    errors = np.abs(corrected - np.vstack([honest[BEFORE:half], honest[half + down :]])[:, : len(model.sensors)])
    own_sd = np.sqrt(np.nan_to_num(sd) ** 2 @ model.sight.T**2 + model.reading_noise**2)
    allowed = np.fmax(np.fmax(bound, 5 * own_sd), 0.05 * model.span * model.relates_readings)
    good = qualities == Quality.GOOD
    return Outage(good, good & (errors > allowed), np.nan_to_num(sd, nan=np.inf))
