"""What is published of the truth: the states, how large a lie could be unseen, and the quality of each."""

from math import exp, hypot, inf, isnan, nan, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Floats, Indices, Mask, dense
from stillwell.core.values import Codes, Quality
from stillwell.detectors.given.bank import SMOOTH, SPANS, Bank
from stillwell.detectors.given.costs import Costs
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.posterior import CREDIBLE, Posterior
from stillwell.detectors.given.slots import floor_of
from stillwell.detectors.given.terms import Faults, Scene

CREEPS = int(np.searchsorted(SPANS, 64)) + 1  # a bound covers so many of the SPANS, but for the first
COVER = 3.3  # standard deviations, which an error passes once in a thousand samples
HINT = 3.5  # standard deviations, from which a lie that nothing else could show lowers the quality
WIDE = 4.0  # times a state's usual sd, or twice the best explanation's, above which it is degraded

CHECK = np.dtype(  # of one sensor
    [
        ("implied", float),  # by the estimate
        ("spread", float),  # the sd of that
        ("size", float),  # of a lie that has just begun on it, as the others have it
        ("information", float),  # about that
        ("expected", float),
        ("bound", float),  # NaN if nothing checks it
        ("honest", float),
        ("doubted", bool),
    ]
)
Checks = NDArray[Any]


class Gauges(NamedTuple):
    """What the model says of the same name."""

    sight: Floats
    limits: Floats
    reading_noise: Floats
    unit: Floats
    least_variance: Floats
    unknown_variance: Floats
    critical_states: Mask
    courses: Indices  # the course of each sensor's lie, or -1

    @classmethod
    def of(cls, costs: Costs) -> "Gauges":
        model, courses = costs.model, np.full(len(costs.model.sensors), -1)
        courses[costs.sensors] = np.arange(len(costs.sensors))
        return cls._make(
            [*(dense(getattr(model, name)) for name in cls._fields[:-2]), model.critical_states.copy(), courses]
        )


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


Fields = tuple[int, Floats, Floats, Codes, Floats, Floats, Floats, Codes, Floats, Floats, Mask]


@inner
def _clip(value: float, ranges: Floats, i: int) -> float:
    return float(ranges[0, i] if value < ranges[0, i] else ranges[1, i] if value > ranges[1, i] else value)


@inner
def _mixed(posterior: Posterior, i: int, estimate: float, factor: float) -> float:
    """A state's variance about the estimate, with a factor on that of each explanation."""
    variance = 0.0
    for k, chance in enumerate(posterior.chances):
        variance += chance * (factor * posterior.variances[k, i] + (posterior.means[k, i] - estimate) ** 2)
    return variance


@inner
def _check(
    gauges: Gauges, faults: Faults, scene: Scene, bank: Bank, gains: Floats, posterior: Posterior, kept: Mask,
    estimate: Floats, variance: Floats,
) -> Checks:  # fmt: skip
    """What the readings leave open of a further lie on each sensor, for each way in which it may have grown."""
    checks = np.zeros(len(kept), CHECK)
    for i, check in enumerate(checks):
        for state, share in enumerate(gauges.sight[i]):
            if share:
                check["implied"] += share * estimate[state]
                check["spread"] += share**2 * min(variance[state], 1e200)
        check["spread"] = sqrt(check["spread"])
        course, tag, claim, unseen, odds = gauges.courses[i], posterior.tags[i], posterior.claims[0, i], inf, 0.0
        for span in range(len(gains) if course >= 0 else 0):
            information = bank.information[span, course] + 1e-200
            size, odds = bank.score[span, course] / information, odds + exp(min(gains[span, course], 0.0))
            if not span:
                check["size"], check["information"], unseen = size, information, 0.0
            elif span < CREEPS:
                unseen = max(unseen, abs(size) + COVER / sqrt(information))
        bound = (unseen if kept[i] and not claim["accused"] else 0) + COVER * check["spread"]
        bound = max(bound, COVER * hypot(check["spread"], gauges.reading_noise[i]))
        check["bound"] = bound if bound < faults.span[i] else nan
        told = check["information"] * faults.span[i] ** 2 > 1
        check["expected"] = check["implied"] if not kept[i] else scene.values[i] - check["size"] if told else nan
        check["honest"] = 0 if scene.copied[i] else max(1 - tag["accused"], 0.0) / (1 + odds)
        # A change of the plant leaves the readings near it unconfirmed, and a rival may accuse what the best trusts.
        check["doubted"] = claim["changed"] or (tag["disputed"] and tag["lying"] < 1 - 2 * CREDIBLE)
    return checks


@kernel
def worst(qualities: Codes, counts: Mask) -> int:
    found = -1
    for i in range(len(counts)):
        found = max(found, qualities[i]) if counts[i] else found
    return found if found >= 0 else Quality.DEGRADED.value


@inner
def _publish(
    gauges: Gauges, scene: Scene, checks: Checks, kept: Mask, estimate: Floats, variance: Floats,
    qualities: Codes,
) -> Fields:  # fmt: skip
    m, sd = len(kept), np.empty(len(estimate))
    for state, quality in enumerate(qualities):
        known = quality != Quality.UNAVAILABLE.value
        estimate[state], sd[state] = (estimate[state], sqrt(variance[state])) if known else (nan, nan)
    expected, bound, margin, corrected, safe = np.empty(m), np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    grades = np.zeros(m, np.int8)
    for i, check in enumerate(checks):
        grades[i] = check["doubted"] or isnan(check["bound"])
        for state, share in enumerate(gauges.sight[i]):
            if share:
                grades[i] = max(
                    grades[i], min(qualities[state], Quality.DEGRADED.value) if kept[i] else qualities[state]
                )
        known, bound[i] = grades[i] != Quality.UNAVAILABLE.value, check["bound"]
        expected[i] = check["expected"] if known else nan
        margin[i] = (COVER * hypot(check["spread"], gauges.unit[i]) if isnan(bound[i]) else bound[i]) + 0 * expected[i]
        corrected[i] = scene.values[i] if kept[i] else _clip(check["implied"], gauges.limits, i) if known else nan
        safe[i] = nan if isnan(scene.values[i]) else check["honest"]
    quality = worst(qualities, gauges.critical_states)
    return quality, estimate, sd, qualities, expected, bound, margin, grades, corrected, safe, kept


@inner
def _unconfirmed(fakes: Indices, bank: Bank, state: int, variance: float) -> bool:
    """The dynamics do not bear it out. All of its sensors may be creeping together, unnamed as yet."""
    for span in range(SMOOTH, len(bank.score)):
        for course in fakes:
            score, information = bank.score[span, course], bank.information[span, course] + 1e-200
            off = (bank.shift[state, span, course] * score / information) ** 2 > WIDE**2 * variance
            if off and score**2 > HINT**2 * information:
                return True
    return False


@kernel
def _assess_states(
    gauges: Gauges, faults: Faults, scene: Scene, best: Explanation, gains: Floats, posterior: Posterior
) -> Fields:
    m, n = gauges.sight.shape
    kept, changed = scene.used.copy(), np.empty(m, np.bool_)
    for i, claim in enumerate(posterior.claims[0, :m]):
        kept[i], changed[i] = kept[i] and not claim["accused"], claim["changed"]
    for slot in best.slots:
        if slot["fault"] >= m and slot["swing"] > floor_of(faults, scene, slot) ** 2 / 4:
            for i in range(m):
                changed[i] |= faults.near[slot["fault"], i]
    estimate, variance, qualities = np.dot(posterior.chances, posterior.means), np.empty(n), np.zeros(n, np.int8)
    for state in range(n):
        variance[state], own = _mixed(posterior, state, estimate[state], 1.0), posterior.variances[0, state]
        degraded = variance[state] > min(WIDE**2 * gauges.least_variance[state], WIDE * own)
        measured = read = False
        for i in range(m):
            if gauges.sight[i, state]:
                measured, read, degraded = True, read or kept[i], degraded or changed[i]
        degraded = degraded or measured != read or _unconfirmed(faults.fakes, best.bank, state, variance[state])
        qualities[state] = Quality.UNAVAILABLE.value if own > gauges.unknown_variance[state] else degraded
    checks = _check(gauges, faults, scene, best.bank, gains, posterior, kept, estimate, variance)
    return _publish(gauges, scene, checks, kept, estimate, variance, qualities)


def assess(costs: Costs, gauges: Gauges, scene: Scene, best: Explanation, posterior: Posterior) -> Assessment:
    found = _assess_states(gauges, costs.model.faults, scene, best, costs.gains(scene, best)[0], posterior)
    return Assessment(Quality(found[0]), *found[1:])
