"""Faults that need no witness: error codes, impossible values and a reading that stands exactly still."""

from collections.abc import Iterable, Iterator

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell.core.runs import runs_of, standstills
from stillwell.core.values import LARGEST_READING
from stillwell.detectors.learned.plausibility import EDGE, GROSS
from stillwell_training.audit.values import Fault, Kind, Stretch

MOST_CODES = 6  # that one instrument gives
SENTINELS = (999, 999.9, 999.99, 6999, 7999, 9999, 32767, 32768, 65535, 99999, 999999)  # codes even if they come once
BLOCKS = 12  # of the readings, of which a quarter may hold a stuck stretch
STUCK, LEAST_STUCK = 4, 12  # times the longest honest standstill, and samples more


def marked(shape: tuple[int, ...], stretches: Iterable[Stretch]) -> Mask:
    mask = np.zeros(shape, bool)
    for each in stretches:
        mask[each.place] = True
    return mask


def is_code(column: Floats) -> Mask:
    """A code is one of a few exact values that lie far beyond all the others, however often it comes."""
    distinct, counts = np.unique(column[np.abs(column) < LARGEST_READING], return_counts=True)
    codes = np.isin(np.abs(distinct), SENTINELS)
    if len(distinct) > 4 * MOST_CODES:
        low, high = distinct[[MOST_CODES, -1 - MOST_CODES]]
        off, size = np.maximum(low - distinct, distinct - high), high - low + max(abs(low), abs(high))
        codes = (codes & (off > size / 2)) | ((counts > 2) & (off > GROSS / 4 * size))
    else:  # a status, or a tag that hardly ever worked
        codes &= np.abs(distinct) > GROSS * np.abs(distinct[~codes]).max(initial=1)
    return np.asarray(np.isin(column, distinct[codes]) | (np.abs(column) >= LARGEST_READING))


def _stuck(column: Floats) -> Iterator[tuple[int, int]]:
    """At zero or at an end of its range a tag may honestly rest, so only its witnesses can tell."""
    starts, ends, counts = standstills(column)
    if len(starts) < 4 * BLOCKS:
        return
    held = column[starts]
    low, high = np.quantile(held, [0.001, 0.999])
    inside = (held != 0) & (held > low + EDGE * (high - low)) & (held < high - EDGE * (high - low))
    longest = [block.max() for block in np.array_split(counts * inside, BLOCKS)]
    stuck = inside & (counts > STUCK * np.quantile(longest, 0.75, method="lower") + LEAST_STUCK)
    yield from zip((starts[stuck] + 1).tolist(), ends[stuck].tolist(), strict=True)


def plain_faults(tag: int, column: Floats, limits: Floats, may_stick: bool) -> list[Fault]:
    """`limits` are the lowest and the highest reading that the engineer allows."""
    codes = is_code(column)
    impossible = ((column < limits[0]) | (column > limits[1])) & ~codes
    found = {Kind.CODE: runs_of(codes), Kind.IMPOSSIBLE: runs_of(impossible)}
    if may_stick:
        found[Kind.STUCK] = list(_stuck(np.where(codes | impossible, np.nan, column)))
    return [Fault(Stretch(tag, *rows), kind, np.nan, ()) for kind, its in found.items() for rows in its]
