"""Tries a plan on data that it has not seen, for the report."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic import JsonValue

from stillwell.core.model import Floats
from stillwell.files.tables import columns
from stillwell_training.fit.plans import Plan, learned_plan
from stillwell_training.history.cleaning import FEWEST_SAMPLES, Cleaned
from stillwell_training.lessons.sources import HELD_OUT, split
from stillwell_training.lessons.trials import Job, affordable, try_out

QUIET_SAMPLES, ATTACKED_SAMPLES = 6000, 1200
Trial = tuple[Floats, dict[str, JsonValue]]


def try_plan(plan: Plan, networks: Mapping[str, bytes], effort: float, attacks: int = 1) -> Trial:
    counts = QUIET_SAMPLES, ATTACKED_SAMPLES * attacks
    quiet, attacked = (affordable(plan.model, max(count * effort, 240)) for count in counts)
    job = Job(plan.model, plan.tuning, networks, plan.held_out, attacked, plan.seed)
    return try_out(job, plan.held_out.quiet(quiet, np.random.default_rng(plan.seed)))


def rehearse(history: Cleaned, alarms_a_month: float, networks: Mapping[str, bytes], seed: int) -> Trial:
    """Learn from the earlier part alone and try the result on the rest, as the bundle will be tried on the future.

    It ends where the plant changed, if that was late: the alarm for that would be no false one.
    """
    ends = np.flatnonzero(np.diff(history.eras)).tolist()
    end = min((row for row in ends if row > (1 - HELD_OUT) * len(history.values) > FEWEST_SAMPLES), default=None)
    history = history.part(slice(end), np.ones(len(history.tags), bool))
    cut = len(split(history.values, history.resolution)[0].values)
    known = np.count_nonzero(~np.isnan(history.values[:cut]), axis=0) >= FEWEST_SAMPLES / 2  # the rest are new tags
    earlier, whole = history.part(slice(cut), known), history.part(slice(None), known)
    later = split(whole.values, whole.resolution[: len(whole.sensors)])[1]
    confidence, figures = try_plan(
        replace(learned_plan(earlier, alarms_a_month), held_out=later, seed=seed), networks, 1
    )
    return columns(confidence, earlier.sensors, history.sensors, confidence.min()), figures
