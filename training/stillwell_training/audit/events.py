"""An event that several instruments agree on, such as a storm, is no fault of the one that shows it most."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stillwell.core.model import Floats
from stillwell_training.audit.values import Evidence, Stretch
from stillwell_training.fit.expectations import filled

ALIKE = 0.6  # the correlation from which two tags take one course
LAGS = 10  # in a stretch: their changes are compared over so large a part of it, as one may lag behind
RARE, WIDER = 0.9, 1.5  # a tag in an event moves further than in that share of such times, and so many times as far
EXTREME, BEYOND = 0.01, 0.1  # or passes all but that share of its readings, by so much of their range
FEWEST, MOST_COMPARED = 12, 200  # samples; stretches


def _sweeps(values: Floats) -> Floats:
    """How far the readings move along the last axis."""
    return np.asarray(np.fmax.reduce(values, axis=-1) - np.fmin.reduce(values, axis=-1))


def _is_stirred(readings: Floats, part: Floats) -> bool:
    """In this part of them they move further than they usually do in so long, or beyond their usual range."""
    every = sliding_window_view(readings, len(part))
    usual = _sweeps(every[:: max(len(every) // MOST_COMPARED, len(part) // 4, 1)])
    usual = np.append(usual[~np.isnan(usual)], _sweeps(part))
    low, high = np.nanquantile(readings, [EXTREME, 1 - EXTREME])
    is_beyond = np.nanmax(np.abs(part - (low + high) / 2)) > (0.5 + BEYOND) * (high - low)
    return bool(is_beyond or usual[-1] > max(np.quantile(usual, RARE), WIDER * np.median(usual)))


def is_event(evidence: Evidence, stretch: Stretch) -> bool:
    """Another sensor takes the same course then, and that is unusual for it."""
    margin = max((stretch.end - stretch.start) // 4, FEWEST // 2)
    others = [tag for tag in evidence.neighbours[stretch.tag] if tag != stretch.tag and evidence.noise[tag] > 0]
    part = evidence.values[max(stretch.start - margin, 0) : stretch.end + margin, [stretch.tag, *others]]
    lag, courses = len(part) // LAGS + 1, filled(part)
    changes = courses[lag:] - courses[:-lag]  # or any two trends would be alike
    changes -= changes.mean(axis=0)
    changes /= np.linalg.norm(changes, axis=0) + 1e-300
    is_alike = np.abs(changes[:, 0] @ changes) > ALIKE
    return any(is_alike[k] and _is_stirred(evidence.values[:, tag], part[:, k]) for k, tag in enumerate(others, 1))
