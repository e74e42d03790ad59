"""Tries what is learned from a history on a part of it that learning has not seen, for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import JsonValue

from stillwell.core.detector import Detector
from stillwell.core.model import Floats, Mask
from stillwell.detectors.learned.calibration import Calibration
from stillwell.storage.bundle import LOCALIZER
from stillwell.storage.detectors import make_detector
from stillwell_training.fit.calibrating import Fitted, calibrate
from stillwell_training.fit.expectations import scales_of
from stillwell_training.fit.learning import fit_whole
from stillwell_training.history.cleaning import FEWEST_SAMPLES, Cleaned
from stillwell_training.lessons import lies
from stillwell_training.lessons.examples import MATERIAL
from stillwell_training.lessons.sources import HELD_OUT, Run
from stillwell_training.lessons.trials import alarm_rates, false_alarms, usual_bounds

QUIET_SAMPLES, LIE, LIES = 6000, 48, 40  # samples; a lie's; and how many lies are tried, with twice that between
BOUND_READINGS, BOUND_SAMPLES = 1_000_000, (256, 1000)


def _watched(detector: Detector, times: Floats, values: Floats) -> tuple[Mask, list[tuple[str, ...]]]:
    """Whether each sample is in alarm, and its suspects."""
    detector.restart()
    found = [(x.attack_alarm, x.suspects) for x in detector.run(times, values, np.zeros(values.shape[1]))]
    return np.array([alarm for alarm, _ in found]), [suspects for _, suspects in found]


def _detection(detector: Detector, later: Cleaned, rng: np.random.Generator) -> dict[str, JsonValue]:
    """Lies of every kind, one at a time. One that never makes its reading materially false is not counted."""
    scales, named, caught = scales_of(later), list[float](), 0
    starts = np.arange(2 * LIE, len(later.times) - LIE, 3 * LIE)[: LIES * later.judged.any()]
    for _ in range(min(LIES // len(starts), 4) if len(starts) else 0):
        told, tags = later.values.copy(), rng.choice(np.flatnonzero(later.judged), (len(starts), 1))
        for start, tag in zip(starts, tags, strict=True):
            lie, rows = lies.forge(scales, tag, start, start + LIE, rng), np.arange(start, start + LIE)
            told[rows[:, None], tag] = lies.told_by(lie, later.values, rows, later.resolution)
        alarms, suspects = _watched(detector, later.times, told)
        for start, (tag,) in zip(starts, tags, strict=True):
            false = np.abs(told - later.values)[start : start + LIE, tag] > MATERIAL * scales.span[tag]
            if false.mean() > 0.25:
                named.append(float(np.mean([later.tags[tag] in suspects[start + t] for t in np.flatnonzero(false)])))
                caught += bool(alarms[start : start + LIE].any())
    share = float(np.mean(named or 0))
    return {"attacks": len(named), "caught": caught, "named": share, "seconds_each": LIE * later.period_s}


def rehearse(history: Cleaned, alarms_a_month: float, seed: int) -> dict[str, JsonValue]:
    """Learn from the earlier part alone and try the result on the rest, as the bundle will be tried on the future.

    It ends where the plant changed, if that was late: the alarm for that would be no false one.
    """
    ends = np.flatnonzero(np.diff(history.eras)).tolist()
    end = min((row for row in ends if row > (1 - HELD_OUT) * len(history.values) > FEWEST_SAMPLES), default=None)
    history = history.part(slice(end), np.ones(len(history.tags), bool))
    cut = round(len(history.values) * (1 - HELD_OUT))
    counts = np.count_nonzero(~np.isnan(history.values[:cut]), axis=0)
    rest = slice(cut, cut + QUIET_SAMPLES)
    known = (counts >= FEWEST_SAMPLES / 2) & ~np.isnan(history.values[rest]).all(axis=0)  # the rest are new, or gone
    fitted, later = fit_whole(history.part(slice(cut), known)), history.part(rest, known)
    calibration, localizer = calibrate(fitted, alarms_a_month, seed)
    detector = make_detector(fitted.model, calibration, {LOCALIZER: localizer})
    return {
        "false_alarms": false_alarms([_watched(detector, later.times, later.values)[0]], later.period_s),
        "detection": _detection(detector, later, np.random.default_rng(seed)),
    }


def protection(fitted: Fitted, calibration: Calibration, localizer: bytes) -> dict[str, JsonValue]:
    """Each sensor's usual bound, at the end of the history."""
    history, count = fitted.history, len(fitted.history.tags)
    last = slice(-int(np.clip(BOUND_READINGS // count, *BOUND_SAMPLES)), None)
    run = Run(history.values[last], np.zeros(count))
    return usual_bounds(make_detector(fitted.model, calibration, {LOCALIZER: localizer}), run)


def for_all_zones(trials: Sequence[Mapping[str, Any]], zones: int) -> dict[str, JsonValue]:
    """What the zones that were tried say of the whole plant."""
    alarms, tried = ([each[key] for each in trials] for key in ("false_alarms", "detection"))
    count, seconds = sum(each["held_out_alarms"] for each in alarms), alarms[0]["held_out_seconds"]
    totals = {key: sum(each[key] for each in tried) for key in ("attacks", "caught")}
    return {
        "false_alarms": {
            "held_out_seconds": seconds,
            "held_out_alarms": count,
            "zones": [len(trials), zones],
            "per_month": alarm_rates(count, seconds * len(trials) / zones),
            "share_in_alarm": 1 - (1 - float(np.mean([each["share_in_alarm"] for each in alarms]))) ** zones,
        },
        "detection": tried[0] | totals | {"named": float(np.mean([each["named"] for each in tried]))},
    }
