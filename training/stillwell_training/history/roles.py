"""What a tag's own values say of its role, where no tag list does."""

import re

import numpy as np

from stillwell.core.model import Floats
from stillwell.core.runs import held_runs
from stillwell.exports.compression import corners_of

HELD, JUMP = 8, 0.04  # a setting stays for so many samples, and then moves by so much of its range, at the median
FULL_SCALES, AT_FULL = (
    (1, 50, 60, 100),
    0.05,
)  # of a drive or a valve, and the share of the time that it may spend there
MOST_STATES, LARGEST_CODE, RECURRING = 4, 4, 3  # of a valve; the samples from which a rare state is one
SETTING = re.compile(
    r"speed|rpm|hz|freq|vfd|vsd|position|opening|set.?point|(?<![a-z])(sp|spd|pos|cmd)(?![a-z])", re.IGNORECASE
)


def two_values(column: Floats) -> tuple[float, float] | None:
    """A status has two values, give or take a little bad data."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 2:
        return None
    order = np.argsort(-counts, kind="stable")
    low, high = sorted(values[order[:2]].tolist())
    return (low, high) if counts[order[2:]].sum() < min(counts[order[1]] / 10, counts.sum() / 200) else None


def states_of(column: Floats, levels: tuple[float, float] | None) -> Floats:
    """The whole numbers that a valve or a pump reports, such as shut, open and travelling. None for any other tag.

    Beside a status's two `levels`, one that is rare counts only if it recurs, and is near them as no error code is.
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if levels:
        is_near = np.abs(values - np.mean(levels)) <= MOST_STATES * (levels[1] - levels[0])
        values = values[is_near & (counts >= RECURRING)]
    elif np.count_nonzero(np.diff(column) == 0) < len(column) / 2:
        return values[:0]
    is_coded = len(values) <= MOST_STATES and (values % 1 == 0).all() and np.abs(values).max(initial=0) <= LARGEST_CODE
    return values if is_coded or levels else values[:0]


def counts_up(column: Floats, step: float = 0) -> bool:
    """It falls seldom, or a little more often and right back, as a total that is reset each day does."""
    if (corners := corners_of(column, step)) is not None:  # a line that a historian made up rises only once
        column = column[corners]
    y = column[np.abs(column) > 0]
    steps, resets = np.diff(y), (y[1:] < y[:-1] / 10) & (y[:-1] > 0)
    return bool((steps > 0).sum() > max(50 * (steps < 0).sum() - 30 * resets.sum(), 20))


def is_setting(column: Floats) -> bool:
    """It is held exactly, and moved in jumps. A slow scan holds a sensor always as long, and rounding by one step."""
    held, runs = held_runs(column)
    if len(runs) < 3:
        return False
    scanned = np.mean(np.abs(runs - np.median(runs)) <= 1) > 0.5 and len(np.unique(held)) > 20
    jumps = np.abs(np.diff(held))
    rounded = np.mean(jumps < 1.5 * jumps.min()) > 0.9
    return bool(
        np.median(runs[held != 0]) >= HELD and np.median(jumps) > JUMP * np.ptp(held) and not (scanned or rounded)
    )


def may_be_setting(name: str, column: Floats) -> bool:
    """By its name, or as it rests at a round full scale."""
    top = np.nanmax(column)
    return bool(
        np.nanmin(column) < top and (SETTING.search(name) or (top in FULL_SCALES and np.mean(column == top) > AT_FULL))
    )
