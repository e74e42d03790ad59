"""Runs in a series: of samples for which something holds, and of equal readings."""

import numpy as np

from stillwell.core.model import Floats, Indices, Mask


def runs_of(holds: Mask) -> list[tuple[int, int]]:
    """The start and the end of each."""
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def standstills(column: Floats) -> tuple[Indices, Indices, Indices]:
    """The start, the end and the count of each run of equal readings. Gaps are passed over."""
    (rows,) = (~np.isnan(column)).nonzero()
    (firsts,) = np.diff(column[rows], prepend=np.nan).nonzero()
    counts = np.diff(firsts, append=len(rows))
    return rows[firsts], rows[firsts + counts - 1] + 1, counts


def held_runs(column: Floats) -> tuple[Floats, Indices]:
    """The value and the length of each standstill."""
    starts, _, counts = standstills(column)
    return column[starts], counts
