"""What the rival explanations say together of who lies, and of where the plant has changed."""

from collections.abc import Sequence
from math import exp, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Floats, Mask
from stillwell.detectors.given import priors
from stillwell.detectors.given.bank import Bank
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.slots import Slots, floor_of
from stillwell.detectors.given.terms import Faults, Scene

CREDIBLE = 0.05  # the chance from which a rival's trouble lowers the quality
TOGETHER = 2.0  # times the excess that independent residuals would pass as rarely as a lie begins

CLAIM = np.dtype(  # of one explanation, about one tag
    [
        ("accused", bool),  # it has a lie on it, of any size
        ("present", bool),  # one that has not yet faded
        ("material", bool),  # one that matters
        ("changed", bool),  # it has the plant changed around it by enough to matter
    ]
)
BELIEF = np.dtype(  # of all explanations, about one tag
    [
        ("accused", float),  # the chance of each of those lies
        ("suspect", float),
        ("lying", float),
        ("onset", float),
        ("copied", bool),
        ("disputed", bool),  # some credible explanation has trouble there
    ]
)


class Posterior(NamedTuple):
    """A first axis is over the explanations, of which the best is first."""

    chances: Floats
    claims: NDArray[Any]
    means: Floats  # of the published states
    variances: Floats
    tags: NDArray[Any]  # a BELIEF for each


@kernel
def _hear(faults: Faults, scene: Scene, each: Explanation, posterior: Posterior, k: int) -> None:
    """Fill in one explanation's row. The last that is heard has its way with the onsets."""
    m, claims = len(faults.span), posterior.claims[k]
    posterior.chances[k] = exp(each.weight)
    for i in range(posterior.means.shape[1]):
        posterior.means[k, i], posterior.variances[k, i] = each.x[i], abs(each.P[i, i])
    for slot in each.slots:
        if slot["gap"]:
            continue
        fault, square = slot["fault"], floor_of(faults, scene, slot) ** 2
        matters = slot["swing"] > square and slot["presence"] > priors.CORE**2 / 2
        if fault < m:
            claims[fault]["accused"], claims[fault]["material"] = True, matters
            claims[fault]["present"] = slot["swing"] > square / 4 or slot["inherited"]
        for tag in range(len(claims) if matters else 0):
            if faults.near[fault, tag]:
                posterior.tags[tag]["onset"] = slot["onset"]
                claims[tag]["changed"] |= fault >= m
    for status in each.flipped:
        claims[m + status]["material"] = claims[m + status]["present"] = True


@inner
def _slight_lies(floors: Floats, bank: Bank, slots: Slots, claims: NDArray[Any], m: int) -> None:
    """Lies that are too small to name one by one still add up. Where the noise is known, that is a chi-squared test."""
    squares, total = np.empty(m), 0.0
    for i in range(m):
        squares[i] = bank.score[-1, i] ** 2 / (bank.information[-1, i] + 1e-300)
    for slot in slots:
        if slot["fault"] < m and slot["swing"] < floors[slot["fault"]] ** 2:
            squares[slot["fault"]] += slot["presence"]
    for square in squares:
        total += square
    if total > m + TOGETHER * (sqrt(2 * m * priors.LIE) + priors.LIE):
        for k in range(len(claims)):
            for i in range(m):
                claims[k, i]["changed"] |= squares[i] > 4


@kernel
def _pool(
    floors: Floats, scene: Scene, bank: Bank, slots: Slots, gaussian: bool, copied_for: Floats,
    posterior: Posterior,
) -> None:  # fmt: skip
    m, chances, total = len(copied_for), posterior.chances, 0.0
    if gaussian:
        _slight_lies(floors, bank, slots, posterior.claims, m)
    for chance in chances:
        total += chance
    for k in range(len(chances)):
        chances[k] /= total
    for i, tag in enumerate(posterior.tags):
        tag["copied"] = i < m and scene.copied[i]
        if i < m:
            tag["onset"] = min(tag["onset"], scene.time - copied_for[i] * scene.period_s)
        for k, chance in enumerate(chances):
            claim = posterior.claims[k, i]
            claim["material"] |= tag["copied"]
            tag["accused"] += chance * claim["accused"]
            tag["suspect"] += chance * (claim["present"] or tag["copied"])
            tag["lying"] += chance * claim["material"]
            tag["disputed"] |= chance > CREDIBLE and (claim["material"] or claim["changed"])


def weigh(model: LinearModel, scene: Scene, beam: Sequence[Explanation], copied_for: Floats) -> Posterior:
    """`copied_for` is the samples for which each sensor has been a copy."""
    count, tags, states, best = len(beam), len(model.tags), len(model.states), beam[0]
    means, variances = np.empty((count, states)), np.empty((count, states))
    posterior = Posterior(np.empty(count), np.zeros((count, tags), CLAIM), means, variances, np.zeros(tags, BELIEF))
    posterior.tags["onset"] = scene.time
    for k in reversed(range(count)):
        _hear(model.faults, scene, beam[k], posterior, k)
    _pool(model.faults.floor, scene, best.bank, best.slots, model.tails is None, copied_for, posterior)
    return posterior


@inner
def unexplained(posterior: Posterior, named: Mask) -> Floats:
    """For the tags around it, the chance of trouble that the named tags do not account for."""
    troubled, around = 0.0, np.zeros(len(named))
    for k, chance in enumerate(posterior.chances):
        for i, claim in enumerate(posterior.claims[k]):
            if claim["changed"] or (claim["material"] and not named[i]):
                troubled += chance
                break
    for i, tag in enumerate(posterior.tags):
        around[i] = troubled * (posterior.claims[0, i]["changed"] or (tag["disputed"] and not named[i]))
    return around
