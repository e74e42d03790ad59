"""From a historian's export to readings that can be learned from: each tag's role, and the data's faults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from stillwell.config.tag_list import Meaning
from stillwell.core.model import Floats, Indices, Mask
from stillwell.core.values import LARGEST_READING
from stillwell.errors import listing
from stillwell.exports.compression import tolerance_of
from stillwell.exports.grid import History
from stillwell.exports.series import canonical
from stillwell.storage.logbook import Period
from stillwell.storage.model_file import check_name
from stillwell.storage.relations_file import MOST_TAGS
from stillwell.units import DAY_S
from stillwell_training.history.roles import counts_up, is_setting, may_be_setting, states_of, two_values

FEWEST_SAMPLES = 300
LEAST_PRESENT = 0.5  # share of the samples since its first in which a tag must have a value
MOST_VALUES, MOST_ROWS, BLOCKS = 4_000_000, 40_000, 12  # a longer history gives this many evenly spread blocks
MOST_WHOLE, MOST_ZONED_VALUES = 150, 40_000_000  # tags that are learned as one; for a plant with more
SLOWEST = 24  # samples between a tag's readings, beyond which it is left out
LONGEST_GAP = 8  # samples, to which longer gaps are cut
SAME_CHANGE_S = 3 * DAY_S
LIVE_STEP, FEWEST_STEPS = 0.01, 4  # two decimals, or three digits of a number under 1; the steps in a usable span
WILD = 5.0  # times a tag's usual span, beyond which a value is no reading


@dataclass(frozen=True)
class Cleaned:
    period_s: float
    sensors: tuple[str, ...]
    inputs: tuple[str, ...]
    values: Floats  # (samples, sensors and then inputs); NaN where missing
    resolution: Floats  # the step to which each tag is rounded, or 0
    seconds: float  # that the history covers, before it was thinned
    critical: Mask  # (sensors)
    statuses: Mapping[str, tuple[float, float]]
    units: Mapping[str, str]
    ranges: Mapping[str, tuple[float | None, float | None]]
    times: Floats
    changes: tuple[float, ...] = ()  # the times at which the plant changed for good, or may have
    normal: tuple[Period, ...] = ()  # that an engineer has accepted
    totalizers: tuple[str, ...] = ()
    modelled: Mapping[str, Floats] = field(default_factory=dict)  # what a hydraulic model gave for the tags that it has
    first_until: float = np.inf  # the last time that the site's first bundle was learned from

    @property
    def tags(self) -> tuple[str, ...]:
        return self.sensors + self.inputs

    @cached_property
    def eras(self) -> Indices:
        """For each row, the changes before it. Several within a few days are one."""
        rows = np.unique(np.searchsorted(self.times, self.changes))
        rows = rows[np.diff(rows, prepend=-np.inf) > min(SAME_CHANGE_S / self.period_s, len(self.times) / 20)]
        return np.searchsorted(rows, np.arange(len(self.times)), "right")

    @cached_property
    def judged(self) -> Mask:
        """The tags that can be named: the sensors and the statuses, if they move."""
        moves = np.nanmax(self.values, axis=0) > np.nanmin(self.values, axis=0)
        return np.asarray(moves & np.isin(self.tags, [*self.sensors, *self.statuses]))

    def part(self, rows: slice, tags: Mask) -> "Cleaned":
        m, values, times = len(self.sensors), self.values[rows][:, tags], self.times[rows]
        sensors, inputs = tuple(compress(self.sensors, tags[:m])), tuple(compress(self.inputs, tags[m:]))
        return replace(
            self, sensors=sensors, inputs=inputs, values=values, times=times, resolution=self.resolution[tags],
            seconds=self.seconds * len(values) / len(self.values), critical=self.critical[tags[:m]],
            modelled={tag: self.modelled[tag] for tag in sensors + inputs if tag in self.modelled},
        )  # fmt: skip


def coarsened(history: Cleaned) -> Cleaned:
    """A historian may keep more digits than a live register. A tag that moves only in those is rounded to match."""
    low, middle, high = np.nanquantile(history.values, [0.05, 0.5, 0.95], axis=0)
    steps = np.minimum(10 ** np.floor(np.log10(np.abs(middle) + 1e-300)), 1) * LIVE_STEP
    fine = (high > low) & (high - low < FEWEST_STEPS * steps) & (history.resolution < steps)
    values = history.values.copy()
    values[:, fine] = np.round(values[:, fine] / steps[fine]) * steps[fine]
    return replace(history, values=values, resolution=np.where(fine, steps, history.resolution))


def simulated(values: Floats, period_s: float, statuses: int, resolution: Floats, settings: int = 0) -> Cleaned:
    """A simulation's readings, in which the last tags are settings and then statuses."""
    tags, m = tuple(f"tag{k}" for k in range(values.shape[1])), values.shape[1] - statuses - settings
    return Cleaned(
        period_s, tags[:m], tags[m:], values, resolution, len(values) * period_s, np.zeros(m, bool),
        statuses=dict.fromkeys(tags[m + settings :], (0.0, 1.0)), units={}, ranges={},
        times=period_s * np.arange(len(values), dtype=float),
    )  # fmt: skip


def within(times: Floats, periods: Sequence[Period]) -> Mask:
    inside, order = np.zeros(len(times), bool), np.argsort(times, kind="stable")
    for start, end in periods:
        inside[order[np.searchsorted(times, start, "left", order) : np.searchsorted(times, end, "right", order)]] = True
    return inside


def respelt(meanings: Mapping[str, Meaning], tags: Sequence[str]) -> dict[str, Meaning]:
    """Under the tags' own spelling, where a tag list has another."""
    spelt, known = {canonical(tag): tag for tag in tags}, set(tags)
    exact = {name: meaning for name, meaning in meanings.items() if name in known}
    return {spelt.get(canonical(name), name): x for name, x in meanings.items() if name not in exact} | exact


def _match(meanings: Mapping[str, Meaning], tags: Sequence[str]) -> list[Meaning]:
    meanings, known = respelt(meanings, tags), set(tags)
    if absent := [name for name, m in meanings.items() if name not in known and m.role != "ignore"]:
        raise ValueError(f"has no readings for {listing(absent)}, which the tag list names")
    return [meanings.get(tag, Meaning()) for tag in tags]


def _clean(column: Floats, meaning: Meaning, levels: tuple[float, float] | None) -> int:
    """Blank what cannot be a reading, and count it."""
    bad = np.abs(column) >= LARGEST_READING
    bad |= column < (-np.inf if meaning.min is None else meaning.min)
    bad |= column > (np.inf if meaning.max is None else meaning.max)
    if levels:
        bad |= ~np.isin(column, levels) & ~np.isnan(column)
    elif len(rest := column[~bad & ~np.isnan(column)]):
        low, high = np.quantile(rest, [0.005, 0.995])
        bad |= (high > low) & (np.abs(column - (low + high) / 2) > WILD * (high - low))
    column[bad] = np.nan
    return int(bad.sum())


def every(known: Mask) -> int:
    """The samples from one reading to the next, of a tag that is logged regularly but less often than the rest."""
    gaps = np.diff(np.flatnonzero(known))
    usual = int(np.median(gaps)) if len(gaps) >= FEWEST_SAMPLES / 2 else 1
    return usual if usual <= SLOWEST and np.mean(gaps == usual if len(gaps) else 0) > 0.8 else 1


def mostly_read(values: Floats) -> Mask:
    """The samples that have over half of the readings that a usual one has."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.asarray(counts > np.median(counts[counts > 0]) / 2 if counts.any() else counts > 0)


def most_rows(tags: int) -> int:
    """That learning takes, in whole blocks."""
    return min(MOST_VALUES // min(tags, MOST_WHOLE), MOST_ZONED_VALUES // tags, MOST_ROWS) // BLOCKS * BLOCKS


def usable(values: Floats, times: Floats, most: int = MOST_ROWS) -> tuple[Floats, Floats]:
    """Less long gaps, and thinned if there is more than learning needs or than the `most` samples."""
    (rows,) = mostly_read(values).nonzero()
    if len(rows) < FEWEST_SAMPLES:
        raise ValueError(f"has {len(rows)} usable samples, and learning needs at least {FEWEST_SAMPLES}")
    most = min(most, most_rows(values.shape[1])) // BLOCKS
    rows = np.concatenate([part[-most:] for part in np.array_split(rows, BLOCKS)])
    places = np.minimum(np.diff(rows, prepend=rows[0]), LONGEST_GAP).cumsum()
    kept = np.full((places[-1] + 1, values.shape[1]), np.nan)
    kept[places] = values[rows]
    return kept, np.interp(np.arange(len(kept)), places, times[rows])


def clean(
    history: History, meanings: Mapping[str, Meaning], excluded: Sequence[Period], normal: Sequence[Period] = ()
) -> tuple[Cleaned, list[str]]:
    """With notes on the data. Raises ValueError if it cannot support a model. Changes the history's values."""
    values, tags, meant = history.values, history.tags, _match(meanings, history.tags)
    if (count := sum(meaning.role != "ignore" for meaning in meant)) > MOST_TAGS:
        raise ValueError(f"has {count:,} tags, and the limit is {MOST_TAGS:,}; split it into sites, or ignore some")
    totals = [
        tag
        for tag, meaning, column, step in zip(tags, meant, values.T, history.resolution, strict=True)
        if meaning.totalizer
        or (meaning.totalizer is None and not (meaning.role or meaning.critical) and counts_up(column, step))
    ]
    history = history.with_rates(totals)
    values[within(history.times, excluded)] = np.nan
    samples = np.cumsum(~np.isnan(values[::-1]).all(axis=1))[::-1]  # from each row on
    sensors, inputs, statuses = list[int](), list[int](), dict[str, tuple[float, float]]()
    faults: dict[str, list[str]] = {}
    for k, (tag, meaning, column) in enumerate(zip(tags, meant, values.T, strict=True)):
        if meaning.role == "ignore":
            continue
        levels = None if meaning.role == "sensor" or tag in history.totalizers else two_values(column)
        states = states_of(column, levels)
        if levels and len(states) > 2:  # the others are not used, but are no fault
            ends = {"min": states.min(), "max": states.max()}
            meant[k] = meaning = meaning.model_copy(
                update=ends | meaning.model_dump(include={*ends}, exclude_none=True)
            )
            column[np.isin(column, np.setdiff1d(states, levels))] = np.nan
        bad, known = _clean(column, meaning, levels), ~np.isnan(column)
        since = samples[known.argmax() * (known.sum() >= FEWEST_SAMPLES)]  # it may be a new tag
        present = min(known.sum() * every(known) / max(since, 1), 1)
        setting = not (meaning.role or meaning.critical or levels or tag in history.totalizers)
        setting = setting and (len(states) > 2 or is_setting(column))
        if present < LEAST_PRESENT and (meaning.role or meaning.critical):
            raise ValueError(
                f"{tag} has a usable value in only {present:.0%} of the samples; check its range, or ignore it"
            )
        if present < LEAST_PRESENT:
            faults.setdefault("Left out, as most of their values are missing or text", []).append(tag)
        elif tag in totals and np.ptp(np.nanquantile(column, [0.05, 0.95])) <= 1e-6 * np.nanmedian(column) > 0:
            faults.setdefault("Left out, as they only count rows or time", []).append(tag)
        else:
            try:
                check_name(tag)
            except ValueError as error:
                raise ValueError(f"the tag {tag!r}: {error}") from error
            (inputs if levels or setting or meaning.role == "input" else sensors).append(k)
            statuses |= {tag: levels} if levels else {}
            for shows, fault, text in (
                (
                    tag in totals,
                    "Running totals, so their rates are learned; give them totalizer = true in the site file",
                    tag,
                ),
                (bad, "Impossible or wild values are not learned from", f"{tag} ({bad})"),
                (
                    setting,
                    "Taken for set-points, speeds or positions, and so for inputs, as they are held and then moved",
                    tag,
                ),
                (
                    not (meaning.role or levels or setting) and may_be_setting(tag, column),
                    "Are these speeds, valve positions or set-points? If so, give them the role `input` in --tags",
                    tag,
                ),
                (present < 0.99, "Gaps", f"{tag} ({1 - present:.0%})"),
                (
                    np.nanmin(column) == np.nanmax(column),
                    "Constant, so not checked; the plant is in a new mode when one moves",
                    tag,
                ),
                (
                    not (levels or setting) and (tag in history.held or tolerance_of(column, history.resolution[k])),
                    "Compressed, so they are checked less closely, and live data is noisier; export raw values",
                    tag,
                ),
            ):
                if shows:
                    faults.setdefault(fault, []).append(text)
    if not sensors:
        raise ValueError("has no analogue tag")

    m, order = len(sensors), sensors + inputs
    names, meant = [tags[k] for k in order], [meant[k] for k in order]
    kept, times = usable(values[:, order], history.times)
    for k in np.flatnonzero(np.isnan(kept).all(axis=0))[:1].tolist():
        raise ValueError(f"{names[k]} has values in too small a part of the history")
    cleaned = Cleaned(
        history.period_s, tuple(names[:m]), tuple(names[m:]), kept, history.resolution[order],
        seconds=float(samples[0] * history.period_s),
        times=times,
        changes=tuple(sorted(period.start for period in normal)),
        normal=tuple(normal),
        critical=np.array([meaning.critical for meaning in meant[:m]]),
        statuses=statuses,
        units={name: unit for name, x in zip(names, meant, strict=True) if (unit := x.unit or history.units.get(name))},
        totalizers=tuple(tag for tag in names if tag in history.totalizers),
        ranges={name: (x.min, x.max) for name, x in zip(names, meant, strict=True) if (x.min, x.max) != (None, None)},
    )  # fmt: skip
    return coarsened(cleaned), [
        *history.understood,
        *history.notes,
        *(f"{fault}: {listing(which, 30)}." for fault, which in faults.items()),
    ]
