"""What a tag's own values say of its role, where no tag list does."""

import re

import numpy as np

from stillwell.core.model import Floats
from stillwell.files.tables import held_runs

HELD, JUMP = 8, 0.04  # a setting stays for so many samples, and then moves by so much of its range, at the median
FULL_SCALES, AT_FULL = (
    (1, 50, 60, 100),
    0.05,
)  # of a drive or a valve, and the share of the time that it may spend there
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


def counts_up(column: Floats) -> bool:
    """It falls seldom, or a little more often and right back, as a total that is reset each day does."""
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
