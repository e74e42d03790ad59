"""An explanation's Kalman filter, which is the pruned observer."""

from math import exp
from typing import NamedTuple

import numpy as np

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats, Indices, some
from stillwell.detectors.given import priors
from stillwell.detectors.given.algebra import column_squares
from stillwell.detectors.given.bank import Bank, Sensitivity, fades, followed
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.kalman import predict_and_correct
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.slots import Slots, follow_slot, less_lies, moved, pattern, place
from stillwell.detectors.given.terms import Faults, Linearization, Scene

NO_NOISE = np.empty((0, 0))


class Jumps(NamedTuple):
    """Faults whose size jumps at this sample."""

    faults: Indices
    sizes: Floats
    covariance: Floats


class Update(NamedTuple):
    """A filter's step. The bank is still the last sample's, as only the explanations that survive need it."""

    after: Explanation
    plant: Linearization
    sensitivity: Sensitivity
    raw: tuple[Floats, Floats]  # its `whiten` and `innovation` before any outlier was allowed for
    surprise: float  # the most that another explanation could gain from this sample's outliers


def _read(model: LinearModel, scene: Scene, last: Explanation) -> Floats:
    """The sample as an explanation takes it."""
    m, values = len(model.sensors), scene.values.copy()
    if len(last.flipped):
        values[m + last.flipped] = model.levels[:, last.flipped].sum(axis=0) - values[m + last.flipped]
    if np.count_nonzero(scene.used) < m:
        gaps = last.slots.copy()
        gaps["acts"] &= gaps["gap"]
        values[:m] = np.where(scene.used, values[:m], less_lies(last.values, gaps, last.x, m)[:m])
    return values


def _expect(
    model: LinearModel, scene: Scene, last: Explanation, jumps: Jumps | None
) -> tuple[Explanation, Slots, Floats, Floats]:
    """With a slot for each jump, and then what `moved` gives, with the jumps in it."""
    if jumps:
        last, jumped = last.opened(jumps.faults, scene.time)
    if not len(last.slots):
        return last, last.slots, last.x, NO_NOISE
    slots, ahead, noise = moved(scene, last.slots, last.x)
    if jumps:
        ahead[last.sizes][jumped] += jumps.sizes
        noise[jumped[:, None], jumped] += jumps.covariance
        restless = scene.time - slots["jumped"][jumped] < HORIZON * model.period_s  # and so it will jump again
        slots["liveliness"][jumped] += jumps.covariance.diagonal() / 4 * restless
        slots["jumped"][jumped] = scene.time
    return last, slots, ahead, noise


def step(model: LinearModel, scene: Scene, last: Explanation, jumps: Jumps | None = None) -> Update:
    """Predict, and update with one sample."""
    values, m = _read(model, scene, last), len(model.sensors)
    last, slots, ahead, noise = _expect(model, scene, last, jumps)
    before = less_lies(last.values if scene.age else values, last.slots, last.x, m)
    plant = model.linearize(scene, less_lies(values, slots, ahead, m), before)
    likelihood, surprise, x, P, volatility, F, H, whiten, gain, white, raw_whiten, raw_white = predict_and_correct(
        model.faults.moves, m, plant, last, slots, ahead, noise
    )
    weight = last.weight + likelihood - priors.FLIPPED * len(last.flipped)
    after = Explanation(weight, x, P, slots, last.flipped, values, volatility, last.bank, last.mirror, last.concert)
    sensitivity = Sensitivity(F, H, plant.now, plant.before, whiten, gain, white)
    return Update(after, plant, sensitivity, (raw_whiten, raw_white), surprise)


def aged(model: LinearModel, scene: Scene, last: Explanation, count: int) -> Explanation:
    """After so many more samples with no readings. Its means stay, and each variance grows as it would by itself."""
    plant, x, P, n = model.linearize(scene, last.values, last.values), last.x.copy(), last.P.copy(), last.sizes.start
    steps = np.sqrt(1 / np.maximum(1 - plant.A.diagonal() ** 2, 1 / count))
    P[:n, :n] += plant.Q * np.outer(steps, steps)
    sizes = np.arange(n, len(x), 3)
    spread = np.where(last.slots["gap"], 1, count) * last.slots["liveliness"] + (count * x[sizes + 2]) ** 2
    P[sizes, sizes] += np.minimum(
        spread, x[sizes] ** 2 + (priors.LARGEST * model.faults.floor[last.slots["fault"]]) ** 2
    )
    x[sizes + 2] = 0
    return last._replace(x=x, P=P, bank=Bank._make(0 * part for part in last.bank))


@inner
def _follow_concert(concert: float, together: Floats, innovation: Floats) -> float:
    """`together` is the whitened effect of the lies' pattern."""
    precisions, scores = column_squares(together), np.dot(innovation, together)
    precision = precisions[0] + precisions[1]
    if precision < 1:
        return 0.0
    surprise = min((scores[0] ** 2 + scores[1] ** 2) / precision, priors.CORE**2)
    grown = concert * exp(priors.CONCERT_LEARNING * (surprise - 1.2))
    return float(min(max(grown, priors.CONCERT_CALMEST / precision), 1 / HORIZON))


@kernel
def _follow_slots(faults: Faults, scene: Scene, after: Explanation, step: Sensitivity) -> tuple[Slots, float, Floats]:
    """With the concert, and each fake's fade: the last course of its accused sensors over their present one."""
    slots, x, effects = after.slots.copy(), after.x, np.empty((len(step.H), len(after.slots)))
    for k, slot in enumerate(slots):
        size, state = place(x, slots, k), faults.moves[slot["fault"]]
        for row in range(len(effects)):
            effects[row, k] = step.H[row, size] + (step.H[row, state] if state >= 0 else 0)
    effects = np.dot(step.whiten, effects)
    scores, precisions, sums = (
        np.dot(step.innovation, effects),
        column_squares(effects),
        np.zeros((2, len(faults.fakes))),
    )
    for k, slot in enumerate(slots):
        size, floor = place(x, slots, k), faults.floor[slot["fault"]]
        follow_slot(faults, scene, slot, x[size], abs(after.P[size, size]) + 1e-100, scores[k], precisions[k])
        for fake, course in enumerate(faults.fakes):
            if faults.courses[slot["fault"], course] and not slot["gap"]:
                sums[0, fake] += after.slots[k]["smooth"] * slot["smooth"] / floor**2 + 1
                sums[1, fake] += slot["smooth"] ** 2 / floor**2 + 1
    together, fade = np.dot(effects, pattern(slots, x, len(faults.span))), np.empty((1, len(faults.fakes)))
    for fake in range(len(faults.fakes)):
        fade[0, fake] = min(max(sums[0, fake] / max(sums[1, fake], 1.0), -4.0), 4.0)
    return slots, _follow_concert(after.concert, together, step.innovation), fade


def finish(model: LinearModel, scene: Scene, update: Update) -> Explanation:
    """The explanation with its bank and its slots brought up to date."""
    after, sensitivity, faults = update.after, update.sensitivity, model.faults
    bank = Bank(*followed(after.bank, sensitivity, faults.moves, faults.courses, fades(after.bank.score.shape)))
    if not len(after.slots):
        return after._replace(bank=bank)
    (slots, concert, fade), mirror = _follow_slots(faults, scene, after, sensitivity), after.mirror
    if some(fade):
        mirror = Bank(*followed(mirror, sensitivity, faults.moves, model.forged, fade))
    done = after._replace(bank=bank, slots=slots, mirror=mirror, concert=concert)
    if not some(slots["gap"]):
        return done
    return done.closed(over) if some(over := slots["gap"] & (after.slots["liveliness"] == 0)) else done
