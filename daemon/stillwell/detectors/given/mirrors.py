"""Perhaps the accused sensors of a state are the honest ones, and the rest agree on a lie.

The readings fit both alike. Only the dynamics can tell, and the chance that so many sensors lie together.
"""

from collections.abc import Iterator
from math import lgamma
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Floats, Mask
from stillwell.detectors.given import priors
from stillwell.detectors.given.bank import spans_of
from stillwell.detectors.given.creeps import shifted
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.slots import place
from stillwell.detectors.given.terms import Scene

MOST = 3  # mirrors of one explanation, each for another state
CALM = 0.6  # a lie that is further than this share of its size from its smoothed course has no mirror
LAGGING = 0.75  # the least share of its size that the dynamics are asked about

# A swap supposes that one accused sensor is honest. That shifts a state, and clears those that agree with it.
SWAP = np.dtype(
    [
        ("slot", np.intp),
        ("fake", np.intp),  # the state
        ("shift", float),
        ("smooth", float),  # the same, by that lie's smoothed course
        ("old", float),  # the sensors that it clears
        ("new", float),  # those that it accuses
        ("total", float),  # all that see the state
        ("gain", float),
    ]
)
Swaps = NDArray[Any]


@inner
def _swaps(forged: Floats, floors: Floats, parent: Explanation) -> tuple[Swaps, Mask]:
    """With the slots that each clears."""
    slots, x, P, count = parent.slots, parent.x, parent.P, 0
    calm, totals, accused = np.zeros(len(slots), np.bool_), np.zeros(forged.shape[1]), np.zeros(forged.shape[1])
    for fault in range(forged.shape[0]):
        for fake in range(forged.shape[1]):
            totals[fake] += forged[fault, fake] != 0
    for k, slot in enumerate(slots):
        size, floor = x[place(x, slots, k)], floors[slot["fault"]]
        calm[k] = not slot["gap"] and slot["liveliness"] < floor**2 and abs(slot["smooth"] - size) < abs(size) * CALM
        for fake in range(0 if slot["gap"] else len(accused)):
            accused[fake] += forged[slot["fault"], fake] != 0
            count += forged[slot["fault"], fake] != 0
    swaps, cleared, count = np.zeros(count, SWAP), np.zeros((count, len(slots)), np.bool_), 0
    for k, slot in enumerate(slots):
        i = place(x, slots, k)
        for fake, own in enumerate(forged[slot["fault"]]):
            if not (own and calm[k] and x[i] ** 2 > 4 * (abs(P[i, i]) + floors[slot["fault"]] ** 2)):
                continue
            swap = swaps[count]
            swap["slot"], swap["fake"], swap["shift"], swap["smooth"] = k, fake, -x[i] / own, -slot["smooth"] / own
            swap["total"], swap["new"] = totals[fake], totals[fake] - accused[fake]
            for other, its in enumerate(slots):
                j, share = place(x, slots, other), forged[its["fault"], fake] / own
                apart = abs(P[j, j]) + share**2 * abs(P[i, i]) - 2 * share * P[j, i]
                if share and calm[other] and (x[j] - share * x[i]) ** 2 < 8 * apart + floors[its["fault"]] ** 2 / 4:
                    cleared[count, other], swap["old"] = True, swap["old"] + 1
            count += 1
    return swaps[:count], cleared[:count]


@inner
def _log_chance(joined: float, apart: float) -> float:
    """Each lie takes along every other sensor of its state with one unknown chance, which is beta-distributed."""
    a, b = priors.ACCOMPLICES
    return lgamma(a + joined) + lgamma(b + apart) - lgamma(a + joined + b + apart)


@inner
def _prices(swaps: Swaps, slots: int) -> Floats:
    group, total, joined, apart = np.zeros(slots), np.zeros(slots), 0.0, 0.0  # each lie's largest, and its state's
    for swap in swaps:
        if swap["old"] > group[swap["slot"]]:
            group[swap["slot"]], total[swap["slot"]] = swap["old"], swap["total"]
    for k in range(slots):
        if group[k]:
            joined, apart = joined + 1 - 1 / group[k], apart + total[k] / group[k] - 1
    prices = np.empty(len(swaps))
    for k, swap in enumerate(swaps):
        old, new = swap["old"], swap["new"]
        joined_then = max(joined - (old - 1), 0.0) + max(new - 1, 0.0)
        apart_then = max(apart - (swap["total"] - old), 0.0) + (swap["total"] - new) * (new > 0)
        prices[k] = _log_chance(joined, apart) - _log_chance(joined_then, apart_then) - priors.MAJORITY * (new - old)
        splits_a_group = old < group[swap["slot"]]
        prices[k] += priors.LIE * splits_a_group - priors.FURTHER * (new == 0)
    return prices


@kernel
def _weighed(forged: Floats, floors: Floats, parent: Explanation) -> tuple[Swaps, Mask, float]:
    """The swaps with their gains, the slots that each clears, and the most gain."""
    (swaps, cleared), mirror, most = _swaps(forged, floors, parent), parent.mirror, -np.inf
    for k, price in enumerate(_prices(swaps, len(parent.slots))):
        swap = swaps[k]
        i, floor, fake = (
            place(parent.x, parent.slots, swap["slot"]),
            floors[parent.slots[swap["slot"]]["fault"]],
            swap["fake"],
        )
        square, size = parent.x[i] ** 2, swap["shift"] * min(max(swap["smooth"] / swap["shift"], LAGGING), 1.0)
        telling = square / (square + (priors.COINCIDENT * floor) ** 2)
        swap["gain"] = size * mirror.score[0, fake] - size**2 * mirror.information[0, fake] / 2
        swap["gain"] -= max(price, price * telling)
        if not swap["new"]:  # with no sensor trusted, the filter has weighed the dynamics itself
            swap["gain"] -= square / (abs(parent.P[i, i]) + 1e-300) / 2
        most = max(most, swap["gain"])
    return swaps, cleared, most


def mirrors(model: LinearModel, scene: Scene, parent: Explanation, reach: float) -> Iterator[Explanation]:
    """The likeliest, unless they are more than `reach` behind their parent."""
    if not (len(parent.slots) and len(model.faults.fakes)):
        return
    swaps, cleared, most = _weighed(model.forged, model.faults.floor, parent)
    if most <= -reach:
        return
    mirror, known, best = parent.mirror, len(parent.slots), dict[int, int]()
    for k in np.argsort(-swaps["gain"])[: np.count_nonzero(swaps["gain"] > -reach)].tolist():
        best.setdefault(swaps["fake"][k], k)
    for k in list(best.values())[:MOST]:
        slot, fake, shift, smooth, *_, gain = swaps[k].tolist()
        its, fakes, size = parent.slots[slot], np.array([fake]), parent.sizes.start + 3 * slot
        span = max(int(np.abs(spans_of(model) - (scene.time - its["onset"]) / model.period_s).argmin()), 1)
        spread = 1 / (mirror.information[:, fakes] + 1 / (100 * (abs(parent.P[size, size]) + 1e-300)))
        courses, left = model.faults.fakes[fakes], mirror.shift[:, 0, fakes]
        child = shifted(model, scene, parent, span, courses, np.array([shift]), spread, left)
        for name in ("onset", "found", "jumped", "presence", "swing"):
            child.slots[name][known:] = its[name]
        child.slots["smooth"][known:] = 0
        child.slots["smooth"] += child.effects(model)[:, fake] * smooth
        score = child.mirror.score.copy()
        score[:, fake] -= mirror.information[:, fake] * smooth
        child = child._replace(weight=parent.weight + gain, mirror=child.mirror._replace(score=score))
        yield child.cleared(np.append(cleared[k], np.zeros(len(child.slots) - known, bool)))
