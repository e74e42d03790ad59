"""From each reading's log-odds of being faulty to stretches."""

from collections.abc import Iterable

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import expit

from stillwell.core.model import Floats
from stillwell.core.runs import runs_of, standstills
from stillwell.detectors.learned.memory import Singles
from stillwell_training.audit.values import Stretch

BRIDGED = 0.2  # of two stretches together: a pause that does not part them, if it is shorter than either
LONGEST_REST = 10  # times the shorter of them
LASTING, CREDIT = 65, 0.7  # samples; the nats that evidence gains by holding for most of so many
FEW = 5  # of its surest readings, which are passed over for a long stretch's chance
LEAST_HELD = 12  # samples: a standstill that is wholly faulty if it begins or ends so


def stretches_of(columns: Iterable[Floats], odds: Singles, sure: float, likely: float) -> list[Stretch]:
    """Each has a reading over `sure`, and goes on either way while they are over `likely`. Gaps are passed over."""
    found = []
    for tag, column in enumerate(columns):
        (rows,) = (~np.isnan(column)).nonzero()
        its = odds[rows, tag]
        for start, end in _joined(column[rows], _held(column[rows], _peaks(its, sure, likely))):
            chance = float(expit(np.sort(its[start:end].astype(float))[-1 - min((end - start) // 10, FEW)]))
            found.append(Stretch(tag, int(rows[start]), int(rows[end - 1]) + 1, chance))
    return found


def _peaks(odds: Singles, sure: float, likely: float) -> list[tuple[int, int]]:
    count = np.append(0, np.cumsum(odds > sure))
    lasting = median_filter(odds.astype(np.float32), LASTING, mode="mirror") + CREDIT
    return [(start, end) for start, end in runs_of(np.maximum(odds, lasting) > likely) if count[end] > count[start]]


def _held(column: Floats, runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """A reading that has not changed since it was faulty is faulty still, though the evidence has faded."""
    starts, ends, _ = standstills(column)
    found = []
    for start, end in runs:
        first, last = np.searchsorted(starts, [start, end - 1], "right") - 1
        if min(ends[first], end) - start >= LEAST_HELD:
            start = int(starts[first])
        if end - max(starts[last], start) >= LEAST_HELD:
            end = int(ends[last])
        found.append((start, end))
    return found


def _joined(column: Floats, runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """A flow that rests at zero shows no fault, and so makes no pause."""
    found, moving = list[tuple[int, int]](), np.append(0, np.cumsum(column != 0))
    for start, end in runs:
        while found:
            first, last = found[-1]
            shorter, pause = min(end - start, last - first), moving[start] - moving[last]
            if pause > min(BRIDGED * (end - start + last - first), shorter) or start - last > LONGEST_REST * shorter:
                break
            start, end = min(first, start), max(last, end)
            found.pop()
        found.append((start, end))
    return found
