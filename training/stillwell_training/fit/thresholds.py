"""How much evidence of each fault honest history gives, and so how much an alarm must have."""

from collections.abc import Sequence

import numpy as np

from stillwell.core.model import Floats, Model, dense
from stillwell.core.values import Sample
from stillwell.detectors.given import priors
from stillwell.detectors.given.bank import bank_evidence, spans_of
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.filter import finish, step
from stillwell.detectors.given.jumps import onsets
from stillwell.detectors.given.scenes import Context, follow, set_scene
from stillwell.units import DAY_S

GROWTH, MARGIN = 1.2, 2.0  # a factor on the history's evidence, and nats on top: later time will give a little more
OVERLAP = 1.0  # nats that come off the log of the number of tests, as neighbouring samples are not independent
SPIKE = 3.0  # times a sensor's usual step, by which a lone reading must stand out from both neighbours
MANY_DAYS = 100  # from which even a jump's worst day is taken for an accident


def _despiked(values: Floats, m: int) -> Floats:
    """A lone spike raises no alarm, so it must not raise the thresholds."""
    values = values.copy()
    y, steps = values[:, :m], np.nan_to_num(np.abs(np.diff(values[:, :m], axis=0)))
    allowance = SPIKE * np.quantile(steps, 0.8, axis=0)
    low, high = np.fmin(y[:-2], y[2:]) - allowance, np.fmax(y[:-2], y[2:]) + allowance
    y[1:-1][(y[1:-1] < low) | (y[1:-1] > high)] = np.nan
    return values


def honest_evidence(model: Model, values: Floats) -> list[Floats]:
    """For each day or so, the most that each fault of the bank had, in a filter that believes every reading."""
    m, length, peaks = len(model.sensors), model.samples(DAY_S, 96, 400), list[Floats]()
    explanation, context, none = Explanation.start(model), Context.start(model), np.zeros(m, bool)
    faults, vague = model.faults, np.full(model.faults.courses.shape[1], 1e-12)
    for t, row in enumerate(dense(_despiked(values, m))):
        scene = set_scene(model, context, Sample.of(t * model.period_s, row), none, explanation)
        update, last = step(model, scene, explanation), explanation
        explanation = finish(model, scene, update)
        follow(model, context, scene, last, explanation)
        shown = bank_evidence(explanation.bank, vague)
        if update.surprise > priors.CORE:  # the bank sees an outlier only once it has been allowed for
            jumps = onsets(faults.moves, faults.courses, update.plant, *update.raw, vague)[1]
            shown[0] = np.minimum(jumps, update.surprise)
        if t % length == 0:
            peaks.append(0 * shown)
        peaks[-1] = np.maximum(peaks[-1], shown - priors.NOVELTY * scene.novel)
    return peaks


def caution_for(model: Model, peaks: Sequence[Floats], alarms_a_month: float) -> Floats:
    """A lie must cost the log of the tests to each false alarm, and more than history gave on all days but one.

    A change of habit is expected, and raises no alarm, so history does not raise its cost. The budget moves every
    cost alike, and so favours no explanation.
    """
    faults, spans = model.faults, spans_of(model)[:, None]
    tests = 30 * DAY_S / model.period_s * len(model.sensors)
    costs = np.full((len(spans), faults.courses.shape[1]), min(np.log(tests) - OVERLAP, priors.LIE))
    if peaks:
        ranked = np.sort(peaks, axis=0)[::-1]
        top = ranked[min(1, len(peaks) - 1)]
        top[0] = ranked[int(len(peaks) > MANY_DAYS), 0]
        costs = np.maximum(costs, GROWTH * top + np.log1p(spans) + MARGIN)
    caution = costs - priors.LIE
    changes = ~faults.courses[: len(model.sensors)].any(axis=0)
    caution[:, changes] = np.maximum(caution[:, changes], caution[:, changes] / 2)
    caution[1:, faults.courses[faults.habitual].any(axis=0)] = 0
    return np.asarray(caution - np.log(alarms_a_month))
