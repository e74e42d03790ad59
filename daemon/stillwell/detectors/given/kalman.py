"""The equations of an explanation's Kalman filter, whose state has the faults' sizes beside the plant's."""

from math import exp, inf, log, sqrt

import numpy as np

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Floats, Indices
from stillwell.detectors.given import priors
from stillwell.detectors.given.algebra import add_product, column_squares, product, transposed, whitener
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.slots import Slots, pattern, place
from stillwell.detectors.given.terms import Linearization


@inner
def _transition(moves: Indices, A: Floats, slots: Slots) -> Floats:
    n = len(A)
    F = np.zeros((n + 3 * len(slots), n + 3 * len(slots)))
    for i in range(n):
        for j in range(n):
            F[i, j] = A[i, j]
    for k, slot in enumerate(slots):
        size, lasts, state = n + 3 * k, not slot["gap"], moves[slot["fault"]]
        F[size, size] = F[size, size + 2] = lasts
        F[size + 1, size] = F[size + 2, size + 2] = 1
        if state >= 0:
            F[state, size] = F[state, size + 2] = lasts
    return F


@inner
def _predict(
    moves: Indices,
    m: int,
    plant: Linearization,
    F: Floats,
    last: Explanation,
    slots: Slots,
    ahead: Floats,
    noise: Floats,
) -> tuple[Floats, Floats]:
    x, P, n = np.dot(F, last.x), product(F, transposed(product(F, last.P))), len(plant.A)
    for i in range(n):
        x[i] += plant.drive[i]
        for j in range(n):
            P[i, j] += plant.Q[i, j]
    together, noise, spread = pattern(last.slots, last.x, m), noise.copy(), np.zeros((len(slots), len(x)))
    for k, slot in enumerate(slots):
        size, state = n + 3 * k, moves[slot["fault"]]
        if state >= 0:  # a change acts on the plant in the step in which it comes
            x[state], spread[k, state] = x[state] + ahead[size] - x[size], 1
        x[size], spread[k, size] = ahead[size], 1
        P[size + 2, size + 2] += priors.TURNING * slot["liveliness"] * (not slot["gap"])
        for other in range(len(slots)):
            common = last.concert * (together[k, 0] * together[other, 0] + together[k, 1] * together[other, 1])
            noise[k, other] += common
            P[size + 2, n + 3 * other + 2] += priors.CONCERT_TURNING * common
    add_product(P, transposed(spread), product(noise, spread))
    return x, P


@inner
def _observe(
    m: int, plant: Linearization, last: Explanation, slots: Slots, point: Floats, x: Floats
) -> tuple[Floats, Floats]:
    """H for the whole state, and the innovation. The plant was linearized with the lies of `point` taken out."""
    H, innovation = np.zeros((len(plant.H), len(x))), plant.residual.copy()
    for row in range(len(H)):
        for j in range(len(plant.A)):
            H[row, j] = plant.H[row, j]
        for k, slot in enumerate(slots):
            size, fault = place(x, slots, k), slot["fault"]
            H[row, size] = plant.now[row, fault] * slot["acts"]
            H[row, size + 1] = plant.before[row, fault] * last.slots[k]["acts"]
            if fault < m:
                innovation[row] += H[row, size] * point[size] + H[row, size + 1] * last.x[size]
    for row, expected in enumerate(np.dot(H, x)):
        innovation[row] -= expected
    return H, innovation


@inner
def _allow_for_outliers(
    plant: Linearization, H: Floats, P: Floats, HP: Floats, S: Floats, whiten: Floats, white: Floats,
    volatility: Floats,
) -> tuple[bool, float, float]:  # fmt: skip
    """Widen an outlier's own noise to fit it, in the covariances and the volatility, at the cost of a power law.

    The first states are the residuals' own.
    Gives whether there was any, that cost, and the surprise.
    """
    precision, pull = column_squares(whiten), np.dot(white, whiten)
    found, penalty, surprise = False, 0.0, 0.0
    for i in range(len(S)):
        square = pull[i] ** 2 / precision[i]  # of the residual, given all the others
        excess, core = max(square / priors.CORE**2, 1.0), min(square, priors.CORE**2)
        if excess > 1:
            found, extra = True, (excess - 1) / precision[i]
            S[i, i] += extra
            P[i, i] += extra * H[i, i] * plant.lasting[i]
            HP[i, i] += extra * H[i, i] * plant.lasting[i]
            penalty += plant.tails[i] * log(excess) / 2
        surprise += (log(excess) + core) / 2 if square > 4 else 0
        grown = volatility[i] * exp(priors.VOLATILITY * (core - 1))
        volatility[i] = min(max(grown, 1.0), priors.MOST_VOLATILE)
    return found, penalty, penalty + surprise


@kernel
def predict_and_correct(
    moves: Indices, m: int, plant: Linearization, last: Explanation, slots: Slots, ahead: Floats, noise: Floats,
) -> tuple[float, float, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats]:  # fmt: skip
    """`slots`, `ahead` and `noise` are as `moved` gives them."""
    F = _transition(moves, plant.A, slots)
    x, P = _predict(moves, m, plant, F, last, slots, ahead, noise)
    H, innovation = _observe(m, plant, last, slots, ahead, x)
    heavy, volatility, r = len(plant.tails) == len(H), last.volatility.copy(), len(H)
    for i in range(r if heavy else 0):
        P[i, i] += plant.Q[i, i] * H[i, i] * (volatility[i] - 1)
    HP = product(H, P)
    S = product(H, transposed(HP))
    for i in range(r):
        for j in range(r):
            if plant.R[i, j]:
                S[i, j] += plant.R[i, j] * sqrt(volatility[i] * volatility[j])
    whiten = raw_whiten = whitener(S)
    white = raw_white = np.dot(whiten, innovation)
    penalty, surprise = 0.0, inf
    if heavy:
        found, penalty, surprise = _allow_for_outliers(plant, H, P, HP, S, whiten, white, volatility)
        if found:
            whiten = whitener(S)
            white = np.dot(whiten, innovation)

    gain = np.dot(whiten, HP)
    correction, explained, likelihood = np.dot(white, gain), np.dot(gain.T, gain), -penalty
    for i in range(len(x)):
        x[i] += correction[i]
        for j in range(len(x)):
            explained[i, j] = (P[i, j] + P[j, i]) / 2 - explained[i, j]
    for i in range(r):
        likelihood += log(whiten[i, i]) - white[i] ** 2 / 2
    return likelihood, surprise, x, explained, volatility, F, H, whiten, gain, white, raw_whiten, raw_white
