"""Fits each tag's regressions: a few terms that predict it in every block of time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.signal import lfilter

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.learned import stillness
from stillwell.detectors.learned.expectations import (
    BY_TAG,
    HORIZONS,
    KEEP,
    LEANS,
    LEVEL,
    LONG,
    MODELS,
    RIVALS,
    STEP,
    Columns,
    Expectations,
    Scales,
    activity_of,
)
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.plausibility import flat_runs
from stillwell.exports.compression import tolerance_of
from stillwell_training.fit.terms import find_gate
from stillwell_training.fit.zoning import Pool
from stillwell_training.history.cleaning import Cleaned
from stillwell_training.workers import Spread

FOLDS = 5  # blocks of time; each is predicted from the others
MOST_TERMS, PATIENCE = 12, 2  # and those that are tried in vain, as some help only in pairs
QUICK, SLOW = 0.3, 8  # the weight of what varies within so many samples, where a lie would last
WORTH = (0.02, 0.05, 0.08, 0.08)  # at each horizon: the fall in the log of the held-out error for which a term is kept
FINEST = 1e-3  # of a tag's span: no error is expected to be smaller
NEIGHBOURS = 8
BRIEF, STRETCHES = 0.6, 100  # a tag that is in less than that share of so many stretches is fitted on those alone
SCREENED = 0.97  # the same, where its faults have been left out and long gaps are the rule
VALUE, SQUARE, ONE, PRODUCT = map(Columns._fields.index, ("value", "square", "one", "products"))


def folds_of(count: int, folds: int = FOLDS) -> list[slice]:
    edges = np.linspace(0, count, folds + 1).astype(int).tolist()
    return [slice(start, end) for start, end in pairwise(edges)]


def filled(values: Floats) -> Floats:
    """With a straight line across each gap."""
    steps = np.arange(len(values))
    known = ~np.isnan(values)
    lines = [
        np.interp(steps, steps[k], column[k]) if k.any() else 0 * steps
        for column, k in zip(values.T, known.T, strict=True)
    ]
    return np.column_stack(lines)


def noise_of(readings: Floats) -> float:
    """The sd of their white noise, from their second differences."""
    return float(np.quantile(np.abs(np.diff(readings, 2)), 0.68)) / 6**0.5 if len(readings) > 2 else 0


def scales_of(history: Cleaned) -> Scales:
    values = history.values
    low, high = np.nanquantile(values, [0.05, 0.95], axis=0)
    whole = np.nanmax(values, axis=0) - np.nanmin(values, axis=0)
    centre = np.nanmedian(values, axis=0)
    span = np.where(high > low, high - low, np.where(whole > 0, whole, np.abs(centre) + 1))
    is_status = np.isin(history.tags, list(history.statuses))
    for k in np.flatnonzero(is_status).tolist():
        centre[k], span[k] = history.statuses[history.tags[k]][0], np.ptp(history.statuses[history.tags[k]])
    scaled, resolution = (values - centre) / span, history.resolution / span * ~is_status
    # A flow that rests at zero has no noise there.
    noise = np.array([noise_of(each[~np.isnan(each)]) for each in np.where(values == 0, np.nan, scaled).T])
    margin = (whole == 0) * np.maximum(resolution, FINEST)
    extremes = np.nanquantile(scaled, [0.001, 0.999], axis=0) + np.outer([-1, 1], margin)
    moves = np.where(is_status, np.ptp(extremes.round(), axis=0), whole) > 0  # a status's rare state is a new mode
    extremes[:, is_status] = extremes[:, is_status].round()
    noise = np.maximum(noise, np.maximum(resolution / 3, FINEST / 5))
    told = np.nan_to_num(scaled).astype(np.float32)
    logs = stillness.runs(Memory(), told, told, ~np.isnan(scaled), noise.astype(np.float32))[0]
    still = np.array([logs.mean(axis=0), np.quantile(logs, 0.999, axis=0)])
    slack = np.array(list(map(tolerance_of, values.T, history.resolution))) / span / 2
    zero = -centre / span
    origin = np.where((extremes[0] < zero) & (zero < extremes[1]), zero, extremes[0])
    single = np.float32
    return Scales(
        centre, span, extremes.astype(single), zero.astype(single), origin.astype(single), noise.astype(single),
        resolution.astype(single), still, flat_runs(Memory(), scaled, noise).max(axis=0), slack.astype(single),
        is_status, moves,
    )  # fmt: skip


def select(grams: Floats, given: list[int], allowed: Indices, target: int, worth: float) -> list[int]:
    """Forward selection, by the mean log of each fold's squared error when the weights come from the other folds.

    `grams` has each fold's sums of products of all columns.
    """
    chosen, columns = list(given), np.append(allowed, target)
    squares, with_target = grams[:, columns, columns], grams[:, target, columns]
    other_squares, other_with_target = squares.sum(axis=0) - squares, with_target.sum(axis=0) - with_target
    floor = 1e-5 * squares[:, -1].mean() + 1e-6
    path, taken = list[float](), columns == target
    while len(chosen) < MOST_TERMS and len(path) <= np.argmin([*path, np.inf]) + PATIENCE:
        cross, inner = grams[:, chosen][:, :, columns], grams[:, chosen][:, :, chosen]
        other_cross = cross.sum(axis=0) - cross
        # Each column, less what the chosen ones explain of it.
        weights = np.linalg.inv(inner.sum(axis=0) - inner + 1e-6 * np.eye(len(chosen))) @ other_cross
        left = other_squares - np.einsum("fkc,fkc->fc", weights, other_cross)
        shared = other_with_target - np.einsum("fk,fkc->fc", weights[..., -1], other_cross)
        slopes = shared / (np.abs(left) + 1e-5 * other_squares + 1e-9)
        rest = cross - inner @ weights
        held_left = squares - np.einsum("fkc,fkc->fc", weights, cross + rest)
        held_shared = with_target - np.einsum("fk,fkc->fc", rest[..., -1], weights)
        held_shared -= np.einsum("fk,fkc->fc", weights[..., -1], cross)
        errors = held_left[:, -1:] - 2 * slopes * held_shared + slopes**2 * held_left
        errors[:, -1] = held_left[:, -1]
        losses = np.log(np.maximum(errors, 0) + floor).mean(axis=0)
        path = path or [losses[-1]]
        losses[taken] = np.inf
        taken[best := int(losses.argmin())] = True
        path.append(losses[best] + worth * len(path))
        chosen.append(int(columns[best]))
    return chosen[: len(given) + int(np.argmin(path))]


def _summed(misses: Floats, horizon: int) -> Floats:
    keep = float(KEEP[0, horizon, 0, 0])
    return np.asarray(lfilter([1], [1, -keep], misses, axis=0)) if keep else misses


def _slowed(errors: Floats, share: float = QUICK) -> Floats:
    return np.asarray(share * errors + (1 - share) * lfilter([1 / SLOW], [1, 1 / SLOW - 1], errors, axis=0))


def _weighed(misses: Floats, horizon: int) -> Floats:
    """The errors as a fit counts them. The window averages out a lasting one's noise, so that counts for less."""
    return _slowed(_summed(misses, horizon)) if horizon >= LONG else _summed(misses, horizon)


def _weights(terms: Floats, target: Floats, known: Mask, horizon: int) -> tuple[Floats, Floats]:
    """(1 + FOLDS, terms): from all rows, and without each fold. Also each fold's errors by the weights without it."""
    plain = np.column_stack([terms, target]) * known[:, None]
    both, folds, trust = _weighed(plain, horizon), folds_of(len(target)), known.astype(float)
    for turn in range(3):  # outliers count less and less
        weighed = both * trust[:, None]
        grams = np.array([weighed[rows].T @ both[rows] for rows in folds])
        grams = np.concatenate([np.zeros_like(grams[:1]), grams])
        others = grams.sum(axis=0) - grams
        ridge = (1e-7 * others[0].diagonal()[:-1] + 1e-7) * np.eye(terms.shape[1])
        weights = np.linalg.solve(others[:, :-1, :-1] + ridge, others[:, :-1, -1:])[..., 0]
        if turn < 2:
            errors = np.abs(both[:, -1] - both[:, :-1] @ weights[0])
            usual = np.sort(errors[known][::4])
            trust = known / (1 + (errors / (3 * usual[int(0.9 * len(usual))] + FINEST)) ** 2)
    misses = [plain[rows, -1] - plain[rows, :-1] @ each for rows, each in zip(folds, weights[1:], strict=True)]
    return weights, _summed(np.concatenate(misses), horizon)


class Regression(NamedTuple):
    """Tags are numbered as in the part of the history that it was fitted on."""

    number: int  # by horizon, and then by rival
    tag: int
    groups: Indices  # of each term: its place in Columns, or one more for the change of a product
    tags: Indices  # of each term
    gate: int  # the status in its products
    weights: Floats  # (1 + FOLDS, terms)


@dataclass(frozen=True)
class Part:
    """The regressions of some tags, with what they say of those."""

    regressions: list[Regression]
    spread: Singles
    usual: Singles
    rare: Singles
    steady: Singles
    gates: Indices
    surprise: Singles  # (samples, tags): each one's best one-step error over its spread


class _Table:
    """Every candidate term of the tags that one status gates, or that none does."""

    def __init__(self, scales: Scales, scaled: Floats, gate: int | None) -> None:
        count, self._scales, self.gate = scaled.shape[1], scales, gate
        self.known, self.values, at = ~np.isnan(scaled), filled(scaled), Columns.of(count)
        self.values[:, scales.is_status] = self.values[:, scales.is_status].round()
        after = self.known & np.roll(self.known, 1, axis=0)
        seldom = after.sum(axis=0) < self.known.sum(axis=0) / 4  # read, so that a line would give each reading away
        self.values[:, seldom] = Memory().latest("", self.values[:, seldom], self.known[:, seldom])
        self.known[:, ~seldom] = after[:, ~seldom]
        pairs = np.array([(gate, tag) for tag in range(count) if gate is not None], np.intp).reshape(-1, 2)
        singles = self.values.astype(np.float32)
        self.terms = np.asfortranarray(scales.terms(Memory(), "", singles, singles, pairs))
        self.tags = np.concatenate([np.tile(np.arange(count), BY_TAG), [0], pairs[:, 1].repeat(2)])
        self.groups = np.concatenate(
            [np.arange(BY_TAG).repeat(count), [ONE], np.tile([PRODUCT, PRODUCT + 1], len(pairs))]
        )
        self.one = at.one

    def candidates(self, horizon: int) -> tuple[Mask, Mask]:
        """The columns that any other tag may use, and those that only their own tag may."""
        named = dict(
            zip([*Columns._fields, "product_change"], np.arange(PRODUCT + 2)[:, None] == self.groups, strict=True)
        )
        bent = (named["square"] | named["square_change"]) & ~self._scales.is_status[self.tags]
        if self.gate is not None:  # it is at rest, whatever the others do, unless its gate is open
            shared = named["products"] | named["product_change"]
        else:
            shared = named["value"] | named["change"] | bent | named["earlier_change"] * (horizon == STEP)
        own = named["own"] * (horizon != LEVEL) | named["own_change"] * (horizon == STEP)
        return shared & self._scales.moves[self.tags], own

    def grams(self, columns: Indices, targets: Floats, horizon: int) -> Floats:
        mostly_known = self.known.mean(axis=1, keepdims=True) > 0.5
        both = _weighed(np.hstack([self.terms[:, columns], targets]) * mostly_known, horizon)
        ends = np.sort(both[:: len(both) // 2000 + 1], axis=0)[[1, -2]]
        both = both.clip(*ends)
        return np.array([both[rows].T @ both[rows] for rows in folds_of(len(both))])

    def fit(self, tags: Sequence[int], horizon: int) -> Iterator[tuple[Regression, Floats, Floats]]:
        """Each with its predictions, and its held-out errors, which are NaN where a reading is missing."""
        shared, own = self.candidates(horizon)
        (columns,) = (shared | (own & np.isin(self.tags, tags)) | (self.groups == ONE)).nonzero()
        start = self.terms[:, tags].astype(float) * (horizon != LEVEL)
        targets, owners, is_shared = self.values[:, tags] - start, self.tags[columns], shared[columns]
        grams, given = self.grams(columns, targets, horizon), [int(np.searchsorted(columns, self.one))]
        lasting = (
            np.isin(self.groups[columns], [VALUE, SQUARE, PRODUCT])
            * (HORIZONS[horizon] / 2 - 1)
            * (HORIZONS[horizon] > 1)
            + 1
        )
        for k, tag in enumerate(tags):
            free = np.arange(len(self._scales.span)) != tag
            for rival in range(RIVALS):
                alone = rival == RIVALS - 1 and horizon != LEVEL
                allowed = (is_shared & free[owners] & (not alone)) | (own[columns] & (owners == tag))
                chosen = select(grams, given, np.flatnonzero(allowed), len(columns) + k, WORTH[horizon])
                witnesses = owners[chosen][is_shared[chosen]]
                known = np.asarray(self.known[:, [tag, *witnesses]].all(axis=1))
                if known.sum() < 10 * len(chosen):
                    chosen, witnesses, known = given, witnesses[:0], self.known[:, tag] | (not self.known[:, tag].any())
                terms = self.terms[:, columns[chosen]].astype(float)
                weights, errors = _weights(terms, targets[:, k], known, horizon)
                found = Regression(
                    horizon * RIVALS + rival, tag, self.groups[columns[chosen]], owners[chosen], self.gate or 0, weights
                )
                yield found, start[:, k] + terms @ weights[0], np.where(known, errors, np.nan)
                slopes = (np.abs(weights[0]) * lasting[chosen])[is_shared[chosen]]
                free[witnesses[(slopes > LEANS) | (slopes == slopes.max(initial=0))]] = False
                if self.gate is not None:
                    free[self.gate] = True


def _spread(errors: Floats, activity: Singles, least: float) -> tuple[Floats, float, float, float]:
    known = ~np.isnan(errors)
    sizes, activity = np.abs(errors[known]), activity[known]
    marks = (len(sizes) * np.array([0.99, 0.9995])).astype(int)
    usual = max(np.partition(sizes, marks[0])[marks[0]], least)
    every = slice(None, None, len(sizes) // 1500 + 1)
    weights = nnls(activity[every], np.minimum(sizes[every], usual))[0]
    weights[0] = max(weights[0], 0.4 * np.minimum(sizes, usual).mean(), least / 3)
    common, rare = np.partition(sizes / (activity @ weights), marks)[marks]
    common = max(common, least / weights[0])
    slow = np.partition(np.abs(_slowed(errors[known], 0)), marks[0])[marks[0]]
    return weights * common, usual, max(rare / common, 1), max(slow / usual, 0.1)


def _calm(errors: Floats, share: float) -> Floats:
    """With NaN in that share of the stretches in which they are largest."""
    known = ~np.isnan(errors)
    stretches = (np.cumsum(known) - known) * STRETCHES // (known.sum() + 1)
    sizes = np.bincount(stretches, np.nan_to_num(errors) ** 2)
    return np.where(sizes[stretches] <= np.quantile(sizes, 1 - share), errors, np.nan)


def _rows_of(known: Mask, brief: float) -> Indices:
    """Those on which a tag is fitted. It must have readings in every fold of them."""
    stretches = np.arange(len(known)) * STRETCHES // len(known)
    rows = np.flatnonzero(np.isin(stretches, stretches[known]))
    return rows if 10 * FOLDS < len(rows) < brief * len(known) else np.arange(len(known))


def fit_part(scales: Scales, values: Floats, own: Indices, faulty: float = 0) -> Part:
    """The regressions of the `own` tags, on all of these. So large a share of the time may hold a tag's faults."""
    scaled, shape = scales.scaled(values).astype(float), (len(HORIZONS), RIVALS, len(own))
    statuses, gated = np.flatnonzero(scales.is_status & scales.moves), dict[tuple[int | None, bytes], list[int]]()
    for tag in own.tolist():
        gate = find_gate(scaled, tag, statuses) if scales.moves[tag] and not scales.is_status[tag] else None
        rows = _rows_of(~np.isnan(scaled[:, tag]), SCREENED if faulty else BRIEF)
        gated.setdefault((gate, rows.tobytes()), []).append(tag)
    usual, rare, steady = np.zeros((3, *shape), np.float32)
    spread, surprise = np.zeros((4, *shape), np.float32), np.zeros((len(values), len(own)), np.float32)
    part = Part([], spread, usual, rare, steady, np.full(len(own), -1), surprise)
    for (gate, packed), tags in gated.items():
        rows = np.frombuffer(packed, np.intp)
        table = _Table(scales, scaled[rows], gate)
        fitted = {(each[0].tag, each[0].number): each for h in range(len(HORIZONS)) for each in table.fit(tags, h)}
        part.regressions.extend(each[0] for each in fitted.values())
        for tag in tags:
            predicted = np.array([fitted[tag, number][1] for number in range(MODELS)]).T
            predicted = predicted.reshape(-1, len(HORIZONS), RIVALS)
            activity = np.column_stack(
                [np.ones(len(rows)), *activity_of(Memory(), predicted, table.terms[:, tag], scales.extremes[:, tag])]
            )
            k, least = (
                int(np.searchsorted(own, tag)),
                max(3 * FINEST, scales.resolution[tag], 0.2 * scales.is_status[tag]),
            )
            for number in range(MODELS):
                place = (*divmod(number, RIVALS), k)
                part.spread[:, *place], part.usual[place], part.rare[place], part.steady[place] = _spread(
                    _calm(fitted[tag, number][2], faulty) if faulty else fitted[tag, number][2], activity, least
                )
            part.gates[k] = -1 if gate is None else gate
            part.surprise[rows, k] = np.nan_to_num(fitted[tag, 0][2]) / (activity @ part.spread[:, 0, 0, k])
    return part


def _neighbours(expectations: Expectations, surprise: Singles, pools: Sequence[tuple[Indices, Indices]]) -> Indices:
    """Witnesses either way come first, and then the tags that are surprising at the same moments."""
    count = expectations.count
    effects = abs(expectations.effects).minimum(1).tocoo()
    ties = type(effects)((effects.data, (effects.row % count, effects.col)), (count, count)).tocsr()
    ties, sizes = ties + ties.T, np.arcsinh(2 * surprise) ** 2
    sizes -= sizes.mean(axis=0)
    sizes /= np.linalg.norm(sizes, axis=0) + 1e-9
    found = np.zeros((NEIGHBOURS, count), np.intp)
    for tags, own in pools:
        closeness = ties[tags[own]][:, tags].toarray() + 3 * sizes[:, tags[own]].T @ sizes[:, tags]
        closeness[np.arange(len(own)), own] = -np.inf
        order = np.argsort(-closeness, axis=1)[:, : max(len(tags) - 1, 1)]
        found[:, tags[own]] = tags[order[:, np.arange(NEIGHBOURS) % order.shape[1]]].T
    return found


def assemble(
    scales: Scales, pools: Sequence[tuple[Indices, Indices]], parts: Sequence[Part]
) -> tuple[Expectations, Singles]:
    """Each pool has the plant's numbers of a part's tags, and its own among those. Also gives each fold's weights."""
    count, at = len(scales.span), Columns.of(len(scales.span))
    pairs: dict[tuple[int, int], int] = {}
    places, weights = list[tuple[int, int]](), list[Floats]()
    for (tags, _), part in zip(pools, parts, strict=True):
        for each in part.regressions:
            row = each.number * count + tags[each.tag]
            for group, tag in zip(each.groups.tolist(), tags[each.tags].tolist(), strict=True):
                if group >= PRODUCT:
                    column = at.products + 2 * pairs.setdefault((tags[each.gate], tag), len(pairs)) + group - PRODUCT
                else:
                    column = at[group] + tag * (group < BY_TAG)
                places.append((row, column))
            weights.append(each.weights)
            if each.number < LEVEL * RIVALS:  # it was fitted to the change
                places.append((row, at.own + tags[each.tag]))
                weights.append(np.ones((1 + FOLDS, 1)))
    order, every = np.argsort(np.concatenate([tags[own] for tags, own in pools])), np.hstack(weights, dtype=np.float32)
    spread, usual, rare, steady, surprise = (
        np.concatenate([getattr(part, name) for part in parts], axis=-1)[..., order]
        for name in ("spread", "usual", "rare", "steady", "surprise")
    )
    gates = np.concatenate([np.append(tags, -1)[part.gates] for (tags, _), part in zip(pools, parts, strict=True)])
    found = Expectations(
        scales, np.array(list(pairs), np.intp).reshape(-1, 2), np.array(places).T, every[0],
        np.ascontiguousarray(spread), np.ascontiguousarray(usual), np.ascontiguousarray(rare),
        steady, gates[order], np.empty(0, np.intp),
    )  # fmt: skip
    return replace(found, neighbours=_neighbours(found, surprise, pools)), every[1:]


def fit_expectations(
    history: Cleaned, pools: Sequence[Pool] = (), spread: Spread = map, faulty: float = 0
) -> tuple[Expectations, Singles]:
    """A zone at a time, or whole if there are no `pools`."""
    scales, every = scales_of(history), np.arange(len(history.tags))
    places = [(pool.tags, np.flatnonzero(pool.turn == 0)) for pool in pools] or [(every, every)]
    parts = spread(
        partial(fit_part, faulty=faulty),
        (scales.part(tags) for tags, _ in places),
        (history.values[:, tags] for tags, _ in places),
        (own for _, own in places),
    )
    return assemble(scales, places, list(parts))
