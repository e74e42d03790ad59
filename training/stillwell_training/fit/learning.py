"""Learns all of a plant's detector from its history. A large plant has a worker's job for each zone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import listing
from stillwell_training.fit.calibrating import Fitted
from stillwell_training.fit.expectations import fit_expectations
from stillwell_training.fit.informing import informed
from stillwell_training.fit.relations import as_today, learn_model
from stillwell_training.fit.zoning import Pool, joined
from stillwell_training.history.cleaning import Cleaned
from stillwell_training.history.screening import learn_screened
from stillwell_training.workers import Spread

MOST_NOTES = 50


class _Zone(NamedTuple):
    model: LearnedModel
    values: Floats  # of its own tags, as they would be today, and NaN where screening left them out
    notes: list[str]


def part_of(history: Cleaned, tags: Indices) -> Cleaned:
    return history.part(slice(None), np.isin(np.arange(len(history.tags)), tags))


def fit_whole(history: Cleaned, model: LearnedModel | None = None) -> Fitted:
    """`model` has the history's relations, if they have been learned."""
    model = informed(model or learn_model(history), history)
    history = replace(history, values=as_today(model, history))
    return Fitted(history, model, *fit_expectations(history))


def _learn_zone(history: Cleaned, turn: Indices) -> _Zone:
    screened, model, notes = learn_screened(history, turn)
    kept: Mask = np.isin(history.times, screened.times[~np.isnan(screened.values).all(axis=1)])
    where, model = f"Around {listing(np.array(history.tags)[turn == 0].tolist(), 3)}", informed(model, screened)
    values = as_today(model, replace(history, changes=screened.changes))
    values[~kept] = np.nan
    return _Zone(replace(model), values[:, turn == 0], [f"{where}: {note}" for note in notes])  # less what it cached


def learn_zones(
    history: Cleaned, pools: Sequence[Pool], spread: Spread, advance: Callable[[], None]
) -> tuple[Fitted, list[str]]:
    """With notes."""
    values, models, notes = history.values.copy(), [], []
    zones = spread(_learn_zone, (part_of(history, pool.tags) for pool in pools), (pool.turn for pool in pools))
    for pool, zone in zip(pools, zones, strict=True):
        values[:, pool.tags[pool.turn == 0]] = zone.values
        models.append(zone.model)
        notes += zone.notes
        advance()
    more = [f"There are {len(notes) - MOST_NOTES} more such notes."] * (len(notes) > MOST_NOTES)
    model, history = joined(history, pools, models), replace(history, values=values)
    fitted = Fitted(history, model, *fit_expectations(history, pools, spread))
    return fitted, [f"It is learned in {len(pools)} zones.", *notes[:MOST_NOTES], *more]
