"""Fits x' = A x + B u + B_next u' + offset + w and y = x + v to attack-free history.

The state is the analogue tags themselves, so every estimate is one that an operator knows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from stillwell.core.model import Floats, Mask, Regimes
from stillwell_sim.plant import Random
from stillwell_training.regimes import find_regimes, fit_regimes, steps_in

MOST_MISSING = 0.3  # share of a row's values that may be filled in; a row with more is left out
RIDGE = 1e-6  # in standardized units; only makes constant and repeated columns solvable
BAD = 12.0  # standard deviations of surprise beyond which a value in the history is bad data
SPLIT_ROUNDS = 12


@dataclass(frozen=True)
class Fit:
    """x' = W [x, u, u', 1] + w."""

    W: Floats
    Q: Floats
    R: Floats  # the diagonal
    regimes: Regimes | None
    bad: Mask  # the rows' sensor values that were left out as bad data


def _regressors(rows: Floats, x: Floats) -> Floats:
    m = x.shape[1]
    return np.hstack([x[:-1], rows[:-1, m:], rows[1:, m:], np.ones((len(rows) - 1, 1))])


def _solve(zz: Floats, zx: Floats) -> Floats:
    return np.asarray(np.linalg.solve(zz + RIDGE * np.eye(len(zz)), zx).T)


def _filled(rows: Floats, rng: Random) -> tuple[Floats, Mask]:
    """Each gap drawn from what its own row and the two beside it imply. Means would make the noise too small.

    Also gives the rows that are now whole.
    """
    missing = np.isnan(rows)
    rows, count = np.where(missing, 0, rows), rows.shape[1]
    usable = missing.mean(axis=1) <= MOST_MISSING
    inside = usable[2:] & usable[1:-1] & usable[:-2]
    incomplete = 1 + np.flatnonzero(missing[1:-1].any(axis=1) & inside)
    for _ in range(min(20, 400_000 // len(incomplete) + 3) if len(incomplete) else 0):
        z = np.hstack([rows[:-2], rows[1:-1], rows[2:], np.ones((len(inside), 1))])[inside]
        precision = np.linalg.inv(z.T @ z / len(z) + RIDGE * np.eye(z.shape[1]))[count : 2 * count]
        for t in incomplete:
            (gaps,) = missing[t].nonzero()
            spread = np.linalg.inv(precision[np.ix_(gaps, count + gaps)])
            pull = precision[gaps] @ np.append(rows[t - 1 : t + 2], 1)
            rows[t, gaps] += np.linalg.cholesky(spread) @ rng.standard_normal(len(gaps)) - spread @ pull
    whole = np.asarray(~missing.any(axis=1))
    whole[incomplete] = True
    return rows, whole


def _split_noise(
    rows: Floats, pairs: Mask, caused: Floats, W: Floats, Q: Floats, floor: Floats
) -> tuple[Floats, Floats, Floats]:
    """How much of the surprise is the sensors' noise, by expectation-maximization: gives W, Q and R.

    Least squares alone takes every error for a real change, and then cannot average redundant sensors.
    """
    m = len(Q)
    y, R = rows[:, :m], np.maximum(0.5 / np.linalg.inv(Q + np.diag(floor)).diagonal(), floor)
    for _ in range(SPLIT_ROUNDS):
        A, Q = W[:, :m], Q + np.diag(floor) * 1e-3
        before = solve_discrete_are(A.T, np.eye(m), Q, np.diag(R))
        K = np.linalg.solve(before + np.diag(R), before).T
        after = before - K @ before
        G = np.linalg.solve(before, A @ after).T
        smoothed = solve_discrete_lyapunov(G, after - G @ before @ G.T)
        drive = _regressors(rows, y)[:, m:] @ W[:, m:].T
        drive[pairs] += caused
        x, predicted = y.copy(), y.copy()
        for t in np.flatnonzero(pairs):
            p = predicted[t + 1] = A @ x[t] + drive[t]
            x[t + 1] = p + K @ (y[t + 1] - p)
        for t in np.flatnonzero(pairs)[::-1]:
            x[t] += G @ (x[t + 1] - predicted[t + 1])
        z, later = _regressors(rows, x)[pairs], x[1:][pairs] - caused
        zz, zx = z.T @ z / len(z), z.T @ later / len(z)
        zz[:m, :m] += smoothed
        zx[:m] += G @ smoothed
        W = _solve(zz, zx)
        Q = later.T @ later / len(z) + smoothed - W @ zx
        Q = (Q + Q.T) / 2
        R = np.maximum(((y - x)[1:][pairs] ** 2).mean(axis=0) + smoothed.diagonal(), floor)
    return W, Q, R


def identify(rows: Floats, two_valued: Mask, floor: Floats, rng: Random) -> Fit:
    """`rows` hold m sensors, then the inputs, with NaN for a gap. `floor` is each sensor's least variance."""
    m = len(floor)
    regimes = find_regimes(rows[:, m:], two_valued, m)
    active = steps_in(regimes, rows[:, m:])
    centre, scale = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
    scale[:m] = np.sqrt(scale[:m] ** 2 + floor)
    scale[scale == 0] = 1
    given, floor = (rows - centre) / scale, floor / scale[:m] ** 2
    bad = np.zeros((len(rows), m), bool)
    for attempt in range(3):
        given[:, :m][bad] = np.nan
        rows, whole = _filled(given, rng)
        pairs = whole[1:] & whole[:-1]
        z, later = _regressors(rows, rows[:, :m])[pairs], rows[1:, :m][pairs]
        if len(z) < 5 * z.shape[1]:
            raise ValueError(f"{len(z)} usable samples are too few to learn these tags from")
        W = _solve(z.T @ z / len(z), z.T @ later / len(z))
        surprise = later - z @ W.T
        size = np.abs(surprise)
        usual = np.tile(np.quantile(size, 0.99, axis=0) / 2.6, (len(size), 1))
        for steps in filter(np.any, active[pairs].T):
            usual[steps] = np.maximum(usual[steps], np.quantile(size[steps], 0.8, axis=0))
        # A bad value also spoils the next row's prediction of other tags, so only the first is blamed.
        excess = np.zeros(bad.shape)
        excess[1:][pairs] = size / np.sqrt(usual**2 + floor)
        worst = excess.max(axis=1)
        found = (excess > BAD) & (worst > np.roll(worst, 1))[:, None]
        if attempt == 2 or not found.any():
            break
        bad |= found

    extra, caused = fit_regimes(surprise, active[pairs], floor, rng)
    surprise -= caused
    W, Q, R = _split_noise(rows, pairs, caused, W, surprise.T @ surprise / len(z), floor)

    size_z, centre_z = (np.concatenate([v, v[m:]]) for v in (scale, centre))
    slopes = scale[:m, None] * W[:, :-1] / size_z
    offset = centre[:m] + scale[:m] * W[:, -1] - slopes @ centre_z
    squared = np.outer(scale[:m], scale[:m])
    noisy = extra.any(axis=(1, 2))
    kept = Regimes(regimes.inputs[noisy], regimes.values[noisy], extra[noisy] * squared) if noisy.any() else None
    return Fit(np.column_stack([slopes, offset]), Q * squared, R * squared.diagonal(), kept, bad)
