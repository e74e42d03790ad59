"""Puts tags that were logged at their own times onto one regular grid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillwell.core.model import Floats
from stillwell.errors import listing
from stillwell.formats.files import blaming
from stillwell.formats.history.options import Options
from stillwell.formats.history.series import Series, canonical, read_series, spell
from stillwell.formats.history.times import SECOND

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
    notes: tuple[str, ...]


def read_history(
    paths: Sequence[Path], options: Options, tags: Sequence[str] | None = None, period_s: float | None = None
) -> History:
    """The given tags or all of them, at the given period or the files' own."""
    notes: list[str] = []
    series = read_series(paths, options, tags, notes)
    with blaming(", ".join(map(str, paths[:3]))):
        if missing := [tag for tag in tags or () if tag not in series]:
            raise ValueError(f"has no readings for {listing(missing)}")
        series = {tag: series[tag] for tag in tags or series}
        if not any(np.isfinite(one.values).any() for one in series.values()):
            raise ValueError("no row has both a time and a number")
        steps = _resolutions(list(series.values()))
        forced = set(map(canonical, options.on_change))
        intervals = {
            tag: None if canonical(tag) in forced else _interval(one, step)
            for (tag, one), step in zip(series.items(), steps, strict=True)
        }
        regular = {tag: interval for tag, interval in intervals.items() if interval}
        usual = Counter(regular.values()).most_common(1)[0][0] if regular else None
        period = period_s * SECOND if period_s else usual
        if period is None:
            raise ValueError("no tag is logged at a regular interval; add --period with the seconds between samples")
        if tags and usual and usual > 1.5 * period:
            raise ValueError(f"has a sample every {usual / SECOND:g} s, but the model needs one every {period_s:g} s")
        grid = _grid(series, [series[tag] for tag, i in regular.items() if abs(i / period - 1) < JITTER], period)
    values = np.empty((len(grid), len(series)))
    for k, (tag, one) in enumerate(series.items()):
        values[:, k] = _sample(one, grid, period, intervals[tag])
    held = tuple(tag for tag in series if tag not in regular)
    return History(
        tuple(series),
        grid[0] / SECOND + np.arange(len(grid)) * (period / SECOND),
        period / SECOND,
        values,
        steps,
        held,
        tuple(notes),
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
    skips = multiples > 1.5
    if np.any(changes == 0):
        return usual if skips.mean() < 0.5 else None
    before = series.values[:-1][skips]
    two_valued = len(np.unique(series.values[np.isfinite(series.values)])) <= 2
    rests = len(before) >= 2 and np.unique(before, return_counts=True)[1].max() > max(len(before) / 2, 1)
    creeps = len(before) >= 3 and np.count_nonzero(np.abs(changes) < 1.5 * step) >= 8
    return None if two_valued or rests or creeps or skips.mean() > 0.5 else usual


def _grid(series: dict[str, Series], in_step: list[Series], period: float) -> Floats:
    """Sample times, in step with the tags that are logged once a period, or else on round times."""
    times = [one.times for one in series.values() if len(one.times)]
    first, last = min(int(t[0]) for t in times), max(int(t[-1]) for t in times)
    origin, slack = first - first % period, JITTER
    if in_step:
        own = max(in_step, key=lambda one: len(one.times)).times
        turns = (own - origin) / period
        phase = np.angle(np.exp(2j * np.pi * turns).mean()) / (2 * np.pi)
        jittered = np.ptp((turns - phase + 0.5) % 1) > 1e-6
        origin = origin if jittered and abs(phase) < JITTER else origin + round(phase * period)
        slack = 0.5
    low, high = np.ceil((first - origin) / period - slack), np.floor((last - origin) / period + slack - 1e-9)
    if in_step:  # a held tag's first value may be from long before
        low = max(low, min(np.round((one.times[0] - origin) / period) for one in in_step))
    if (high - low + 1) * len(series) > MOST_VALUES:
        raise ValueError(
            f"{spell(first)} to {spell(last)} at {period / SECOND:g} s is more than the limit of "
            f"{MOST_VALUES:,} values; look for a stray date, or use less history or a longer period"
        )
    return np.asarray(origin + np.arange(low, max(high, low) + 1) * period)


def _sample(series: Series, grid: Floats, period: float, interval: float | None) -> Floats:
    """The last reading up to each sample's time. Only a tag logged on change serves more than one sample."""
    if not len(series.times):
        return np.full(len(grid), np.nan)
    # A reading made once a period belongs to the nearest sample.
    reach = 0 if interval is None else period / 2 if interval > 0.75 * period else interval * JITTER
    index = np.searchsorted(series.times, grid + reach + 1, side="left") - 1
    fresh = index >= 0
    if interval is not None:
        fresh &= grid + reach - series.times[index] < min(period, 1.5 * interval)
    return np.where(fresh, series.values[index], np.nan)


def _resolutions(series: list[Series]) -> Floats:
    """Each tag's rounding step. A tag that hardly moves takes its neighbours' step if its values fit it."""
    readings = [one.values[np.abs(one.values) < 1e15] for one in series]
    steps = [_step(values) for values in readings]
    shared, count = Counter(float(f"{step:.4g}") for step in steps if step).most_common(1)[0] if any(steps) else (0, 0)
    for k, values in enumerate(readings):
        if not steps[k] and count > 1 and _on_lattice(values, shared):
            steps[k] = shared
    return np.array(steps, float)


def _on_lattice(values: Floats, step: float) -> bool:
    places = (values - values[:1]) / step
    return bool(np.all(np.abs(places - places.round()) < 0.02))


def _step(values: Floats) -> float:
    distinct = np.unique(values)
    if len(distinct) < 2:
        return 0
    step = float(np.diff(distinct).min())
    if np.count_nonzero(np.abs(np.abs(np.diff(values)) / step - 1) < 0.02) >= 3 and _on_lattice(distinct, step):
        return float(f"{step:.6g}")
    decimals = (10.0**-digits for digits in range(7))
    return next((s for s in decimals if _on_lattice(distinct, s)), 0) if len(distinct) >= 10 else 0
