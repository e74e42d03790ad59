"""What the rival explanations say together: who lies, what the truth is, and how large a lie could be unseen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core import priors
from stillwell.core.bank import SMOOTH, SPANS
from stillwell.core.costs import Costs
from stillwell.core.explanation import Explanation, floors
from stillwell.core.model import Floats, Mask, Model, Scene, some
from stillwell.core.values import Codes, Quality

CREEPS = slice(1, int(np.searchsorted(SPANS, 64)) + 1)  # the SPANS that a bound covers
COVER = 3.3  # standard deviations, which an error passes once in a thousand samples
CREDIBLE = 0.05  # the chance from which a rival's trouble lowers the quality
HINT = 3.5  # standard deviations, from which a lie that nothing else could show lowers the quality
TOGETHER = 2.0  # times the excess that independent residuals would pass as rarely as a lie begins
WIDE = 4.0  # times a state's usual sd, or twice the best explanation's, above which it is degraded


class Posterior(NamedTuple):
    """Arrays are over the tags, and a leading axis over the explanations."""

    chances: Floats
    material: Mask  # an explanation has that tag lying by enough to matter
    changed: Mask  # or has the plant changed around it by enough to matter
    lying: Floats  # the chance of a lie that matters
    suspect: Floats  # the chance of one that has not yet faded
    onset: Floats
    copied: Mask
    broken: Mask  # it is part of a broken switching rule
    novel: bool

    @property
    def disputed(self) -> Mask:
        return np.asarray((self.material | self.changed)[self.chances > CREDIBLE].any(axis=0))

    def unexplained(self, named: Mask) -> Floats:
        """For the tags around it, the chance of trouble that the named tags do not account for."""
        troubled = np.asarray((self.changed | (self.material & ~named)).any(axis=1))
        if not some(troubled):
            return np.zeros(len(named))
        return np.asarray(self.chances.dot(troubled) * (self.changed[0] | (self.disputed & ~named)))


def _slight_lies(model: Model, best: Explanation) -> Mask:
    """Lies that are too small to name one by one still add up. Where the noise is known, that is a chi-squared test."""
    m = len(model.sensors)
    squares, slots = best.bank.z[-1, :m] ** 2, best.slots[best.slots["fault"] < m]
    squares[slots["fault"]] += slots["presence"] * (slots["swing"] < model.faults.floor[slots["fault"]] ** 2)
    return np.asarray((squares > 4) & (squares.sum() > m + TOGETHER * (np.sqrt(2 * m * priors.LIE) + priors.LIE)))


def weigh(model: Model, scene: Scene, beam: Sequence[Explanation], copied_for: Floats, broken: Mask) -> Posterior:
    """`copied_for` is the samples for which each sensor has been a copy."""
    m, faults = len(model.sensors), model.faults
    chances = np.exp([each.weight for each in beam])
    chances /= chances.sum()
    material, present, changed = np.zeros((3, len(beam), len(model.tags)), bool)
    onset, copied = np.full(len(model.tags), scene.time), np.append(scene.copied, np.zeros(len(model.inputs), bool))
    for k, each in reversed(list(enumerate(beam))):
        if len(slots := each.slots):
            which, floor = slots["fault"], floors(model, scene, slots)
            real = ~slots["gap"] & ((slots["swing"] > floor**2 / 4) | slots["inherited"])
            matters = real & (slots["swing"] > floor**2) & (slots["presence"] > priors.CORE**2 / 2)
            material[k, which[matters & (which < m)]] = present[k, which[real & (which < m)]] = True
            changed[k] = faults.near[which[matters & (which >= m) & ~faults.habitual[which]]].any(axis=0)
            for fault, time in zip(which[matters].tolist(), slots["onset"][matters].tolist(), strict=True):
                onset[faults.near[fault]] = time
        for status in each.flipped:
            material[k, m + status] = present[k, m + status] = True
    if model.tails is None:
        changed[:, :m] |= _slight_lies(model, beam[0])
    onset[:m] = np.minimum(onset[:m], scene.time - copied_for * model.period_s)
    material, present, changed = material | copied, present | copied, changed | broken
    lying, suspect = chances.dot(material), chances.dot(present)
    return Posterior(chances, material, changed, lying, suspect, onset, copied, broken, scene.novel)


def moments(model: Model, explanation: Explanation) -> tuple[Floats, Floats]:
    """The published states and their variances, under one explanation."""
    n, slots, x, P = len(model.states), explanation.slots, explanation.x, explanation.P
    if not model.relates_readings:
        return x[:n], np.abs(P.diagonal()[:n])
    if not len(slots):
        return explanation.values[:n], np.zeros(n)
    sizes, its = explanation.sizes, (slots["fault"] == np.arange(n)[:, None]) & slots["acts"]
    return explanation.truth(model)[:n], np.abs(np.vecdot(its.dot(P[sizes, sizes]), its))


class Assessment(NamedTuple):
    """The fields of a Verdict that come from the explanations."""

    quality: Quality
    estimate: Floats
    sd: Floats
    qualities: Codes
    expected: Floats
    bound: Floats
    margin: Floats
    sensor_qualities: Codes
    corrected: Floats
    safe: Floats
    kept: Mask


def _by_sensor(costs: Costs, values: Floats, otherwise: float) -> Floats:
    every = np.full(len(costs.model.sensors), otherwise)
    every[costs.sensors] = values
    return every


def _unconfirmed(model: Model, scene: Scene, best: Explanation, variance: Floats) -> Mask:
    """The states that the dynamics do not bear out. All of their sensors may be creeping together, unnamed as yet."""
    bank, slots, m, slow = best.bank, best.slots, len(model.sensors), (slice(SMOOTH, None), model.fakes)
    sizes = bank.score[slow] / (bank.information[slow] + 1e-200) * (np.abs(bank.z[slow]) > HINT)
    off = (bank.shift[: len(variance), *slow] * sizes) ** 2 > WIDE**2 * variance[:, None, None]
    changes = slots["fault"][(slots["fault"] >= m) & (slots["swing"] > floors(model, scene, slots) ** 2 / 4)]
    return np.asarray(off.any(axis=(1, 2)) | model.faults.near[changes, :m].dot(model.sees).any(axis=0))


def counted(model: Model, checked: Mask, kept: Mask) -> Mask:
    """A learned plant's sensors on which the overall quality depends."""
    return model.critical_states | (not some(model.critical_states)) & (checked | (~kept & (model.span > 0)))


def worst(qualities: Codes, counts: Mask) -> Quality:
    return Quality(qualities[counts].max() if some(counts) else Quality.DEGRADED)


def assess(costs: Costs, scene: Scene, beam: Sequence[Explanation], posterior: Posterior) -> Assessment:
    model, best, m, count = costs.model, beam[0], len(scene.readings), len(costs.sensors)
    faults, sight, chances = model.faults, model.sight, posterior.chances
    means, variances = map(np.array, zip(*(moments(model, each) for each in beam), strict=True))
    accused = np.zeros((len(beam), len(faults.floor)))
    for row, each in zip(accused, beam, strict=True):
        row[each.faults] = 1
    if model.relates_readings:  # a reading stands until its lie is both likely and large enough to matter
        kept = scene.used & (posterior.suspect[:m] < 0.5)
        leeway = np.sqrt(variances[0])  # within which the known range is the better guess
        inferred = means[0] + (means[0].clip(*model.known_range) - means[0]).clip(-leeway, leeway)
        estimate = np.where(kept, scene.readings, inferred).clip(*model.limits[:, :m])
        variances *= (1 + model.extrapolation(means[0]) * ~kept) ** 2
        variances[:, ~scene.used & (faults.span == 0)] = np.inf
    else:
        kept, estimate = scene.used & (accused[0, :m] == 0), chances.dot(means)
    variance = chances.dot(variances + (means - estimate) ** 2)
    unknown = variances[0] > model.unknown_variance
    implied, spread = sight.dot(estimate), np.sqrt(model.sight_squared.dot(np.minimum(variance, 1e200)))

    # What the readings leave open of a further lie on each sensor, for each way in which it may have grown.
    information = best.bank.information[:, :count] + 1e-200
    sizes = best.bank.score[:, :count] / information
    unseen = _by_sensor(costs, (np.abs(sizes) + COVER / np.sqrt(information))[CREEPS].max(axis=0), np.inf)
    bound = np.where(kept & (accused[0, :m] == 0), unseen, 0) + COVER * spread
    bound = np.maximum(bound, COVER * np.hypot(spread, model.reading_noise))
    checked = (bound < faults.span) & np.isfinite(faults.gradual_floor[:m])
    told = information[0] * faults.span[costs.sensors] ** 2 > 1
    expected = np.where(kept, scene.readings - _by_sensor(costs, np.where(told, sizes[0], np.nan), np.nan), implied)
    odds = np.exp(np.minimum(costs.gains(scene, best)[:, :count], 0)).sum(axis=0)
    honest = (1 - chances.dot(accused[:, :m]).clip(max=1)) * ~scene.copied / (1 + _by_sensor(costs, odds, 0))

    # A change of the plant leaves the readings near it unconfirmed, and a rival may accuse what the best trusts.
    doubted = posterior.changed[0, :m] | (posterior.disputed[:m] & (posterior.lying[:m] < 1 - 2 * CREDIBLE))
    if model.relates_readings:
        contradicted = model.neighbours[[m + status for status in best.flipped], :m].any(axis=0)  # or these lie
        degraded = doubted | ~checked | contradicted | model.adrift(best.x)
        counts = counted(model, checked, kept)
        # The others' word takes some of the noise out of a reading.
        share = np.minimum(model.least_variance * _by_sensor(costs, information[0], 0), 0.9) * kept
        estimate = estimate - share * _by_sensor(costs, sizes[0], 0)
        variance = variance + (1 - share) * model.least_variance
    else:
        degraded = variance > np.minimum(WIDE**2 * model.least_variance, WIDE * variances[0])
        degraded |= model.sees.any(axis=0) & ~kept.dot(model.sees) | posterior.changed[0, :m].dot(model.sees)
        degraded |= _unconfirmed(model, scene, best, variance)
        counts = model.critical_states
    qualities = np.where(unknown, Quality.UNAVAILABLE, degraded).astype(np.int8)
    sensor_qualities = (doubted | ~checked | model.sees.dot(degraded)).astype(np.int8)
    sd = np.sqrt(variance)
    if some(unknown):
        unseen_state = model.sees.dot(unknown) & ~kept
        estimate, sd = np.where(unknown, np.nan, (estimate, sd))
        implied, expected = np.where(unseen_state, np.nan, (implied, expected))
        sensor_qualities[unseen_state] = Quality.UNAVAILABLE
    return Assessment(
        quality=worst(qualities, counts),
        estimate=estimate,
        sd=sd,
        qualities=qualities,
        expected=expected,
        bound=np.where(checked, bound, np.nan),
        margin=np.where(checked, bound, COVER * np.hypot(spread, model.unit)) + 0 * expected,
        sensor_qualities=sensor_qualities,
        corrected=np.where(kept, scene.readings, implied.clip(*model.limits[:, :m])),
        safe=np.where(np.isnan(scene.readings), np.nan, honest),
        kept=kept,
    )
