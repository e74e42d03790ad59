"""One history from a site's archive and its bundle's, in which no age of the plant is crowded out by a later one."""

from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Indices
from stillwell.storage.archived import Past
from stillwell.storage.learned_from import LearnedFrom
from stillwell_training.history.cleaning import BLOCKS, LONGEST_GAP, mostly_read

# Of what learning takes: the least that goes to the first bundle's history, to that of later ones, and to the archive.
SHARES = np.array([0.25, 0.25, 0.5])


class Joined(NamedTuple):
    values: Floats  # a row for each period, but with long gaps cut short
    times: Floats
    earlier: int  # the samples that are from the bundle


def spaced(values: Floats, times: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """With rows for the gaps. `steps` are the periods from each row's predecessor."""
    places = steps.round().clip(1, LONGEST_GAP).astype(int).cumsum()
    table = np.full((places[-1] + 1, values.shape[1]), np.nan)
    table[places] = values
    return table, np.interp(np.arange(len(table)), places, times)


def _quotas(sizes: Indices, shares: Floats, total: int) -> Indices:
    """Each gets its share of the total, and what one does not need goes to the others."""
    quotas, left = np.zeros_like(sizes), shares.sum()
    for k in np.argsort(sizes / shares):
        quotas[k] = min(sizes[k], (total - quotas.sum()) * shares[k] / left + 1e-6)
        left -= shares[k]
    return quotas


def _thinned(rows: Indices, times: Floats, most: int) -> Indices:
    """The ends of blocks that are spread evenly over the calendar, however few rows are left of some of its months."""
    ages = np.diff(times[rows], prepend=times[rows[:1]])
    # No one gap, or wrong time, takes up more than a block.
    ages = np.minimum(ages, np.sort(ages)[-min(BLOCKS // 2, len(rows))] if len(rows) else 0).cumsum()
    blocks = np.split(rows, np.searchsorted(ages, np.linspace(0, ages[-1:].sum(), BLOCKS + 1)[1:-1]))
    quotas = _quotas(np.array([len(block) for block in blocks]), np.ones(BLOCKS), most)
    return np.concatenate([block[len(block) - quota :] for block, quota in zip(blocks, quotas, strict=True)])


def first_until(earlier: LearnedFrom | None) -> float:
    return min(earlier.first_until, float(earlier.times.max())) if earlier else np.inf


def joined(past: Past, earlier: LearnedFrom | None, most: int) -> Joined:
    """With so many samples at the most. Where the two overlap, the archive has the last word."""
    period_s, times, values = past.layout.period_s, past.course, past.readings
    periods = past.steps.round().clip(1, LONGEST_GAP).cumsum()
    if earlier:
        reach = LONGEST_GAP * period_s
        apart = np.searchsorted(times, earlier.times - reach) == np.searchsorted(times, earlier.times + reach)
        times = np.append(times, earlier.times[apart])
        values = np.vstack([values, earlier.columns(past.tags)[apart]])
        periods = np.append(periods, periods[-1] + LONGEST_GAP + np.flatnonzero(apart))
    is_earlier, order = np.arange(len(times)) >= len(past.times), np.argsort(times, kind="stable")
    order = order[mostly_read(values)[order]]
    ages = np.where(times <= first_until(earlier), 0, np.where(is_earlier, 1, 2))[order]
    quotas = _quotas(np.bincount(ages, minlength=len(SHARES)), SHARES, most)
    rows = np.concatenate([_thinned(order[ages == age], times, quota) for age, quota in enumerate(quotas)])
    if not len(rows):
        raise ValueError("its archive has no usable sample")
    rows = rows[np.argsort(times[rows], kind="stable")]
    steps = np.abs(np.diff(periods[rows], prepend=periods[rows[0]]))
    return Joined(*spaced(values[rows], times[rows], steps), int(is_earlier[rows].sum()))
