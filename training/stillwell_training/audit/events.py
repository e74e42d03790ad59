"""An event that several instruments agree on, such as a storm, is no fault of the one that shows it most."""

import numpy as np

from stillwell.core.model import Floats
from stillwell_training.audit.values import Evidence, Stretch
from stillwell_training.fit.expectations import filled

ALIKE = 0.6  # the correlation from which two tags take one course
LAGS = 10  # in a stretch: their changes are compared over so large a part of it, as one may lag behind
RARE = 0.9  # the share of such stretches of time in which a tag moves less, if it takes part in an event
FEWEST, MOST_COMPARED = 12, 200  # samples; stretches


def _sweeps(values: Floats) -> Floats:
    """How far the readings move along the last axis."""
    return np.asarray(np.fmax.reduce(values, axis=-1) - np.fmin.reduce(values, axis=-1))


def is_event(evidence: Evidence, stretch: Stretch) -> bool:
    """Another sensor takes the same course then, and moves further than it usually does in so long."""
    margin = max((stretch.end - stretch.start) // 4, FEWEST // 2)
    part = evidence.values[max(stretch.start - margin, 0) : stretch.end + margin]
    lag = min(len(part) // LAGS + 1, len(part) - 1)
    courses = filled(part)
    courses = courses[lag:] - courses[:-lag]  # or any two trends would be alike
    courses -= courses.mean(axis=0)
    courses /= np.linalg.norm(courses, axis=0) + 1e-300
    is_alike = (np.abs(courses[:, stretch.tag] @ courses) > ALIKE) & ~np.isnan(evidence.noise)
    for tag in set(np.flatnonzero(is_alike).tolist()) & set(evidence.neighbours[stretch.tag]):
        others = np.lib.stride_tricks.sliding_window_view(evidence.values[:, tag], len(part))
        usual = _sweeps(others[:: max(len(others) // MOST_COMPARED, len(part) // 4)])
        if np.mean(usual[~np.isnan(usual)] < _sweeps(part[:, tag])) > RARE:
            return True
    return False
