"""Choosing which sensors to keep, from the localizer's probabilities and the confidence vector."""

from enum import StrEnum

import numpy as np

from stillwell.core.kalman import Kalman
from stillwell.core.model import HORIZON, Floats, Mask, observed_rank

RELIABILITY = 0.9  # the paper's eta
RETURN_RISK = 0.5  # a sensor comes back at this share of the risk that set it aside, so it does not flap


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


def prune_by_paper(kalman: Kalman, safe: Floats, confidence: Floats, present: Mask) -> Mask:
    """The paper's rule, then as many more of the sensors called safe as observability needs.

    The paper trusts any 27 of its 40 sensors to observe the plant, but five can hide a tank.
    """
    A, C = kalman.model.A, kalman.model.C
    ranked, count = paper_ranking(safe, confidence, present, RELIABILITY)
    kept = np.zeros(len(safe), bool)
    kept[ranked[:count]] = True
    rank = observed_rank(A, C[kept])
    for sensor in ranked[count:]:
        if rank == len(A):
            break
        wider = observed_rank(A, np.vstack([C[kept], C[sensor]]))
        kept[sensor], rank = wider > rank, wider
    return kept


def prune_by_risk(
    kalman: Kalman, safe: Floats, confidence: Floats, present: Mask, trusted: Mask, added: Floats
) -> Mask:
    """Set a sensor aside only where that lowers the expected error.

    Take a sensor with leverage h in a fit of the window. A lie of one noise unit, held for T samples,
    adds T h^2 to the squared error; leaving the sensor out adds h^2 / (1 - h). So it goes when its
    chance of lying exceeds 1 / (T (1 - h)). The last sensor that sees a state has h = 1 and stays,
    which guards observability, unless it is more likely false than true.
    """
    kept = present & (safe >= 0.5)
    risk = (1 - safe) * np.where(trusted, HORIZON, HORIZON / RETURN_RISK)
    doubtful = np.flatnonzero(kept & (risk > 1))
    if not len(doubtful):
        return kept
    weights = kalman.weights(kept, added)
    doubtful = doubtful[np.argsort((confidence * safe)[doubtful])]
    rows = kalman.model.C[doubtful] / np.sqrt(weights.noise[doubtful, None])
    hat = rows @ weights.snapshot @ rows.T
    for k, sensor in enumerate(doubtful):
        redundancy = 1 - hat[k, k]
        if risk[sensor] * redundancy > 1:
            kept[sensor] = False
            hat = hat + np.outer(hat[k], hat[k] / redundancy)
    return kept
