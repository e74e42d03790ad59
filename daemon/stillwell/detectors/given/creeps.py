"""New explanations for what has come about gradually. Each is the filter that would have run from the onset."""

from collections.abc import Iterator

import numpy as np

from stillwell.core.model import Floats, Indices
from stillwell.detectors.given import priors
from stillwell.detectors.given.algebra import Singles
from stillwell.detectors.given.bank import FADE, SMOOTH, SPANS, Bank
from stillwell.detectors.given.costs import Costs
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.terms import Scene

HOPE = 7.0  # nats behind its parent, within which a rival is worth a filter


def shifted(
    model: LinearModel, scene: Scene, parent: Explanation, span: int, courses: Indices, sizes: Floats,
    covariance: Floats, left: Singles | None = None,
) -> Explanation:  # fmt: skip
    """Given that these faults have grown over `span` to these sizes, and `left` these errors if not the bank's."""
    directions = model.faults.courses[:, courses]
    faults = np.flatnonzero(directions.any(axis=1))
    child, places = parent.opened(faults, scene.time)
    rows, slots, directions = child.sizes.start + 3 * places, child.slots.copy(), directions[faults]
    shift, turn = np.zeros((2, len(child.x), len(courses)))
    shift[: len(parent.x)] = parent.bank.shift[:, span, courses] if left is None else left
    shift[rows] += directions
    shift[rows + 1] += directions * FADE[span]
    turn[rows + 2] = directions * (1 - FADE[span]) * bool(span) / 2  # between a step's rate and an exponential's
    shift += turn
    P = child.P + shift.dot(covariance).dot(shift.T) + (turn * (sizes**2 + covariance.diagonal())).dot(turn.T)
    slots["onset"][len(parent.slots) :] -= min(SPANS[span], scene.age) * model.period_s
    slots["presence"][places] = np.maximum(slots["presence"][places], 2 * priors.FADED)
    if len(faults) == len(courses):  # what had to be revised is livelier than was thought
        slots["liveliness"][places] += (places < len(parent.slots)) * directions.dot(sizes) ** 2 / (4 * SPANS[span] + 4)
    slots["smooth"][places] += directions.dot(sizes) / 2 * (places >= len(parent.slots))
    bank, known = child.bank.less(span, courses, sizes), parent.effects(model).any(axis=0)
    slow = min(max(span, SMOOTH), len(bank.score) - 1)
    mirror = Bank(
        *(
            np.where(known, own, new[..., slow, None, :].take(model.faults.fakes, -1))
            for own, new in zip(child.mirror, bank, strict=True)
        )
    )
    return child._replace(x=child.x + shift.dot(sizes), P=P, slots=slots, bank=bank, mirror=mirror)


def grown(model: LinearModel, scene: Scene, parent: Explanation, span: int, courses: Indices) -> Explanation:
    """With these faults at the sizes that their evidence gives them, and that evidence in its weight."""
    bank = parent.bank
    root, z, alike = (np.sqrt(bank.information[span, courses]), bank.z[span, courses], bank.likeness(span, courses))
    prior = np.maximum(np.linalg.solve(alike + 0.03 * np.eye(len(z)), z) ** 2 - 1, 1)
    covariance = np.linalg.inv(alike + np.diag(1 / prior))
    sizes = covariance.dot(z)
    gain = float(sizes.dot(z) + np.linalg.slogdet(covariance)[1] - np.log(prior).sum()) / 2
    return shifted(model, scene, parent, span, courses, sizes / root, covariance / np.outer(root, root)).costing(-gain)


def creeps(costs: Costs, scene: Scene, parent: Explanation, rivals: int) -> Iterator[Explanation]:
    """The parent, or the likeliest faults to have crept into it."""
    gains, most = costs.gains(scene, parent)
    if most <= 0 or not len(parent.faults):  # otherwise a child takes its place, and can give the fault up again
        yield parent
    if most > 0:
        spans, best = gains[1:].argmax(axis=0) + 1, gains[1:].max(axis=0)  # a jump has had its chance
        order, prices = np.argsort(-best)[:rivals], costs.of(scene, parent)
        for course in order[best[order] > max(most - HOPE, -HOPE / 2)]:
            child = grown(costs.model, scene, parent, span := int(spans[course]), np.array([course]))
            yield child.costing(prices[span, course])


def proposed(costs: Costs, scene: Scene, parent: Explanation, courses: Indices) -> Iterator[Explanation]:
    """With lies on all of these sensors, over each span for which they have evidence enough."""
    company, among = np.arange(1.0, len(courses)), len(costs.sensors)
    further = np.array([costs.further(count, among)[:, courses].mean(axis=1) for count in company])
    for span, prices in enumerate(np.sort(costs.of(scene, parent)[:, courses])):
        cost = float(prices[0] + np.minimum(prices[1:], further[:, span] if len(company) else 0).sum())
        if span and np.sum(parent.bank.z[span, courses] ** 2) / 2 > cost - HOPE / 2:
            child = grown(costs.model, scene, parent, span, courses).costing(cost)
            if child.weight > parent.weight - HOPE / 2:
                yield child
