"""Multiple-hypothesis tracking: a few rival explanations, each with its own filter, weighed by likelihood and prior."""

from collections.abc import Sequence

import numpy as np

from stillwell.core.model import HORIZON, some
from stillwell.detectors.given import priors
from stillwell.detectors.given.costs import Costs
from stillwell.detectors.given.creeps import creeps
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.filter import Update, finish, step
from stillwell.detectors.given.jumps import flips, jumps
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.mirrors import mirrors
from stillwell.detectors.given.terms import Scene

BEAM = 5  # explanations that are kept
REACH = 10.0  # nats behind the best, beyond which one is dropped
RIVALS = 3  # new faults that the best explanation tries for one surprise; the others try one


def track(costs: Costs, scene: Scene, beam: Sequence[Explanation]) -> list[Explanation]:
    """Every explanation takes the sample and branches. The likeliest live on, best first."""
    model, updates = costs.model, list[Update]()
    for rank, last in enumerate(beam):
        if len(last.slots) and some(scene.copied):  # a copy says nothing of the truth, whatever lie came before
            last = last.ending(np.flatnonzero(scene.copied))
        plain = step(model, scene, last)
        updates += [plain, *jumps(costs, scene, last, plain, 1 if rank else RIVALS)]
        for other in flips(costs, scene, last, plain):
            flipped = step(model, scene, other)
            updates += [flipped, *jumps(costs, scene, other, flipped, 1)]
    best = beam[0]
    if scene.age % HORIZON == 0 and len(best.faults) + len(best.flipped) > 1 and not some(best.slots["inherited"]):
        over = best.ending(best.faults)._replace(flipped=best.flipped[:0])  # they may keep each other up with no cause
        updates.append(step(model, scene, over.costing(priors.REVISION)))
    found: list[Explanation] = []
    for rank, k in enumerate(_survivors([update.after for update in updates])):
        explanation = _released(finish(model, scene, updates[k]))
        found += creeps(costs, scene, explanation, 1 if rank else RIVALS)
    return best_of(found)


def _released(explanation: Explanation) -> Explanation:
    """Without the faults that have faded."""
    slots = explanation.slots
    if len(slots) and some(faded := (slots["presence"] < priors.FADED) & ~slots["gap"]):
        return explanation.cleared(faded)
    return explanation


def _survivors(explanations: Sequence[Explanation]) -> list[int]:
    if len(explanations) == 1:
        return [0]
    order, best = sorted(range(len(explanations)), key=lambda k: -explanations[k].weight), dict[object, int]()
    for k in order:
        if explanations[k].weight >= explanations[order[0]].weight - REACH:
            best.setdefault(explanations[k].key, k)
    return list(best.values())[:BEAM]


def best_of(explanations: Sequence[Explanation]) -> list[Explanation]:
    """The beam, with the best one's weight at zero."""
    beam = [explanations[k] for k in _survivors(explanations)]
    return [each.costing(beam[0].weight) for each in beam]


def reconsidered(
    model: LinearModel, scene: Scene, beam: list[Explanation]
) -> tuple[list[Explanation], list[Explanation]]:
    """The beam, and the same with the best one's mirrors. Those need no filter until they win."""
    mirrored = list(mirrors(model, scene, beam[0], REACH))
    if mirrored and mirrored[0].weight > priors.SECOND_THOUGHT:
        return best_of([mirrored[0], *beam[1:]]), best_of([*beam, *mirrored])
    return beam, best_of([*beam, *(each.costing(max(each.weight, 0)) for each in mirrored)]) if mirrored else beam
