"""How a relation errs, from its errors on blocks of time that its fit did not see."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import nnls

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.given import priors
from stillwell.detectors.learned.terms import Noise
from stillwell.units import DAY_S

COVERED, REACHED = np.array(
    [[0.9, 0.99, 0.998], [1.645, 4, 8]]
)  # the share of the errors that a variance is matched to, so that it allows for moderate tails
LEAST_WANDER = 0.02  # share of a tag's span, in a day: plants go on to wander further than their history did
SEASONAL = 0.3  # the same as a share of the coloured variance: what demand moves in hours, the seasons move too
BALANCED = 1 / 16  # the share of the least wander that a balance has, if little but its readings' noise upsets it
SEASON_S = 91 * DAY_S  # a longer history has shown more of both, and they fall in proportion
MORE_WANDER = 2.0  # times the variance of the history's own, for the same reason
MODE_RATIO = 2.0  # by which a mode must change the variance to be given its own
WEAK, LEAST_EIGENVALUE = 0.2, 0.3  # of the correlation between relations
FEWEST = 30  # samples in such a mode
SUMMED, LEAST_REST = 8, 0.05  # samples in a sum of changes, and the least share of their white noise that adds up
TAILS = (1.5, 8.0)  # the range of the tail index


def spread(errors: Floats) -> float:
    """The variance of the Gaussian that holds as many of the errors."""
    errors = errors[~np.isnan(errors)]
    return float((np.quantile(np.abs(errors), COVERED) / REACHED).max()) ** 2 if len(errors) else 0.0


def _modes(
    steps: Floats, now: Floats, predicted: Floats, statuses: Indices, floor: float
) -> tuple[dict[int, float], float, Floats]:
    """The log of the factor on the variance: by status, for each unit of the prediction, and in each row."""
    by_status, by_size, logs = dict[int, float](), 0.0, np.zeros(len(steps))
    known = ~np.isnan(steps)
    if not known.any():
        return by_status, by_size, logs
    low, high = np.quantile(predicted[known], [1 / 3, 2 / 3])
    sides: dict[int, tuple[Mask, Mask]] = {k: (now[:, k] == 0, now[:, k] == 1) for k in statuses.tolist()}
    sides[-1] = predicted < low, predicted > high
    sides = {
        k: (a & known, b & known) for k, (a, b) in sides.items() if min((a & known).sum(), (b & known).sum()) >= FEWEST
    }
    for _ in range(min(len(sides), 4)):
        scaled = np.sqrt(steps**2 + floor) * np.exp(-logs / 2)
        ratios = {k: 2 * np.log(scaled[on].mean() / scaled[off].mean()) for k, (off, on) in sides.items()}
        best = max(ratios, key=lambda k: abs(ratios[k]))
        if abs(ratios[best]) < np.log(MODE_RATIO):
            break
        off, on = sides.pop(best)
        if best < 0:
            by_size = float(ratios[best] / (predicted[on].mean() - predicted[off].mean()))
            logs = logs + by_size * np.nan_to_num(predicted)
        else:
            by_status[best], logs = float(ratios[best]), logs + ratios[best] * (now[:, best] == 1)
    return by_status, by_size, logs


def _variogram(errors: Floats, longest: int, floor: float) -> tuple[float, float, float, float]:
    """The white and coloured variances, the pole and the wander that best give the spread of the errors' changes."""
    lags = np.unique(np.geomspace(1, max(min(longest, len(errors) // 4), 1), 14).round().astype(int))
    halves = np.array([spread(errors[lag:] - errors[:-lag]) / 2 for lag in lags])
    lags, halves = lags[(halves > 0) | (lags == 1)], halves[(halves > 0) | (lags == 1)] + floor
    weights, fits = np.where(lags == 1, 3, 1) / halves, []
    for pole in np.exp(-1 / np.geomspace(1, max(lags[-1] / 6, 2), 10)):
        shapes = np.column_stack([np.ones(len(lags)), 1 - pole**lags, lags / 2])
        (white, coloured, wander), misfit = nnls(shapes * (weights * halves[0])[:, None], halves * weights)
        fits.append((misfit, white * halves[0], coloured * halves[0], pole, wander * halves[0]))
    _, white, coloured, pole, wander = map(float, min(fits))
    return max(white, floor), coloured, pole, wander


def _reading_noise(errors: Floats, white: float) -> float:
    """The part of a change's white noise that is its readings' own, and so cancels in a sum of changes.

    The difference of two such sums holds six times that variance, and all of the rest for each sample.
    """
    sums = np.convolve(errors, np.repeat([1, -1], SUMMED), "valid")
    rest = (spread(sums) - 3 * white) / (2 * SUMMED - 3) if np.count_nonzero(~np.isnan(sums)) > FEWEST else white
    return (white - max(rest, LEAST_REST * white)) / 2 if rest < white / 2 else 0


def fit_noise(
    errors: Floats, predicted: Floats, now: Floats, before: Floats, statuses: Indices, *, is_rate: bool,
    is_habit: bool, span: float, quantum: float, resting: float, period_s: float,
) -> Noise:  # fmt: skip
    """`errors` is NaN in gaps and while the gate is shut. `quantum` is the step to which the target is rounded."""
    floor, day = quantum**2 / 12 + (1e-3 * span) ** 2, DAY_S / period_s
    switched = np.abs(now - before)[:, statuses] > 0
    calm = np.where(switched.any(axis=1), np.nan, errors)
    if np.count_nonzero(~np.isnan(calm)) < len(errors) / 10:
        calm = errors
    steps, sizes = np.diff(calm, prepend=np.nan), np.nanquantile(predicted, [0.01, 0.99])
    by_status, by_size, logs = _modes(steps, now, predicted.clip(*sizes), statuses, floor)
    level = -float(np.median(logs[~np.isnan(errors)]))
    scale = np.exp((logs + level) / 2)
    white, coloured, pole, wander = _variogram(calm / scale, int(np.clip(3 * day, 64, 4000)), floor)
    step_variance = 2 * (white + coloured * (1 - pole)) + wander

    # A status changes at an unknown moment within a period, and the plant may settle a little differently after it.
    known = np.flatnonzero(~np.isnan(errors))
    jumps = np.full(len(errors), np.nan)
    jumps[known] = errors[known] - np.append(0, errors[known[:-1]] * ~(is_rate & switched[known[:-1]].any(axis=1)))
    switching, excess = dict[int, float](), jumps**2 - step_variance * scale**2
    unexplained = ~np.isnan(excess)
    while len(switching) < len(statuses):
        counts = (switched & unexplained[:, None]).sum(axis=0)
        means = np.nan_to_num(excess) @ (switched & unexplained[:, None]) / (counts + 2)
        if means[best := int(means.argmax())] < step_variance:
            break
        switching[int(statuses[best])] = 2 * float(means[best])
        unexplained &= ~switched[:, best]

    # What a switch does that has a status, one that has none may do too. So those steps count toward the tail.
    outliers = np.abs(np.diff(errors, prepend=np.nan) / scale) / np.sqrt(step_variance) / priors.CORE
    outliers = outliers[outliers > 1]
    tail = float(np.clip((len(outliers) + 4) / (np.log(outliers).sum() + 4 / TAILS[1]), *TAILS))  # Hill's estimator
    least = (
        max((LEAST_WANDER * span) ** 2, SEASONAL * coloured)
        / max(day, 24)
        * min(SEASON_S / (len(errors) * period_s), 1)
    )
    reading = _reading_noise(errors / scale, white) if is_rate else 0
    wander = max(MORE_WANDER * wander, least * (BALANCED if reading > coloured and not is_habit else 1))
    offset = 4 * max(spread(calm / scale) - white - coloured, 0) + 4 * wander * max(day, 24)
    return Noise(
        white - 2 * reading, reading, coloured, pole, wander, offset, tail, max(resting, floor), by_status, by_size,
        (float(sizes[0]), float(sizes[1])), level, switching,
    )  # fmt: skip


def correlation(errors: list[Floats]) -> Floats:
    """Of the errors' running means. Weak ones are left out, so that trouble in one place says nothing of another."""
    if not errors:
        return np.eye(0)
    slow = uniform_filter1d(np.nan_to_num(errors), 8, axis=1)
    scale = np.quantile(np.abs(slow), 0.98, axis=1, keepdims=True) + 1e-300
    slow = (slow / scale).clip(-1.5, 1.5)
    products = slow @ slow.T + 1e-9 * np.eye(len(slow))
    found = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    found *= np.abs(found) > WEAK
    shrink = 1 / (1 + max(LEAST_EIGENVALUE - np.linalg.eigvalsh(found)[0], 0) / (1 - LEAST_EIGENVALUE))
    return np.asarray(shrink * found + (1 - shrink) * np.eye(len(found)))
