"""Finds the stretches of a history that contradict the rest. Each is left out, unless it is a lasting change."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from stillwell.core.model import Floats, Indices
from stillwell.detectors.learned.drift import relation_errors
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import listing
from stillwell.units import DAY_S
from stillwell.wire.messages import minute
from stillwell_training.fit.relations import learn_model
from stillwell_training.history.cleaning import Cleaned, usable, within

BLOCKS = 12  # of the history, of which most are taken to be honest
FAR = 3.0  # times the worst of a usual block, beyond which a relation is contradicted
LOOSE = 0.15  # share of its sensor's span; a relation that errs by more in a usual block proves nothing
FEWEST, SHORTEST_S = 5, 6 * 3600  # samples in a contradiction, and its time. Honest plants have shorter upsets
REPEATED = (12, 24, 48)  # changes in a row that may make a replay; the least that honest blocks do not reach counts
PAUSE_S, RECURS_S = 12 * 3600, 4 * DAY_S  # the longest pause within a stretch, and within a lasting change
LASTING_S = 2 * DAY_S, 10 * DAY_S  # a change lasts so long if it goes on to the history's end, and if it does not
MOST_LEFT_OUT = 0.25  # share of the history


class Contradiction(NamedTuple):
    rows: Indices
    tags: list[int]
    may_last: bool = True


class Stretch(NamedTuple):
    first: int
    last: int
    tags: list[int]

    def words(self, history: Cleaned) -> str:
        first, last = (minute(history.times[row]) for row in (self.first, self.last))
        return f"{first}..{last} ({listing([history.tags[k] for k in self.tags], 6)})"


def _misfits(model: LearnedModel, history: Cleaned) -> Iterator[Contradiction]:
    for relation, errors in zip(model.relations, relation_errors(model, history.values).T, strict=True):
        (rows,) = (~np.isnan(errors)).nonzero()
        if len(rows) < 20 * BLOCKS:
            continue
        errors, eras = errors[rows], history.eras[rows]
        for era in np.unique(eras):
            errors[eras == era] -= np.median(errors[eras == era])
        lasting = np.abs(median_filter(errors, 2 * FEWEST - 1, mode="mirror"))
        usual = np.median([block.max() for block in np.array_split(lasting, BLOCKS)])
        if usual < LOOSE * model.spans[relation.target.tag]:
            yield Contradiction(rows[lasting > max(FAR * usual, relation.floor)], [relation.target.tag])


def _broken_rules(model: LearnedModel, values: Floats) -> Iterator[Contradiction]:
    for each in model.switches:
        broken = each.broken(values[:, each.status], values[:, each.sensor])
        yield Contradiction(np.flatnonzero(broken), [each.status, each.sensor])


def _replays(readings: Floats) -> Iterator[Contradiction]:
    for k, column in enumerate(readings.T):
        (rows,) = (~np.isnan(column)).nonzero()
        rows = rows[np.diff(column[rows], prepend=np.nan) != 0]
        symbols = np.unique(column[rows], return_inverse=True)[1].astype(np.uint64)
        for length in (length for length in REPEATED if len(rows) > BLOCKS * length):
            hashes = sliding_window_view(symbols, length) @ np.random.default_rng(0).integers(
                2**63, size=length, dtype=np.uint64
            )
            again = np.ones(len(hashes), bool)
            again[np.unique(hashes, return_index=True)[1]] = False
            if sum(block.any() for block in np.array_split(again, BLOCKS)) <= BLOCKS // 4:
                yield Contradiction(rows[np.convolve(again, np.ones(length)) > 0], [k], may_last=False)
                break


def _runs(rows: Indices, pause: int, fewest: int) -> list[Indices]:
    return [run for run in np.split(rows, np.flatnonzero(np.diff(rows) > pause) + 1) if len(run) >= fewest]


def _merged(stretches: list[Stretch], pause: int) -> list[Stretch]:
    merged: list[Stretch] = []
    for each in sorted(stretches):
        if merged and each.first <= merged[-1].last + pause:
            first, last, tags = merged.pop()
            each = Stretch(first, max(last, each.last), list(dict.fromkeys(tags + each.tags)))
        merged.append(each)
    return merged


def _sort_out(model: LearnedModel, history: Cleaned) -> tuple[list[Stretch], list[Stretch]]:
    """The passing stretches, and the lasting ones. Nothing that an engineer has called normal is either."""
    values, end = history.values, len(history.values) - 1
    pause, recurs, *lasts = (model.samples(seconds, 12, end // 4) for seconds in (PAUSE_S, RECURS_S, *LASTING_S))
    fewest = model.samples(SHORTEST_S, FEWEST, max(end // 100, FEWEST))
    normal = within(history.times, history.normal)
    passing, lasting = list[Stretch](), list[Stretch]()
    for rows, tags, may_last in (
        *_replays(values[:, : len(model.sensors)]),
        *_misfits(model, history),
        *_broken_rules(model, values),
    ):
        for run in _runs(rows[~normal[rows]] if may_last else rows, recurs, fewest):
            first, last = int(run[0]), int(run[-1])
            if may_last and (
                last - first > lasts[1] or (end - first > lasts[0] and end - last < max(np.diff(run).max(), pause))
            ):
                lasting.append(Stretch(first, last, tags))
            else:
                passing += [Stretch(int(part[0]), int(part[-1]), tags) for part in _runs(run, pause, fewest)]
    lasting = _merged(lasting, 0)
    during = [
        each
        for each in passing
        if any(set(each.tags) & set(x.tags) and x.first <= each.first <= x.last for x in lasting)
    ]
    return _merged([each for each in passing if each not in during], pause), lasting


def screen(model: LearnedModel, history: Cleaned) -> tuple[Cleaned, list[str]]:
    """With a note for each finding. If there is none, the history comes back as it was."""
    passing, lasting = _sort_out(model, history)
    margin, values = model.samples(PAUSE_S / 2, 3, len(history.values) // 200), history.values.copy()
    for first, last, _ in passing:  # it may have begun before it showed
        values[max(first - margin, 0) : last + margin + 1] = np.nan
    notes = [f"Left out, as it contradicts the rest: {each.words(history)}." for each in passing]
    if sum(last - first + 2 * margin for first, last, _ in passing) > MOST_LEFT_OUT * len(values):
        values, notes = (
            history.values,
            [f"{len(passing)} stretches contradict the rest, which is too much to leave out."],
        )
    elif passing:
        notes.append("If one of those was normal, give it to --normal.")
    notes += [
        f"Learned as a lasting change of the plant: {each.words(history)}. If it was none, give it to --exclude."
        for each in lasting
    ]
    if not notes:
        return history, []
    values, times = usable(values, history.times)
    changes = [*history.changes, *(history.times[each.first] for each in lasting)]
    return replace(history, values=values, times=times, changes=tuple(sorted(changes))), notes


def learn_screened(history: Cleaned, turn: Indices | None = None) -> tuple[Cleaned, LearnedModel, list[str]]:
    """The history as screened, the model of that, and the notes. `turn` is as for `learn_model`."""
    model = learn_model(history, turn)
    screened, notes = screen(model, history)
    return screened, learn_model(screened, turn) if notes else model, notes
