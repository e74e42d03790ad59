"""Puts tags that were logged at their own times onto one regular grid."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from stillwell.core.model import Floats
from stillwell.errors import BadInput, listing
from stillwell.exports.compression import FEWEST_POINTS, are_corners, skips
from stillwell.exports.options import NAME_THEM, Options
from stillwell.exports.series import Export, Series, canonical, read_export, spell
from stillwell.exports.times import DAY, SECOND, Micros
from stillwell.files.access import blaming
from stillwell.files.totals import Totalizer
from stillwell.units import HOUR_S

MOST_VALUES = 120_000_000  # samples times tags: over two years of 100 tags at one minute
JITTER = 0.15  # periods by which a regular reading may be off its time


@dataclass(frozen=True)
class History:
    tags: tuple[str, ...]
    times: Floats  # seconds since 1970
    period_s: float
    values: Floats  # (samples, tags); NaN where missing
    resolution: Floats  # the step to which each tag is rounded, or 0
    held: tuple[str, ...]  # the tags logged on change
    notes: tuple[str, ...]  # what was dropped, and why
    units: Mapping[str, str] = field(default_factory=dict)
    totalizers: tuple[str, ...] = ()  # whose values are rates by now
    understood: tuple[str, ...] = ()  # the layout, tags, period, span and zone, for people

    def with_rates(self, totalizers: Collection[str]) -> "History":
        """It changes `values` in place."""
        fresh = [tag for tag in self.tags if tag in totalizers and tag not in self.totalizers]
        resolution = np.where(np.isin(self.tags, fresh), HOUR_S / self.period_s, 1) * self.resolution
        for k in map(self.tags.index, fresh):
            self.values[:, k] = [*map(Totalizer(self.period_s).rate, self.values[:, k].tolist())]
        units = {tag: unit + "/h" * (tag in fresh) for tag, unit in self.units.items()}
        return replace(self, resolution=resolution, units=units, totalizers=(*self.totalizers, *fresh))


def read_history(
    paths: Sequence[Path], options: Options, tags: Sequence[str] | None = None, period_s: float | None = None
) -> History:
    """The given tags or all of them, at the given period or the files' own."""
    export = read_export(paths, options, tags)
    with blaming(", ".join(map(str, paths[:3]))):
        series = _checked(export, tags)
        steps = _resolutions(list(series.values()))
        forced = set(map(canonical, options.on_change))
        intervals = {
            tag: None if canonical(tag) in forced else _interval(one, step)
            for (tag, one), step in zip(series.items(), steps, strict=True)
        }
        lined = _compressed({tag: one for tag, one in series.items() if canonical(tag) not in forced})
        intervals |= lined
        regular = {tag: interval for tag, interval in intervals.items() if interval}
        usual = Counter(regular.values()).most_common(1)[0][0] if regular else None
        period = period_s * SECOND if period_s else usual
        if period is None:
            raise ValueError("no tag is logged at a regular interval; add --period with the seconds between samples")
        if tags and usual and usual > 1.5 * period:
            raise ValueError(f"has a sample every {usual / SECOND:g} s, but the model needs one every {period_s:g} s")
        grid = _grid(
            series, [series[tag] for tag, i in regular.items() if abs(i / period - 1) < JITTER], period, export.ends
        )
    values, stops = np.empty((len(grid), len(series)), order="F"), np.unique(np.array(export.stops, np.int64))
    names, export.series = tuple(series), {}
    for k, tag in enumerate(names):  # each is freed as its column fills
        if tag in lined:
            values[:, k], steps[k] = _along_lines(series.pop(tag), grid, stops), 0
        else:
            values[:, k] = _sample(series.pop(tag), grid, period, intervals[tag], stops)
    held = tuple(tag for tag in names if tag not in regular)
    understood = (
        *export.layouts[:3],
        f"{len(names)} tags: {listing(names)}."
        + f" Not used: {listing(sorted(export.others))}." * bool(export.others)
        + f" Logged on change, and so held: {listing(held)}." * bool(held)
        + f" Compressed, and so joined by lines: {listing([*lined])}." * bool(lined),
        f"{len(grid):,} samples, one every {period / SECOND:g} s, from {spell(grid[0])} to {spell(grid[-1])} UTC. "
        f"The times were read in {' and '.join(sorted(export.zones))}.",
    )
    return History(
        names, grid[0] / SECOND + np.arange(len(grid)) * (period / SECOND), period / SECOND, values, steps, held,
        tuple(export.notes), {tag: export.units[canonical(tag)] for tag in names if canonical(tag) in export.units},
        tuple(tag for tag in names if canonical(tag) in export.rates), understood,
    )  # fmt: skip


def _checked(export: Export, tags: Sequence[str] | None) -> dict[str, Series]:
    if missing := [tag for tag in tags or () if tag not in export.series]:
        has = f", but for {listing(sorted(export.others))}" * bool(export.others)
        raise ValueError(f"has no readings for {listing(missing)}{has}; {NAME_THEM}")
    series = {tag: export.series[tag] for tag in tags or export.series}
    empty = [tag for tag, one in series.items() if not np.isfinite(one.values).any()]
    shown = [
        tag + "".join(f" ({text[:40]!r})" for text, _ in export.texts.get(tag, Counter()).most_common(1))
        for tag in empty
    ]
    if len(empty) == len(series):
        raise ValueError(
            " ".join([f"no row has a time and a good number, for {listing(shown)}.", *export.notes, NAME_THEM])
        )
    export.notes += [f"There is no good number for {listing(shown)}."] * bool(empty)
    return series


def _check_strays(times: Micros, ends: Mapping[int, str]) -> None:
    """A few times that lie far from all the rest are mistakes, and would fill the history with empty samples."""
    few = max(len(times) // 100, min(3, (len(times) - 2) // 4))
    for gaps, end in ((np.diff(times[: few + 1]), 0), (np.diff(times[len(times) - few - 1 :]), -1)):
        if gaps.max(initial=0) > min(max(10 * (times[-1 - few] - times[few]), 30 * DAY), 1500 * DAY):
            raise BadInput(
                f"{ends[times[end]]}: {spell(times[end])} is far from all the other times; mend or delete that row"
            )


def _interval(series: Series, step: float) -> float | None:
    """The microseconds between a tag's readings, or None if it is logged on change."""
    gaps, changes = np.diff(series.times), np.diff(series.values)
    if not len(gaps):
        return None
    usual = float(np.quantile(gaps, 0.4, method="lower"))
    near = np.abs(gaps / usual - 1) < 2 * JITTER
    # Jitter averages out over the gaps; real periods are round numbers.
    usual = float(f"{gaps[near].mean():.6g}") if near.mean() > 0.5 and np.ptp(gaps[near]) else usual
    usual = next((r for digits in (6, 5, 4, 3) if (r := round(usual, -digits)) and abs(r / usual - 1) < 0.01), usual)
    multiples = gaps / usual
    if np.mean(np.abs(multiples - np.maximum(multiples.round(), 1)) < 2 * JITTER) < 0.9:
        return None
    # On a grid, a historian that logs on change never repeats a value where a regular one would.
    skipped = multiples > 1.5
    if np.any(changes == 0):
        return usual if skipped.mean() < 0.5 else None
    before = series.values[:-1][skipped]
    two_valued = len(np.unique(series.values[np.isfinite(series.values)])) <= 2
    rests = len(before) >= 2 and np.unique(before, return_counts=True)[1].max() > max(len(before) / 2, 1)
    creeps = len(before) >= 3 and np.count_nonzero(np.abs(changes) < 1.5 * step) >= 8
    return None if two_valued or rests or creeps or skipped.mean() > 0.5 else usual


def _compressed(series: Mapping[str, Series]) -> dict[str, float]:
    """The tags of which only the corners were kept, each with the microseconds between its scans.

    One historian compresses all of its tags alike, so those with many points speak for those with few.
    """
    long = (one.times for one in series.values() if len(one.times) > FEWEST_POINTS)
    scan = min((np.quantile(np.diff(times), 0.1, method="lower") for times in long), default=np.inf)
    scan = max(round(scan / SECOND), 1) * SECOND if SECOND / 2 < scan < np.inf else scan  # less its jitter
    skipping = {tag: are_corners(*one) for tag, one in series.items() if skips(*one, scan)}
    votes = [vote for vote in skipping.values() if vote is not None]
    return dict.fromkeys(skipping, float(scan)) if 2 * sum(votes) > len(votes) else {}


def _along_lines(series: Series, grid: Floats, stops: Micros) -> Floats:
    """No line crosses a bad reading, or a stop of the logging."""
    values = np.interp(grid, *series, left=np.nan, right=np.nan)
    after = np.searchsorted(series.times, grid).clip(1, len(series.times) - 1)
    is_unbroken = np.searchsorted(stops, series.times[after - 1]) == np.searchsorted(stops, series.times[after])
    return np.where(is_unbroken, values, np.nan)


def _grid(series: dict[str, Series], in_step: list[Series], period: float, ends: Mapping[int, str]) -> Floats:
    """Sample times, in step with the tags that are logged once a period, or else on round times."""
    times = [one.times for one in series.values() if len(one.times)]
    first, last = min(int(t[0]) for t in times), max(int(t[-1]) for t in times)
    # A held tag's first value may be from long before.
    start = min((int(one.times[0]) for one in in_step), default=first)
    every = np.unique(
        np.concatenate([t[k] for t in times for k in (slice(50), slice(-50, None))] + [max(times, key=len)])
    )
    _check_strays(every[every >= start], ends)
    origin, slack = first - first % period, JITTER
    if in_step:
        own = max(in_step, key=lambda one: len(one.times)).times
        turns = (own - origin) / period
        phase = np.angle(np.exp(2j * np.pi * turns).mean()) / (2 * np.pi)
        jittered = np.ptp((turns - phase + 0.5) % 1) > 1e-6
        origin = origin if jittered and abs(phase) < JITTER else origin + round(phase * period)
        slack = 0.5
    low, high = np.ceil((first - origin) / period - slack), np.floor((last - origin) / period + slack - 1e-9)
    if in_step:
        low = max(low, np.round((start - origin) / period))
    if (high - low + 1) * len(series) > MOST_VALUES:
        raise ValueError(
            f"{spell(first)} to {spell(last)} at {period / SECOND:g} s is more than the limit of "
            f"{MOST_VALUES:,} values; use less history or a longer period"
        )
    return np.asarray(origin + np.arange(low, max(high, low) + 1) * period)


def _sample(series: Series, grid: Floats, period: float, interval: float | None, stops: Micros) -> Floats:
    """The last reading up to each sample's time. Only a tag logged on change serves more than one sample."""
    if not len(series.times):
        return np.full(len(grid), np.nan)
    # A reading made once a period belongs to the nearest sample.
    reach = 0 if interval is None else period / 2 if interval > 0.75 * period else interval * JITTER
    index = np.searchsorted(series.times, grid + reach + 1, side="left") - 1
    fresh = index >= 0
    if interval is not None:
        fresh &= grid + reach - series.times[index] < min(period, 1.5 * interval)
    elif len(stops):
        fresh &= np.searchsorted(stops, series.times[index]) == np.searchsorted(stops, grid)
    return np.where(fresh, series.values[index], np.nan)


def _resolutions(series: list[Series]) -> Floats:
    """Each tag's rounding step. A tag that hardly moves takes its neighbours' step if its values fit it."""

    def readings() -> Iterator[Floats]:
        return (one.values[np.abs(one.values) < 1e15] for one in series)

    steps = list(map(_step, readings()))
    shared, count = Counter(float(f"{step:.4g}") for step in steps if step).most_common(1)[0] if any(steps) else (0, 0)
    for k, values in enumerate(readings()):
        if not steps[k] and count > 1 and _on_lattice(values, shared):
            steps[k] = shared
    return np.array(steps, float)


def _on_lattice(values: Floats, step: float) -> bool:
    places = (values - values[:1]) / step
    steps = places.round()  # values that differ, and are all within one step, are finer than that
    return bool(np.all(np.abs(places - steps) < 0.02) and (steps.any() or not places.any()))


def _step(values: Floats) -> float:
    distinct = np.unique(values)
    if len(distinct) < 2:
        return 0
    step = float(np.diff(distinct).min())
    if np.count_nonzero(np.abs(np.abs(np.diff(values)) / step - 1) < 0.02) >= 3 and _on_lattice(distinct, step):
        return float(f"{step:.6g}")
    decimals = (10.0**-digits for digits in range(7))
    return next((s for s in decimals if _on_lattice(distinct, s)), 0) if len(distinct) >= 10 else 0
