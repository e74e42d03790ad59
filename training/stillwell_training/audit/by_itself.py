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
from stillwell_training.fit.calibrating import shipped
from stillwell_training.history.cleaning import MOST_WHOLE, Cleaned, clean, usable
from stillwell_training.lessons.examples import GRAIN
from stillwell_training.lessons.troubles import Lesson
from stillwell_training.workers import Spread

MOST_TAGS = 1000
LEARNED_READINGS = 2_000_000  # it is fitted six times, so it takes fewer than `learn` does
SURE, LIKELY, DOUBTFUL = 0.7, -1.5, -1.0  # log-odds: that a fault reaches; as far as which it lasts; of a doubt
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
    features, localizer = seen(piece.two, Lesson.of(values), shipped()[0])[0][piece.inner], as_localizer(network)
    blocks = np.array_split(features, len(features) * values.shape[1] // (BLOCK_READINGS + values.shape[1]) + 1)
    return np.concatenate([localizer(block * GRAIN)[:, 0] for block in blocks]).astype(np.float16)


def _estimates(pieces: list[_Piece], values: Floats, unusable: Mask, spread: Spread, wanted: Mask) -> Estimates:
    found, pieces = Estimates.none(values.shape), [each for each in pieces if wanted[each.rows].any()]
    unknown = wanted | unusable
    given = ((each.two, values[each.around], unknown[each.around]) for each in pieces)
    for piece, part in zip(pieces, spread(estimated, *zip(*given, strict=True)) if pieces else (), strict=True):
        found.value[piece.rows], found.sd[piece.rows] = part.value[piece.inner], part.sd[piece.inner]
    return found


def _cleaned(history: History, meanings: Mapping[str, Meaning]) -> tuple[Cleaned, Floats, list[str]]:
    """What is learned from, all the readings of its tags, and notes."""
    learnable = history.values.copy(order="F")
    for column in learnable.T:
        column[is_code(column)] = np.nan
    cleaned, notes = clean(replace(history, values=learnable), meanings, ())
    if len(cleaned.tags) > MOST_TAGS:
        raise ValueError(f"has {len(cleaned.tags):,} tags, and audit takes {MOST_TAGS:,}; split it, or give --bundle")
    kept, times = usable(cleaned.values, cleaned.times, LEARNED_READINGS // min(len(cleaned.tags), MOST_WHOLE))
    values = np.empty((len(learnable), len(cleaned.tags)), order="F")
    for k, tag in enumerate(cleaned.tags):
        is_rate = tag in cleaned.totalizers and tag not in history.totalizers
        values[:, k] = (learnable if is_rate else history.values)[:, history.tags.index(tag)]
    return replace(cleaned, values=kept, times=times), values, notes


def _plain(cleaned: Cleaned, values: Floats, held: tuple[str, ...]) -> list[Fault]:
    found = []
    for k, tag in enumerate(cleaned.tags):
        low, high = cleaned.ranges.get(tag, (None, None))
        limits = np.array([-np.inf if low is None else low, np.inf if high is None else high])
        found += plain_faults(k, values[:, k], limits, tag in cleaned.sensors and tag not in held)
    return found


def evidence_of(
    history: History, meanings: Mapping[str, Meaning], spread: Spread, task: Task
) -> tuple[Evidence, tuple[str, ...], list[str]]:
    """With the tags that were given as running totals, and notes. Raises ValueError if it cannot be learned from."""
    cleaned, values, notes = _cleaned(history, meanings)
    plain, is_sensor = _plain(cleaned, values, history.held), np.isin(cleaned.tags, cleaned.sensors)
    unusable = marked(values.shape, (each.stretch for each in plain)) | np.isnan(values)
    for k, tag in enumerate(cleaned.tags):
        if tag in cleaned.statuses:
            unusable[:, k] |= ~np.isin(values[:, k], cleaned.statuses[tag])
    rows = np.searchsorted(history.times, cleaned.times - cleaned.period_s / 2)
    sample = np.where(np.isnan(cleaned.values).all(axis=1, keepdims=True) | unusable[rows], np.nan, values[rows])
    judged = cleaned.judged & is_sensor
    cleaned = replace(cleaned, values=np.where(np.isnan(sample), np.nan, cleaned.values))
    learned = learning.learn(cleaned, sample, judged, spread, task("Learning the plant", learning.STEPS))

    pieces = [each for each in _pieces(learned, history.times) if not unusable[each.rows].all()]
    odds, advance = np.full(values.shape, -np.inf, np.float16), task("Judging every reading", len(pieces))
    given = ([table[each.around] for each in pieces] for table in (values, unusable))
    parts = spread(partial(_odds, learned.network), pieces, *given)
    for piece, part in zip(pieces, parts, strict=True):
        odds[piece.rows] = np.where(judged, part, -np.inf)
        advance()

    expectations = learned.folds[0].forwards
    scales, error, leaning = expectations.scales, expectations.usual[LEVEL, 0], expectations.leaning
    columns = (np.where(its, np.nan, column) for its, column in zip(unusable.T, values.T, strict=True))
    evidence = Evidence(
        cleaned.tags,
        cleaned.units,
        cleaned.period_s,
        values,
        plain=plain,
        crept=[],
        stretches=stretches_of(columns, odds, SURE, LIKELY),
        doubtful=odds > DOUBTFUL,
        estimate=partial(_estimates, pieces, values, unusable, spread),
        witnesses=[each.tolist() for each in np.split(leaning.indices, leaning.indptr[1:-1])],
        neighbours=expectations.neighbours.T.tolist(),
        spans=scales.span,
        noise=np.where(is_sensor, scales.noise * scales.span, np.nan),
        bounds=np.where(judged & (error < UNCHECKED), error * scales.span, np.nan),
    )
    return evidence, tuple(set(cleaned.totalizers) - set(history.totalizers)), notes
