"""New explanations for what has come about gradually. Each is the filter that would have run from the onset."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stillwell.core import priors
from stillwell.core.bank import FADE, SPANS
from stillwell.core.costs import Costs
from stillwell.core.explanation import Explanation
from stillwell.core.model import HORIZON, Floats, Indices, Model, Scene

HOPE = 7.0  # nats behind its parent, within which a rival is worth a filter


def shifted(
    model: Model, scene: Scene, parent: Explanation, span: int, courses: Indices, sizes: Floats, covariance: Floats
) -> Explanation:
    """Given that these faults have grown over `span` to these sizes."""
    directions = model.faults.courses[:, courses]
    faults = np.flatnonzero(directions.any(axis=1))
    child, places = parent.opened(faults, scene.time)
    rows, slots, directions = child.sizes.start + 3 * places, child.slots.copy(), directions[faults]
    shift, turn = child.bank.shift[:, span, courses].astype(float), np.zeros((len(child.x), len(courses)))
    shift[rows] += directions
    shift[rows + 1] += directions * FADE[span]
    turn[rows + 2] = directions * (1 - FADE[span]) * bool(span) / 2  # between a step's rate and an exponential's
    shift += turn
    P = child.P + shift.dot(covariance).dot(shift.T) + (turn * (sizes**2 + covariance.diagonal())).dot(turn.T)
    slots["onset"][len(parent.slots) :] -= min(SPANS[span], scene.age) * model.period_s
    slots["presence"][places] = np.maximum(slots["presence"][places], 2 * priors.FADED)
    if len(faults) == len(courses):  # what had to be revised is livelier than was thought
        slots["liveliness"][places] += (places < len(parent.slots)) * directions.dot(sizes) ** 2 / (4 * SPANS[span] + 4)
    return replace(child, x=child.x + shift.dot(sizes), P=P, slots=slots, bank=child.bank.less(span, courses, sizes))


def grown(model: Model, scene: Scene, parent: Explanation, span: int, courses: Indices) -> Explanation:
    """With these faults at the sizes that their evidence gives them, and that evidence in its weight."""
    bank = parent.bank
    root, z, alike = (
        np.sqrt(bank.information[span, courses]),
        bank.z[span, courses],
        bank.likeness(span, courses)[span, courses],
    )
    prior = np.maximum(np.linalg.solve(alike + 0.03 * np.eye(len(z)), z) ** 2 - 1, 1)
    covariance = np.linalg.inv(alike + np.diag(1 / prior))
    sizes = covariance.dot(z)
    gain = float(sizes.dot(z) + np.linalg.slogdet(covariance)[1] - np.log(prior).sum()) / 2
    return shifted(model, scene, parent, span, courses, sizes / root, covariance / np.outer(root, root)).costing(-gain)


def creeps(costs: Costs, scene: Scene, parent: Explanation, rivals: int) -> Iterator[Explanation]:
    """The parent, or the likeliest faults to have crept into it; each with its mirror."""
    gains = costs.gains(scene, parent)[1:]  # a jump has had its chance
    spans, best = gains.argmax(axis=0) + 1, gains.max(axis=0)
    if best.max() <= 0 or not len(parent.faults):  # otherwise a child takes its place, and can give the fault up again
        yield parent
        yield from mirrors(costs, scene, parent, 0)
    if best.max() > 0:
        order, prices = np.argsort(-best)[:rivals], costs.of(scene, parent)
        for course in order[best[order] > max(best.max() - HOPE, -HOPE / 2)]:
            child = grown(costs.model, scene, parent, span := int(spans[course]), np.array([course]))
            yield (child := child.costing(prices[span, course]))
            yield from mirrors(costs, scene, child, span)


def proposed(costs: Costs, scene: Scene, parent: Explanation, courses: Indices) -> Iterator[Explanation]:
    """With lies on all of these sensors, over each span for which they have evidence enough."""
    company, among = np.arange(1.0, len(courses)), len(costs.sensors)
    further = np.array([costs.further(scene, count, among)[:, courses].mean(axis=1) for count in company])
    for span, prices in enumerate(np.sort(costs.of(scene, parent)[:, courses])):
        cost = float(prices[0] + np.minimum(prices[1:], further[:, span] if len(company) else 0).sum())
        if span and np.sum(parent.bank.z[span, courses] ** 2) / 2 > cost - HOPE / 2:
            child = grown(costs.model, scene, parent, span, courses).costing(cost)
            if child.weight > parent.weight - HOPE / 2:
                yield child


def mirrors(costs: Costs, scene: Scene, parent: Explanation, span: int) -> Iterator[Explanation]:
    """Perhaps the accused sensors of a state are the honest ones, and the rest agree on a lie.

    The readings fit both alike, so only the dynamics and the count of liars can tell. A lie that was found just now
    grew over `span`. For an older one the course is no longer known.
    """
    model, slots = costs.model, parent.slots
    if not (len(costs.fakes) and len(slots)):
        return
    size, variance = parent.x[parent.sizes], np.abs(parent.P.diagonal()[parent.sizes]) + 1e-300
    effect = model.faults.courses[slots["fault"][:, None], costs.fakes] * ~slots["gap"][:, None]  # (slots, states)
    floor = model.faults.floor[slots["fault"]] ** 2
    calm = slots["liveliness"] < floor
    slot, state = ((effect != 0) & (calm & (size**2 > 4 * variance))[:, None]).nonzero()
    if not len(slot):
        return
    shift, course, effect = -size[slot] / effect[slot, state], costs.fakes[state], effect[:, state]
    cleared = (effect != 0) & ((size[:, None] + effect * shift) ** 2 < ((8 * variance + floor / 4) * calm)[:, None])
    more = 1 + costs.counts[course] - np.count_nonzero(effect, axis=0) - cleared.sum(axis=0)
    price = np.minimum(priors.ACCOMPLICE * more, priors.UNWITNESSED if scene.age < HORIZON else np.inf)
    ratios = parent.bank.ratios(shift, course)
    gains, fresh = ratios - np.maximum(price, 0) - priors.HINDSIGHT, slots["found"][slot] == scene.time
    gains[span, fresh] = (ratios[span] - price)[fresh]
    span, k = map(int, np.unravel_index(gains.argmax(), gains.shape))
    if gains[span, k] > -HOPE:
        spread = 1 / (parent.bank.information[span, course[k]] + 1 / (100 * variance[slot[k]]))
        child = shifted(model, scene, parent, span, course[[k]], shift[[k]], np.array([[spread]])).costing(
            -gains[span, k]
        )
        yield child.cleared(np.append(cleared[:, k], np.zeros(len(child.slots) - len(slots), bool)))
