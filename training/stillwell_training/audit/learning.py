"""Learns to judge a recording from the recording itself, faults and all.

First the shipped localizer screens it both ways, by regressions whose spread is that of the calmest stretches. What is
left is learned from again. Then a network that sees both ways at once is taught on faults that are put into that.
Each stretch is always judged by weights that were fitted to the others.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice

import numpy as np
from scipy.linalg import block_diag
from scipy.ndimage import binary_dilation, binary_opening, median_filter, uniform_filter1d

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.learned.expectations import HORIZONS, LEVEL
from stillwell.detectors.learned.memory import Singles
from stillwell.storage.networks import as_localizer
from stillwell_training.audit.plain import marked
from stillwell_training.audit.stretches import stretches_of
from stillwell_training.audit.two_ways import SHRUNK, WAYS, WIDTH, TwoWays, both_views, seen
from stillwell_training.fit import mlp
from stillwell_training.fit.calibrating import SAMPLE_COST, shipped_localizer
from stillwell_training.fit.expectations import fit_expectations, folds_of
from stillwell_training.fit.zoning import find_zones
from stillwell_training.history.cleaning import MOST_WHOLE, Cleaned
from stillwell_training.lessons import faults
from stillwell_training.lessons.examples import Examples, chances_of, falsified, sampled, sizes_of
from stillwell_training.lessons.troubles import Lesson
from stillwell_training.workers import Spread

FAULTY = (0.5, 0.3, 0.03)  # of the time, that may still be faulty at each fit
SUSPECTED = -1.0, -3.0  # both ways' log-odds added: from which a stretch is not learned from; as far as which
PLAIN = 2.0, -1.0  # the same, for a tag of which too much is suspected
LARGE, BESIDE = 3.0, 2.0  # times its spread, and times its neighbours', from which an error is left out too
ERRATIC_FOR, OFF_FOR = 33, 129  # samples over which all of a tag's errors are averaged, and those of its level
LASTING = 0.9, 0.2  # as SUSPECTED, for the log of such a mean in spreads
COMPANY = 0.7  # of its neighbours' own, which is taken off that
MOST_LEFT_OUT = 0.45  # of a tag's readings
LESSON_READINGS, MOST_LESSONS = 7_000_000, 80  # as they are counted for tuning the localizer
PIECE_READINGS, SHORTEST_PIECE = 500_000, 1500  # that a worker takes at once; samples
TUNING, MOST_TUNING, RATE = 6, 1_500_000, 3e-3  # times that each example is shown, and the most showings
BRIEF, BRIEF_WEIGHT = 8, 5  # samples. A fault that is shorter is always an example, and counts so many times
SPARE = 32  # hidden units, besides the shipped localizer's for each way
STEPS = 2 * len(FAULTY) + 1  # that are told to `advance`


@dataclass(frozen=True)
class Learned:
    folds: list[TwoWays]  # each without its own
    ends: Floats  # the time at which each fold but the last ends
    judged: Mask  # the sensors that move
    network: bytes  # gives log-odds from what is `seen`


def pieces_of(rows: slice, tags: int) -> list[slice]:
    """Of about equal lengths, and small enough for a worker's memory."""
    count = -(-(rows.stop - rows.start) // max(PIECE_READINGS // tags, SHORTEST_PIECE))
    return [slice(rows.start + each.start, rows.start + each.stop) for each in folds_of(rows.stop - rows.start, count)]


def _fit(history: Cleaned, faulty: float, spread: Spread) -> list[TwoWays]:
    pools = find_zones(history) if len(history.tags) > MOST_WHOLE else ()
    ways = [replace(history, values=history.values[way]) for way in WAYS]
    (forwards, firsts), (backwards, lasts) = spread(partial(fit_expectations, pools=pools, faulty=faulty), ways)
    return [
        TwoWays(replace(forwards, weights=first), replace(backwards, weights=last))
        for first, last in zip(firsts, lasts[::-1], strict=True)
    ]


def _pieces(folds: Sequence[TwoWays], values: Floats) -> Iterator[tuple[TwoWays, Floats]]:
    for two, fold in zip(folds, folds_of(len(values)), strict=True):
        yield from ((two, values[rows]) for rows in pieces_of(fold, values.shape[1]))


def _beside(sizes: Singles, neighbours: Indices) -> Singles:
    """The second largest among each tag's neighbours. One of them errs with it whenever it leans on the tag."""
    return np.sort(sizes[:, neighbours], axis=1)[:, -2]


def _screened(piece: tuple[TwoWays, Floats]) -> Mask:
    """(2, samples, tags): the readings that are suspected, and the most plainly faulty of those.

    The shipped localizer suspects some. Others are far off both ways while their neighbours are not.
    """
    (two, values), localizer = piece, as_localizer(mlp.graph_of(shipped_localizer()))
    odds, sizes = np.empty((2, *values.shape)), np.empty((2, len(values), len(HORIZONS), values.shape[1]), np.float32)
    for way, rows, view in both_views(two, Lesson.of(values)):
        odds[way, WAYS[way]][rows] = localizer(view.features)[:, 0]
        sizes[way, WAYS[way]][rows] = np.abs(view.errors.errors[:, :, 0] / view.errors.spread[:, :, 0])
    steady = np.column_stack([median_filter(column, 5) for column in odds.sum(axis=0).T])
    stretches, neighbours = stretches_of(values.T, steady, *SUSPECTED), two.forwards.neighbours
    is_witnessed = two.forwards.leaning.sum(axis=1) > 0  # or its level's error is only how far it has wandered
    sizes[:, :, LEVEL] *= is_witnessed
    for size, window in ((sizes.mean(axis=(0, 2)), ERRATIC_FOR), (sizes[:, :, LEVEL].mean(axis=0), OFF_FOR)):
        lately = uniform_filter1d(np.log(size + 0.3), window, axis=0)
        stretches += stretches_of(values.T, lately - COMPANY * _beside(lately, neighbours).clip(min=0), *LASTING)
    largest = sizes.min(axis=0).max(axis=1)
    is_large = largest > np.maximum(LARGE, BESIDE * _beside(largest, neighbours))
    plainest = marked(values.shape, stretches_of(values.T, steady, *PLAIN)) | is_large
    return np.asarray(binary_dilation([marked(values.shape, stretches) | plainest, plainest], np.ones((1, 5, 1), bool)))


def _taught(judged: Mask, piece: tuple[TwoWays, Floats], seed: Sequence[int]) -> Examples:
    (two, values), rng = piece, np.random.default_rng(seed)
    more = faults.plan(two.forwards.scales, judged, len(values), rng)
    lesson = falsified(Lesson.of(values), two.forwards, judged, rng, more, faults.TROUBLES)
    features, oddness = seen(two, lesson)
    brief = lesson.lying & ~binary_opening(lesson.lying, np.ones((BRIEF, 1), bool))
    chances = np.where(brief, 1, chances_of(lesson.lying, oddness))
    examples = sampled(features, lesson.lying, sizes_of(lesson, two.forwards.scales, judged), chances, rng)
    examples.weights[brief[examples.rows, examples.tags]] *= BRIEF_WEIGHT
    return examples


def _untaught(rng: np.random.Generator) -> mlp.Layers:
    """A network that about adds the shipped localizer's log-odds each way, with room to learn more."""
    _, second, last, _, second_biases, last_bias = shipped_localizer()
    one_way = np.pad(second / SHRUNK, [(0, WIDTH - len(second)), (0, SPARE // 2)])
    out, biases = np.pad(last, [(0, SPARE // 2), (0, 0)]), np.pad(second_biases, (0, SPARE // 2))
    layers = [block_diag(one_way, one_way), 0.7 * np.vstack([out, out]), np.tile(biases, 2), 1.4 * last_bias + 1.5]
    return [np.where(each == 0, 0.02 * rng.standard_normal(each.shape), each).astype(np.float32) for each in layers]


def learn(history: Cleaned, told: Floats, judged: Mask, spread: Spread, advance: Callable[[], None]) -> Learned:
    """`told` has the history's readings, with those that are too wild to learn from."""
    rest, known, rng = history, ~np.isnan(history.values), np.random.default_rng(0)
    for faulty in FAULTY[:-1]:
        folds = _fit(rest, faulty, spread)
        advance()
        suspected = np.hstack(list(spread(_screened, _pieces(folds, told)))) & judged
        suspected &= (suspected & known).sum(axis=1, keepdims=True) < MOST_LEFT_OUT * known.sum(axis=0)
        rest = replace(history, values=np.where(suspected.any(axis=0), np.nan, history.values))
        advance()
    folds = _fit(rest, FAULTY[-1], spread)
    advance()
    pieces = list(_pieces(folds, rest.values))
    cost = len(told) / len(pieces) * (len(judged) + SAMPLE_COST)
    count = int(np.clip(LESSON_READINGS / cost, 2, MOST_LESSONS))
    drawn = list(islice(cycle(pieces[k] for k in rng.permutation(len(pieces))), count))
    examples = Examples.joined(list(spread(partial(_taught, judged), drawn, ([0, k] for k in range(count)))))
    advance()
    network = mlp.train(_untaught(rng), [(examples, 1)], min(TUNING * len(examples.lying), MOST_TUNING), RATE, rng)
    advance()
    ends: Indices = np.array([fold.stop for fold in folds_of(len(told))[:-1]])
    return Learned(folds, history.times[ends], judged, mlp.graph_of(network))
