"""Two tags that have each other's readings: at one moment each goes on from where the other was."""

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell_training.audit.values import Evidence, Fault, Kind, Stretch

NEAR = 8  # samples from the start of a faulty stretch, in which they may have crossed
CLOSE = 0.25  # of their jumps, within which each lands where the other was
LEAST, SUDDEN = 0.05, 5  # a jump's spans, and its size over the usual steps
COVERED = 0.4  # of the time until they cross back, in which one of them must be faulty


def _crossings(one: Floats, others: Floats, least: float) -> Mask:
    """(samples - 1, others): whether the tag changed places with each of those after that sample."""
    before, after = one[:-1, None], one[1:, None]
    jumps = np.abs(after - before) + np.abs(others[1:] - others[:-1])
    misses = np.abs(after - others[:-1]) + np.abs(others[1:] - before)
    return np.asarray((misses < CLOSE * jumps) & (np.abs(after - before) > least))


def _stands_out(pair: Floats) -> bool:
    """The first step of each is far larger than most that follow, so noise did not bring it about."""
    steps = np.abs(np.diff(pair, axis=0))
    return len(steps) > NEAR and bool((steps[0] > SUDDEN * np.quantile(np.nan_to_num(steps), 0.8, axis=0)).all())


def swaps_in(evidence: Evidence, faulty: Mask) -> list[Fault]:
    """Two for each, and with no size yet."""
    values, found = evidence.values, dict[tuple[int, int], Fault]()
    for stretch in evidence.stretches:
        tag, first, least = stretch.tag, max(stretch.start - NEAR, 0), LEAST * evidence.spans[stretch.tag]
        near = values[first : stretch.start + NEAR]
        for row, other in np.argwhere(_crossings(near[:, tag], near, least) & ~np.isnan(evidence.noise)).tolist():
            start = first + row + 1
            (back,) = _crossings(values[start:, tag], values[start:, other, None], least)[:, 0].nonzero()
            end = start + int(back[0]) + 1 if len(back) else len(values)
            pair = [tag, other]
            if faulty[start:end, pair].any(axis=1).mean() > COVERED and _stands_out(values[start - 1 : end, pair]):
                for one, two in ((tag, other), (other, tag)):
                    found[one, start] = Fault(Stretch(one, start, end, stretch.chance), Kind.SWAPPED, np.nan, [two])
    return list(found.values())
