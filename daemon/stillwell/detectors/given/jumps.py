"""New explanations for a sample that surprises: a fault begins, jumps or ends, or a status is false."""

from collections.abc import Iterator

import numpy as np

from stillwell.core.compiled import kernel
from stillwell.core.model import HORIZON, Floats, Indices, some
from stillwell.detectors.given import priors
from stillwell.detectors.given.algebra import product
from stillwell.detectors.given.bank import jump_evidence
from stillwell.detectors.given.costs import Costs
from stillwell.detectors.given.creeps import HOPE, shifted
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.filter import Jumps, Update, step
from stillwell.detectors.given.terms import Linearization, Scene


@kernel
def onsets(
    moves: Indices, courses: Floats, plant: Linearization, whiten: Floats, white: Floats, vague: Floats
) -> tuple[Floats, Floats, float]:
    """What a jump along each course would add to the whitened innovation, the evidence of each, and the most."""
    slopes, most = plant.now.copy(), 0.0
    for fault, state in enumerate(moves):
        for row in range(len(slopes) if state >= 0 else 0):
            slopes[row, fault] += plant.H[row, state]
    effects = np.dot(whiten, product(slopes, courses))
    shown = jump_evidence(effects, white, vague)
    for each in shown:
        most = max(most, each)
    return effects, shown, most


def jumps(costs: Costs, scene: Scene, last: Explanation, plain: Update, rivals: int) -> Iterator[Update]:
    """`plain` is the step with no jump. Forward selection starts from each of the likeliest first faults."""
    if plain.surprise < priors.CORE:
        return
    (whiten, white), faults = plain.raw, costs.model.faults
    effects, shown, most = onsets(faults.moves, faults.courses, plain.plant, whiten, white, costs.vague)
    if most < priors.REVISION:
        return
    prices = costs.of(scene, last)[0]
    gains = np.minimum(shown, plain.surprise) - prices
    (hopeful,) = np.where(costs.under_way(last), gains > 0, (gains > -HOPE) & (shown > priors.REVISION)).nonzero()
    tried: set[frozenset[int]] = set()
    for first in hopeful[np.argsort((prices - shown)[hopeful])][:rivals].tolist():
        chosen, cost = _select(costs, effects, white, prices, first)
        if frozenset(chosen) not in tried:
            tried.add(frozenset(chosen))
            yield from _branch(costs, scene, last.costing(cost), chosen, effects[:, chosen], white)


def _select(costs: Costs, effects: Floats, white: Floats, prices: Floats, which: int) -> tuple[list[int], float]:
    chosen, total = [], 0.0
    whole, is_lie = np.vecdot(effects.T, effects.T), costs.is_lie
    while True:
        chosen.append(which)
        total += prices[which]
        along = effects[:, which] / np.linalg.norm(effects[:, which])
        effects, kind = effects - np.outer(along, along.dot(effects)), is_lie == is_lie[which]
        further = costs.further(float(np.count_nonzero(kind[chosen])), int(np.count_nonzero(kind)))[0]
        prices, left = np.where(kind, np.minimum(prices, further), prices), np.vecdot(effects.T, effects.T)
        gains = jump_evidence(effects, white, costs.vague) * (left > 1e-9 * whole) - prices
        if gains[which := int(gains.argmax())] <= 0:
            return chosen, total


def _branch(
    costs: Costs, scene: Scene, last: Explanation, chosen: list[int], effects: Floats, white: Floats
) -> Iterator[Update]:
    """Each jump's prior is as wide as the jump, and centred on it. That is half a nat too kind."""
    model, inverse = costs.model, np.linalg.pinv(effects.T.dot(effects), hermitian=True)
    amounts, courses = inverse.dot(white.dot(effects)), model.faults.courses[:, chosen]
    faults = np.flatnonzero(courses.any(axis=1))
    variances = np.minimum(amounts**2 + inverse.diagonal(), 1e6 * inverse.diagonal())
    sizes, covariance = courses[faults].dot(amounts), (courses[faults] * variances).dot(courses[faults].T)
    were = np.bincount(last.slots["fault"], last.x[last.sizes] * ~last.slots["gap"], len(courses))[faults]
    violence = np.abs(sizes / model.faults.floor[faults])[faults >= len(model.sensors)] / priors.VIOLENT
    last = last.costing(len(chosen) / 2 + float(np.log1p(violence**3).sum()))
    yield step(model, scene, last, Jumps(faults, sizes, covariance))

    if some(over := np.abs(were + sizes) < np.abs(were) * 0.8):  # a fault that has ended has no new size to explain
        rest = Jumps(faults[~over], sizes[~over], covariance[~over][:, ~over])
        yield step(model, scene, last.ending(faults[over]), rest)
    elif len(faults) == 1 and not were[0] and scene.age > HORIZON:  # it may be the end of one that had crept in
        ratios = last.bank.ratios(-sizes, np.array(chosen))[:, 0]
        if ratios[span := int(ratios[1:].argmax()) + 1] > -HOPE:
            crept = shifted(model, scene, last, span, np.array(chosen), -sizes, 25 * inverse)
            yield step(model, scene, crept.ending(faults).costing(priors.UNNOTICED - ratios[span]))


def flips(costs: Costs, scene: Scene, last: Explanation, plain: Update) -> Iterator[Explanation]:
    """With the status whose other value fits the sample best, and without each that was taken for false."""
    model, (whiten, white), m = costs.model, plain.raw, len(scene.readings)
    if not len(model.faults.statuses) or plain.surprise < priors.STATUS_AGAIN + priors.CORE:
        return
    if white.dot(white) < len(white) + 2 * priors.STATUS:
        return
    now, before, flipped = plain.after.truth(model), last.truth(model), set(last.flipped.tolist())
    near, others, misfits = np.asarray(model.faults.near[m:].any(axis=0)), {}, {}
    for which in model.faults.statuses.tolist():
        if (near[m + which] or which in flipped) and not scene.doubt[which]:
            others[which] = now.copy()
            others[which][m + which] = model.levels[:, which].sum() - now[m + which]
            plant = model.linearize(scene, others[which], before)
            moved = plant.residual - plain.plant.residual - plant.H.dot(plant.drive - plain.plant.drive)
            misfits[which] = float(np.log1p((white + whiten.dot(moved)) ** 2 / priors.CORE**2).sum())
    lying = np.append(np.flatnonzero(scene.copied), last.faults[last.faults < m])
    beside = np.asarray(model.neighbours[lying].any(axis=0))
    for which in {*sorted(misfits, key=misfits.__getitem__)[:1], *(misfits.keys() & flipped)}:
        cost = priors.STATUS_AGAIN if beside[m + which] or which in flipped else priors.STATUS
        yield last._replace(flipped=np.array(sorted(flipped ^ {which}), np.intp)).costing(cost)
