"""Learns a large plant, with a worker for each zone."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import JsonValue
from rich.progress import Progress

from stillwell.core.model import Floats, Indices, Mask, Model
from stillwell.core.pruning import Rule
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.detectors.learned.zones import zones_of
from stillwell.errors import listing
from stillwell_training.fit.informing import informed
from stillwell_training.fit.plans import tuning_for
from stillwell_training.fit.zoning import find_zones, joined
from stillwell_training.history.cleaning import Cleaned
from stillwell_training.history.screening import learn_screened
from stillwell_training.lessons.rehearsal import rehearse
from stillwell_training.lessons.sources import split
from stillwell_training.lessons.trials import Job, alarm_rates, usual_bounds

REHEARSED, BOUND_SAMPLES, MOST_NOTES = 4, 256, 50


def _part(history: Cleaned, tags: Indices) -> Cleaned:
    return history.part(slice(None), np.isin(np.arange(len(history.tags)), tags))


def _learn(history: Cleaned, turn: Indices) -> tuple[LearnedModel, Mask, list[str]]:
    """With the rows that screening kept, and its notes."""
    screened, model, notes = learn_screened(history, turn)
    kept = np.isin(history.times, screened.times[~np.isnan(screened.values).all(axis=1)])
    where = f"Around {listing(np.array(history.tags)[turn == 0].tolist(), 3)}"
    model = replace(informed(model, screened))  # without what it has cached
    return model, kept, [f"{where}: {note}" for note in notes]


def _tune(
    model: Model, values: Floats, steps: Floats, alarms_a_month: float, seed: int
) -> tuple[Tuning, dict[str, Any]]:
    tuning, later = tuning_for(model, values, alarms_a_month), split(values, steps[: len(model.sensors)])[1]
    run = later.run(BOUND_SAMPLES, np.random.default_rng(seed))
    return tuning, usual_bounds(Job(model, tuning, {}, later, 0, seed), run)


def _for_all(trials: Sequence[Mapping[str, Any]], zones: int) -> dict[str, JsonValue]:
    """What the zones that were tried say of the whole plant."""
    alarms, lies, localizer = ([each[key] for each in trials] for key in ("false_alarms", "detection", "localizer"))
    count, seconds = sum(each["held_out_alarms"] for each in alarms), alarms[0]["held_out_seconds"]
    return {
        "false_alarms": {
            "held_out_seconds": seconds,
            "held_out_alarms": count,
            "zones": [len(trials), zones],
            "per_month": alarm_rates(count, seconds * len(trials) / zones),
            "share_in_alarm": 1 - (1 - float(np.mean([each["share_in_alarm"] for each in alarms]))) ** zones,
        },
        "detection": lies[0] | {key: sum(each[key] for each in lies) for key in ("attacks", "caught")},
        "localizer": {key: float(np.mean([each[key] for each in localizer])) for key in localizer[0]},
    }


def learn_large(
    history: Cleaned, alarms_a_month: float, seed: int, workers: Executor, progress: Progress
) -> tuple[LearnedModel, Tuning, dict[str, JsonValue], list[str]]:
    """With its figures, and notes. The zones share the budget of false alarms."""
    pools = find_zones(history)
    count = len(pools)
    learning = workers.map(_learn, (_part(history, pool.tags) for pool in pools), (pool.turn for pool in pools))
    tried = [pools[k] for k in np.random.default_rng(seed).choice(count, min(REHEARSED, count), replace=False)]
    rehearsals = [
        workers.submit(rehearse, _part(history, pool.tags[pool.turn == 0]), alarms_a_month / count, {}, seed)
        for pool in tried
    ]
    parts, kept, notes = zip(*progress.track(learning, count, description=f"Learning {count} zones"), strict=True)
    model = joined(history, pools, parts)
    zones, patience, bounds = zones_of(model), np.zeros((2, len(model.sensors))), dict[str, JsonValue]()
    tunings = [
        workers.submit(
            _tune,
            replace(part),
            np.where(rows[:, None], history.values[:, tags], np.nan),
            history.resolution[tags],
            alarms_a_month / count,
            seed,
        )
        for (part, tags, _), rows in zip(zones, kept, strict=True)
    ]
    cautions = []
    for zone, future in zip(zones, progress.track(tunings, description="Setting their thresholds"), strict=True):
        (its, its_bounds), own = future.result(), zone.own[: len(zone.model.sensors)]
        sensors = zone.tags[: len(own)][own]
        cautions.append(its.caution)
        patience[:, sensors] = its.patience[:, own]
        bounds |= {model.sensors[k]: its_bounds[model.sensors[k]] for k in sensors}
    confidences, trials = zip(*(each.result() for each in rehearsals), strict=True)
    confidence = np.full(len(model.sensors), np.concatenate(confidences).mean())
    tuning = Tuning(Rule.RISK, confidence, np.hstack(cautions), patience)
    said = [note for its in notes for note in its]
    more = [f"There are {len(said) - MOST_NOTES} more such notes."] * (len(said) > MOST_NOTES)
    measured = _for_all(trials, count) | {"protection": {tag: bounds[tag] for tag in model.sensors}}
    return model, tuning, measured, [f"It is judged in {count} zones.", *said[:MOST_NOTES], *more]
