"""Perhaps the accused sensors of a state are the honest ones, and the rest agree on a lie.

The readings fit both alike. Only the dynamics can tell, and the chance that so many sensors lie together.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from stillwell.core import priors
from stillwell.core.bank import spans_of
from stillwell.core.creeps import shifted
from stillwell.core.explanation import Explanation
from stillwell.core.model import Floats, Indices, Mask, Model, Scene

MOST = 3  # mirrors of one explanation, each for another state
CALM = 0.6  # a lie that is further than this share of its size from its smoothed course has no mirror
LAGGING = 0.75  # the least share of its size that the dynamics are asked about


class Swaps(NamedTuple):
    """Each supposes that one accused sensor is honest. That shifts a state, and clears those that agree with it."""

    slot: Indices
    state: Indices  # of the model's fakes
    shift: Floats
    smooth: Floats  # the same, by that lie's smoothed course
    cleared: Mask  # (slots, swaps)


def _swaps(model: Model, parent: Explanation) -> Swaps:
    slots, effects = parent.slots, parent.effects(model)
    size, covariance = parent.x[parent.sizes], parent.P[parent.sizes, parent.sizes]
    variance, floor = np.abs(covariance.diagonal()), model.faults.floor[slots["fault"]] ** 2
    calm = (slots["liveliness"] < floor) & (np.abs(slots["smooth"] - size) < np.abs(size) * CALM)
    slot, state = ((effects != 0) & (calm & (size**2 > 4 * (variance + floor)))[:, None]).nonzero()
    own = effects[slot, state]
    share = effects[:, state] / own
    apart = variance[:, None] + share**2 * variance[slot] - 2 * share * covariance[:, slot]
    agrees = (size[:, None] - share * size[slot]) ** 2 < 8 * apart + floor[:, None] / 4
    return Swaps(slot, state, -size[slot] / own, -slots["smooth"][slot] / own, (share != 0) & calm[:, None] & agrees)


def _prices(swaps: Swaps, total: Indices, new: Indices) -> Floats:
    """Each lie takes along every other sensor of its state with one unknown chance, which is beta-distributed.

    Of the `total` that see its state, a swap accuses so many `new` ones.
    """
    old, (a, b) = swaps.cleared.sum(axis=0), priors.ACCOMPLICES
    order = np.argsort(-old, kind="stable")
    _, firsts, whose = np.unique(swaps.slot[order], return_index=True, return_inverse=True)
    own = order[firsts]  # each lie's largest group
    joined, apart = np.sum(1 - 1 / old[own]), np.sum(total[own] / old[own] - 1)
    joined_then = np.maximum(joined - (old - 1), 0) + np.maximum(new - 1, 0)
    apart_then = np.maximum(apart - (total - old), 0) + (total - new) * (new > 0)
    prices = betaln(a + joined, b + apart) - betaln(a + joined_then, b + apart_then) - priors.MAJORITY * (new - old)
    prices[order] += priors.LIE * (old[order] < old[own][whose])  # it would split a larger group
    return np.asarray(prices - priors.FURTHER * (new == 0))


def mirrors(model: Model, scene: Scene, parent: Explanation, reach: float) -> Iterator[Explanation]:
    """The likeliest, unless they are more than `reach` behind their parent."""
    if not (len(model.fakes) and len(parent.slots) and len((swaps := _swaps(model, parent)).slot)):
        return
    (slot, state, shift, smooth, cleared), mirror, known = swaps, parent.mirror, len(parent.slots)
    squares, variance = parent.x[parent.sizes][slot] ** 2, np.abs(parent.P.diagonal()[parent.sizes][slot]) + 1e-300
    total = np.count_nonzero(model.faults.courses[:, model.fakes], axis=0)[state]
    prices = _prices(swaps, total, new := total - np.count_nonzero(parent.effects(model), axis=0)[state])
    telling = squares / (squares + (priors.COINCIDENT * model.faults.floor[parent.slots["fault"][slot]]) ** 2)
    gains = mirror.ratios(shift * np.clip(smooth / shift, LAGGING, 1), state)[0] - np.maximum(prices, prices * telling)
    gains -= squares / variance / 2 * (new == 0)  # with no sensor trusted, the filter has weighed the dynamics itself
    order = np.argsort(-gains)
    best = order[np.sort(np.unique(state[order], return_index=True)[1])][:MOST]
    for k in best[gains[best] > -reach].tolist():
        its, fake = parent.slots[slot[k]], state[k : k + 1]
        span = max(int(np.abs(spans_of(model) - (scene.time - its["onset"]) / model.period_s).argmin()), 1)
        spread = 1 / (mirror.information[:, fake] + 1 / (100 * variance[k]))
        child = shifted(model, scene, parent, span, model.fakes[fake], shift[[k]], spread, mirror.shift[:, 0, fake])
        for name in ("onset", "found", "jumped", "presence", "swing"):
            child.slots[name][known:] = its[name]
        child.slots["smooth"][known:] = 0
        child.slots["smooth"] += child.effects(model)[:, state[k]] * smooth[k]
        score = child.mirror.score - mirror.information * smooth[k] * (np.arange(len(model.fakes)) == fake)
        child = replace(child, weight=parent.weight + gains[k], mirror=child.mirror._replace(score=score))
        yield child.cleared(np.append(cleared[:, k], np.zeros(len(child.slots) - known, bool)))
