"""A historian's swinging door keeps only the points without which a straight line would miss by over its tolerance."""

import numpy as np

from stillwell.core.model import Floats, Indices

FEWEST_POINTS = 30  # from which a tolerance can be told
SKIPPING = 0.1  # the share of a tag's readings that must be followed by a gap, or lie on lines, for it to be compressed
UNKNOWN_TOLERANCE = 0.1  # of its value


def _misses(times: Floats | Indices, values: Floats) -> Floats:
    """How far each point is from the line between its neighbours."""
    shares = (times[1:-1] - times[:-2]) / (times[2:] - times[:-2])
    misses = np.abs(values[:-2] + shares * (values[2:] - values[:-2]) - values[1:-1])
    return np.asarray(misses[np.isfinite(misses)])


def skips(times: Indices, values: Floats, period: float) -> bool:
    """Whether an analogue tag often goes without a reading for some periods."""
    if not (len(times) > 1 and np.mean(np.diff(times) > 1.5 * period) > SKIPPING):
        return False
    return len(np.unique(values[np.isfinite(values)])) > 2 or bool(np.nansum(np.abs(values) % 1))


def are_corners(times: Indices, values: Floats) -> bool | None:
    """Whether lines belong between these points, and not held values or gaps. None if they are too few."""
    if len(misses := _misses(times, values)) < FEWEST_POINTS:
        return None
    least, low = np.quantile(misses, [0.08, 0.25])
    if least > 0.55 * low:  # hardly any could be spared, as many of a raw tag's could
        return True
    gaps, changes = np.diff(times), np.abs(np.diff(values[np.isfinite(values)]))
    is_sparse = np.mean(gaps > 1.5 * np.quantile(gaps, 0.1)) > 0.5
    has_deadband = np.mean(changes <= 1.5 * changes.min()) > 0.05
    wanders = np.median(changes) < np.ptp(np.nanquantile(values, [0.25, 0.75])) / 3  # where a setting jumps
    return bool(is_sparse and wanders and not has_deadband)


def corners_of(column: Floats, step: float) -> Indices | None:
    """The rows that were stored, if the others were made up on lines between them. `step` is the rounding."""
    slope, bend = np.abs(np.diff(column))[1:], np.abs(np.diff(column, 2))
    most_bend, is_sloping = 2 * step + 1e-4 * slope, slope > 10 * step
    is_straight = bend <= most_bend
    lined, bends = is_straight & is_sloping, bend[~is_straight & is_sloping]
    count, usual_bend = np.count_nonzero(lined), np.median(bends) if len(bends) else np.inf
    # A smooth tag with little noise lies on lines too, but is then never bent by much.
    if count < 50 or count < SKIPPING * np.count_nonzero(~np.isnan(column)) or not usual_bend > 50 * step:
        return None
    return np.flatnonzero(bend > most_bend) + 1


def tolerance_of(column: Floats, step: float) -> float:
    """By how much its real readings may have been off those lines. 0 if it is not compressed."""
    if (rows := corners_of(column, step)) is None:
        return 0
    if len(rows) < FEWEST_POINTS:
        return float(max(np.nanmax(column) - np.nanmin(column), UNKNOWN_TOLERANCE * abs(np.nanmedian(column))))
    return float(np.quantile(_misses(rows, column[rows]), 0.2))
