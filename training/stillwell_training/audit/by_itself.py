"""The evidence of a recording that is judged by what is learned from the recording itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stillwell.config.tag_list import Meaning
from stillwell.core.model import Floats, Mask
from stillwell.detectors.learned.expectations import LEVEL
from stillwell.detectors.learned.features import BLOCK_READINGS
from stillwell.detectors.learned.memory import Singles
from stillwell.exports.grid import History
from stillwell.storage.networks import as_localizer
from stillwell_training.audit import learning
from stillwell_training.audit.learning import Learned, pieces_of
from stillwell_training.audit.plain import is_code, marked, plain_faults
from stillwell_training.audit.stretches import stretches_of
from stillwell_training.audit.two_ways import TwoWays, estimated, seen
from stillwell_training.audit.values import Estimates, Evidence, Fault, Task
from stillwell_training.history.cleaning import MOST_WHOLE, Cleaned, clean, respelt, usable
from stillwell_training.lessons.examples import GRAIN
from stillwell_training.lessons.troubles import Lesson
from stillwell_training.workers import Spread

MOST_TAGS = 1000
LEARNED_READINGS = 2_000_000  # it is fitted six times, so it takes fewer than `learn` does
SURE, LIKELY, DOUBTFUL = 0.3, -1.5, -1.0  # log-odds: that a fault reaches; as far as which it lasts; of a doubt
WILD, WILD_ODDS = 3.0, 1.0  # ranges from the middle of its range, where few lessons go; the least log-odds there
RUN_UP = 400  # samples either side of a piece, in which the detector settles
UNCHECKED = 0.35  # spans: the error that 1% of its witnesses' verdicts pass, from which they say too little


class _Piece(NamedTuple):
    two: TwoWays
    rows: slice
    around: slice  # with the run-ups

    @property
    def inner(self) -> slice:
        return slice(self.rows.start - self.around.start, self.rows.stop - self.around.start)


def _pieces(learned: Learned, times: Floats) -> Iterator[_Piece]:
    edges = [0, *np.searchsorted(times, learned.ends).tolist(), len(times)]
    for two, (start, end) in zip(learned.folds, pairwise(edges), strict=True):
        for rows in pieces_of(slice(start, end), two.forwards.count):
            yield _Piece(two, rows, slice(max(rows.start - RUN_UP, 0), rows.stop + RUN_UP))


def _odds(network: bytes, piece: _Piece, values: Floats, unusable: Mask) -> Singles:
    values = np.where(unusable, np.nan, values)
    features, localizer = seen(piece.two, Lesson.of(values))[0][piece.inner], as_localizer(network)
    blocks = np.array_split(features, len(features) * values.shape[1] // (BLOCK_READINGS + values.shape[1]) + 1)
    odds, scales = np.concatenate([localizer(block * GRAIN)[:, 0] for block in blocks]), piece.two.forwards.scales
    low, high = scales.extremes
    is_wild = np.abs(scales.scaled(values[piece.inner]) - (low + high) / 2) > WILD * np.maximum(high - low, 1)
    return np.where(is_wild, np.maximum(odds, WILD_ODDS), odds).astype(np.float16)


def _estimates(pieces: list[_Piece], values: Floats, unusable: Mask, spread: Spread, wanted: Mask) -> Estimates:
    """`wanted` also has a column for each tag that is not learned."""
    found, learned = Estimates.none(wanted.shape), slice(values.shape[1])
    pieces, unknown = [each for each in pieces if wanted[each.rows].any()], wanted[:, learned] | unusable
    given = ([table[each.around] for each in pieces] for table in (values, unknown))
    for piece, part in zip(pieces, spread(estimated, [each.two for each in pieces], *given), strict=True):
        found.value[piece.rows, learned], found.sd[piece.rows, learned] = part.value[piece.inner], part.sd[piece.inner]
    return found


def _cleaned(history: History, meanings: Mapping[str, Meaning]) -> tuple[Cleaned, tuple[str, ...], Floats, list[str]]:
    """What is learned from; its tags and then the others that are not ignored; all their readings; and notes."""
    learnable = history.values.copy(order="F")
    for column in learnable.T:
        column[is_code(column)] = np.nan
    cleaned, notes = clean(replace(history, values=learnable), meanings, ())
    if len(cleaned.tags) > MOST_TAGS:
        raise ValueError(f"has {len(cleaned.tags):,} tags, and audit takes {MOST_TAGS:,}; split it, or give --bundle")
    kept, times = usable(cleaned.values, cleaned.times, LEARNED_READINGS // min(len(cleaned.tags), MOST_WHOLE))
    ignored = {tag for tag, meaning in meanings.items() if meaning.role == "ignore"}
    tags = tuple(tag for tag in dict.fromkeys(cleaned.tags + history.tags) if tag not in ignored)
    values = np.empty((len(learnable), len(tags)), order="F")
    for k, tag in enumerate(tags):
        given, rates = (table[:, history.tags.index(tag)] for table in (history.values, learnable))
        is_total = tag in cleaned.totalizers and tag not in history.totalizers
        values[:, k] = np.where(is_code(given), given, rates) if is_total else given
    return replace(cleaned, values=kept, times=times), tags, values, notes


def _limits(meaning: Meaning) -> Floats:
    return np.array([-np.inf if meaning.min is None else meaning.min, np.inf if meaning.max is None else meaning.max])


def _unusable(cleaned: Cleaned, values: Floats, plain: list[Fault]) -> Mask:
    """Of the learned tags."""
    found = (marked(values.shape, (each.stretch for each in plain)) | np.isnan(values))[:, : len(cleaned.tags)]
    for k, tag in enumerate(cleaned.tags):
        if tag in cleaned.statuses:
            found[:, k] |= ~np.isin(values[:, k], cleaned.statuses[tag])
    return found


def _learned(cleaned: Cleaned, times: Floats, values: Floats, unusable: Mask, spread: Spread, task: Task) -> Learned:
    rows = np.searchsorted(times, cleaned.times - cleaned.period_s / 2)
    is_gap = np.isnan(cleaned.values).all(axis=1, keepdims=True)
    told = np.where(is_gap | unusable[rows], np.nan, values[rows])
    judged = cleaned.judged & np.isin(cleaned.tags, cleaned.sensors)
    if not judged.any():
        raise ValueError("no sensor's reading varies, so there is nothing to learn")
    cleaned = replace(cleaned, values=np.where(np.isnan(told), np.nan, cleaned.values))
    return learning.learn(cleaned, told, judged, spread, task("Learning the plant", learning.STEPS))


def evidence_of(
    history: History, meanings: Mapping[str, Meaning], spread: Spread, task: Task
) -> tuple[Evidence, tuple[str, ...], list[str]]:
    """With the tags that were given as running totals, and notes. Raises ValueError if it cannot be learned from."""
    meanings = respelt(meanings, history.tags)
    cleaned, tags, every, notes = _cleaned(history, meanings)
    plain, lively = [], set(cleaned.sensors) - set(history.held)
    for k, tag in enumerate(tags):
        plain += plain_faults(k, every[:, k], _limits(meanings.get(tag, Meaning())), tag in lively)
    values, unusable = every[:, : len(cleaned.tags)], _unusable(cleaned, every, plain)
    learned = _learned(cleaned, history.times, values, unusable, spread, task)

    pieces = [each for each in _pieces(learned, history.times) if not unusable[each.rows].all()]
    odds, advance = np.full(every.shape, -np.inf, np.float16), task("Judging every reading", len(pieces))
    given = ([table[each.around] for each in pieces] for table in (values, unusable))
    for piece, part in zip(pieces, spread(partial(_odds, learned.network), pieces, *given), strict=True):
        odds[piece.rows, : len(cleaned.tags)] = np.where(learned.judged, part, -np.inf)
        advance()

    expectations, others = learned.folds[0].forwards, len(tags) - len(cleaned.tags)
    scales, error, leaning = expectations.scales, expectations.usual[LEVEL, 0], expectations.leaning
    noise = np.where(np.isin(cleaned.tags, cleaned.sensors), scales.noise, np.nan)
    bounds = np.where(learned.judged & (error < UNCHECKED), error, np.nan)
    spans, noise, bounds = (np.append(each * scales.span, [np.nan] * others) for each in (1, noise, bounds))
    columns = (np.where(its, np.nan, column) for its, column in zip(unusable.T, values.T, strict=True))
    evidence = Evidence(
        tags,
        {**history.units, **cleaned.units},
        cleaned.period_s,
        every,
        plain=plain,
        crept=[],
        stretches=[each for each in stretches_of(columns, odds, SURE, LIKELY) if each.chance > 0.5],
        doubtful=odds > DOUBTFUL,
        estimate=partial(_estimates, pieces, values, unusable, spread),
        witnesses=[each.tolist() for each in np.split(leaning.indices, leaning.indptr[1:-1])] + [[]] * others,
        neighbours=expectations.neighbours.T.tolist(),
        spans=spans,
        noise=noise,
        bounds=bounds,
    )
    return evidence, tuple(set(cleaned.totalizers) - set(history.totalizers)), notes
