"""Choosing which sensors to keep, from the localizer's probabilities and the confidence vector.

`precision` is the inverse covariance of the sensors' innovations, in noise units. Its diagonal is each one's
redundancy: about 1 if the rest can stand in for it, and 0 if nothing else sees what it sees.
"""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import HORIZON, Floats, Indices, Mask

RELIABILITY = 0.9  # the paper's eta
SPARE = 0.3  # the redundancy below which the paper's rule would leave a state all but unobserved


class Rule(StrEnum):
    RISK = "risk"
    PAPER = "paper"


def safe_count_distribution(confidence: Floats) -> Floats:
    """Equation 28: the chance that exactly k of the verdicts are right, for k = 0, 1, ...

    The paper divides by p; convolving the pairs (1 - p, p) is the same and allows p = 0.
    """
    distribution = np.ones(1)
    for p in confidence:
        distribution = np.convolve(distribution, (1 - p, p))
    return distribution


def trust_integer(confidence: Floats, reliability: float) -> int:
    """Equation 27: the largest k such that at least k verdicts are right with that reliability.

    Equation 29 sums one term too many, and so keeps one sensor fewer than 27 allows.
    """
    at_least = safe_count_distribution(confidence)[::-1].cumsum()[::-1]
    return int(np.count_nonzero(at_least[1:] >= reliability))


def paper_ranking(safe: Floats, confidence: Floats, present: Mask, reliability: float) -> tuple[list[int], int]:
    """Equations 23 and 30: the sensors called safe, best first, and how many of them to keep."""
    called_safe = np.flatnonzero(present & (safe >= 0.5))
    ranked = called_safe[np.argsort(-(confidence * safe)[called_safe], kind="stable")]
    return ranked.tolist(), trust_integer(confidence[called_safe], reliability)


def prune(rule: Rule, safe: Floats, confidence: Floats, present: Mask, precision: Floats) -> Mask:
    """The sensors to keep. One that is more likely false than true always goes.

    PAPER then drops those beyond the trust integer, while others can stand in. The paper trusts any 27 of its 40
    sensors to observe the plant, but five can hide a tank.

    RISK drops one only where that lowers the expected error. For a sensor with leverage h, a lie of one noise unit
    held for T samples adds T h^2 to the squared error, and leaving it out adds h^2 / (1 - h). So it goes when its
    chance of lying exceeds 1 / (T (1 - h)), where 1 - h is its redundancy.
    """
    kept = present & (safe >= 0.5)
    if rule is Rule.PAPER:
        ranked, count = paper_ranking(safe, confidence, present, RELIABILITY)
        doubtful, needed = ranked[count:][::-1], np.full(len(safe), SPARE)
    else:
        needed = 1 / (HORIZON * (1 - safe) + 1e-9)
        doubtful = [k for k in np.argsort(confidence * safe).tolist() if kept[k] and needed[k] < 1]
    for sensor in [*np.flatnonzero(present & ~kept).tolist(), *doubtful] if doubtful else ():
        if not kept[sensor] or precision[sensor, sensor] > needed[sensor]:
            kept[sensor] = False
            precision = precision - np.outer(precision[sensor], precision[sensor]) / (precision[sensor, sensor] + 1e-9)
    return kept


def foremost(margins: NDArray[np.floating], neighbours: Indices) -> Mask:
    """The tags to drop next, from how far each is over its threshold, as (samples, tags).

    One liar upsets all of its neighbours, so only the worst of them goes. The rest are then judged without it.
    """
    return np.asarray((margins > 0) & (margins >= margins[:, neighbours].max(axis=1)))
