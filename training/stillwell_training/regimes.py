"""Splits a model's surprises into those that every step has, and those that come with a regime."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import eigh

from stillwell.core.model import Floats, Mask, Regimes
from stillwell_sim.plant import Random, square_root

RARE, FEW = 0.1, 2  # a status value is rare below this share of the time; a regime needs this many steps
MOST_NUMBERS = 4_000_000  # in the regimes' matrices together
MOST_PATTERNS = 1500  # combinations of regimes from which their noise is learned
ROUNDS = 12
WORTHWHILE = 1.0  # times the usual variance; a regime keeps only the directions in which it adds more


def find_regimes(u: Floats, two_valued: Mask, m: int) -> Regimes:
    """With no noise yet. If there are too many, the rarest are kept, as a pooled Q covers those worst."""
    inputs = np.tile(np.flatnonzero(two_valued), 2)
    low, high = np.nanmin(u, axis=0), np.nanmax(u, axis=0)
    rarer = np.where((u == high).sum(axis=0) < (u == low).sum(axis=0), high, low)
    values = np.concatenate([np.full(two_valued.sum(), np.nan), rarer[two_valued]])
    counts = steps_in(Regimes(inputs, values, np.empty(0)), u).sum(axis=0)
    (kept,) = ((counts >= FEW) & (np.isnan(values) | (counts < RARE * len(u)))).nonzero()
    kept = kept[np.argsort(counts[kept], kind="stable")][: MOST_NUMBERS // m**2]
    return Regimes(inputs[kept], values[kept], np.zeros((len(kept), m, m)))


def steps_in(regimes: Regimes, u: Floats) -> Mask:
    """(steps, regimes). A step with a gap at either end is not known to be in any."""
    return regimes.active(u[:-1], u[1:]) & ~np.isnan(u[:-1] + u[1:])[:, regimes.inputs]


def _patterns(active: Mask) -> Iterator[tuple[Mask, np.ndarray[tuple[int], np.dtype[np.intp]]]]:
    """Each combination of regimes with its rows, commonest first."""
    patterns, which, counts = np.unique(active, axis=0, return_inverse=True, return_counts=True)
    rows = np.split(np.argsort(which, kind="stable"), counts.cumsum()[:-1])
    return ((patterns[k], rows[k]) for k in np.argsort(-counts, kind="stable"))


def _root(matrix: Floats) -> Floats:
    sizes, directions = np.linalg.eigh(matrix)
    return np.asarray(directions * np.sqrt(sizes.clip(min=0)) @ directions.T)


def fit_regimes(surprise: Floats, active: Mask, floor: Floats, rng: Random) -> tuple[Floats, Floats]:
    """Each regime's covariance, and a draw of the part of each surprise that its regimes caused.

    Maximum likelihood for a sum of covariances, by multiplicative updates that keep each one positive.
    """
    m, pooled = len(floor), surprise.T @ surprise / len(surprise)
    if not active.size:
        return np.zeros((0, m, m)), np.zeros_like(surprise)
    active = np.column_stack([np.ones(len(active), bool), active])
    patterns = list(_patterns(active))
    parts = np.array([(surprise[rows].T @ surprise[rows] / max(rows.sum(), 1) + pooled) / 4 for rows in active.T])
    for _ in range(ROUNDS):
        expected, found = np.zeros((2, *parts.shape))
        for pattern, rows in patterns[:MOST_PATTERNS]:
            precision = np.linalg.inv(parts[pattern].sum(axis=0) + np.diag(floor))
            weighed = surprise[rows] @ precision
            expected[pattern] += len(rows) * precision
            found[pattern] += weighed.T @ weighed
        for k in np.flatnonzero(expected.any(axis=(1, 2))).tolist():
            half = _root(expected[k])
            inverse = np.linalg.inv(half)
            parts[k] = inverse @ _root(half @ parts[k] @ found[k] @ parts[k] @ half) @ inverse

    usual, extra = parts[0] + np.diag(floor), parts[1:]
    for k, count in enumerate(active[:, 1:].sum(axis=0).tolist()):
        sizes, directions = eigh(extra[k], usual)
        # Few steps show large directions by chance, and do not show all the real ones.
        chance = (1 + np.sqrt(m / max(count, 1))) ** 2 - 1
        factor = usual @ directions * np.sqrt(sizes * (sizes > WORTHWHILE + chance))
        extra[k] = factor @ factor.T
        extra[k] += np.diag(extra[k].diagonal()) * (count < 3 * m)

    caused = np.zeros_like(surprise)
    for pattern, rows in patterns:
        added = extra[pattern[1:]].sum(axis=0)
        own, other = (rng.standard_normal((len(rows), m)) @ square_root(part).T for part in (added, usual))
        caused[rows] = own + (surprise[rows] - own - other) @ np.linalg.solve(usual + added, added)
    return extra, caused
