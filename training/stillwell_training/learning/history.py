"""From a historian's export to readings that can be learned from: each tag's role, and the data's faults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stillwell.core.model import Floats, Mask
from stillwell.core.values import LARGEST_READING
from stillwell.errors import listing
from stillwell.formats.history.grid import History
from stillwell.formats.history.series import canonical
from stillwell.formats.model_file import MOST_STATES, check_name
from stillwell.formats.tag_list import Meaning

FEWEST_SAMPLES = 300
LEAST_PRESENT = 0.5  # share of the samples in which a tag must have a value
MOST_VALUES, MOST_ROWS, BLOCKS = 4_000_000, 40_000, 12  # a longer history gives this many evenly spread blocks
LONGEST_GAP = 8  # samples, to which longer gaps are cut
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


def _two_values(column: Floats) -> tuple[float, float] | None:
    """A status has two values, give or take a little bad data."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 2:
        return None
    order = np.argsort(-counts, kind="stable")
    low, high = sorted(values[order[:2]].tolist())
    return (low, high) if counts[order[2:]].sum() < min(counts[order[1]] / 10, counts.sum() / 200) else None


def _counts_up(column: Floats) -> bool:
    steps = np.diff(column[~np.isnan(column)])
    return bool((steps > 0).sum() > max(50 * (steps < 0).sum(), 20))


def _match(meanings: Mapping[str, Meaning], tags: Sequence[str]) -> list[Meaning]:
    spelt = {canonical(name): meaning for name, meaning in meanings.items()}
    known = set(map(canonical, tags))
    if absent := [name for name, m in meanings.items() if canonical(name) not in known and m.role != "ignore"]:
        raise ValueError(f"has no readings for {listing(absent)}, which the tag list names")
    return [meanings.get(tag) or spelt.get(canonical(tag), Meaning()) for tag in tags]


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


def _looks_compressed(column: Floats, step: float) -> bool:
    """Points on straight, sloping lines are what a historian makes up between those that it stored."""
    slope, bend = np.abs(np.diff(column))[1:], np.abs(np.diff(column, 2))
    sloping = slope > 20 * step
    return bool(sloping.sum() > 50 and (bend[sloping] <= 2 * step + 1e-4 * slope[sloping]).mean() > 0.5)


def usable(values: Floats) -> Floats:
    """Less long gaps, and thinned if there is more than learning needs."""
    (rows,) = (np.isnan(values).mean(axis=1) < 0.5).nonzero()
    if len(rows) < FEWEST_SAMPLES:
        raise ValueError(f"has {len(rows)} usable samples, and learning needs at least {FEWEST_SAMPLES}")
    most = min(MOST_VALUES // values.shape[1], MOST_ROWS) // BLOCKS
    rows = np.concatenate([part[:most] for part in np.array_split(rows, BLOCKS)])
    places = np.minimum(np.diff(rows, prepend=rows[0]), LONGEST_GAP).cumsum()
    kept = np.full((places[-1] + 1, values.shape[1]), np.nan)
    kept[places] = values[rows]
    return kept


def clean(history: History, meanings: Mapping[str, Meaning], excluded: Mask) -> tuple[Cleaned, list[str]]:
    """With notes on the data. Raises ValueError if it cannot support a model. Changes the history's values."""
    values, tags, meant = history.values, history.tags, _match(meanings, history.tags)
    values[excluded] = np.nan
    samples = int(np.count_nonzero(~np.isnan(values).all(axis=1)))
    sensors, inputs, statuses = list[int](), list[int](), dict[str, tuple[float, float]]()
    faults: dict[str, list[str]] = {}
    for k, (tag, meaning, column) in enumerate(zip(tags, meant, values.T, strict=True)):
        if meaning.role == "ignore":
            continue
        levels = None if meaning.role == "sensor" else _two_values(column)
        bad, present = _clean(column, meaning, levels), np.count_nonzero(~np.isnan(column)) / max(samples, 1)
        if present < LEAST_PRESENT and (meaning.role or meaning.critical):
            raise ValueError(
                f"{tag} has a usable value in only {present:.0%} of the samples; check its range, or ignore it"
            )
        if present < LEAST_PRESENT:
            faults.setdefault("Left out, as most of their values are missing or text", []).append(tag)
        elif _counts_up(column) and not (meaning.role or meaning.critical):
            faults.setdefault("Left out, as they only count up", []).append(tag)
        else:
            try:
                check_name(tag)
            except ValueError as error:
                raise ValueError(f"the tag {tag!r}: {error}") from error
            (inputs if levels or meaning.role == "input" else sensors).append(k)
            statuses |= {tag: levels} if levels else {}
            for shows, fault, text in (
                (bad, "Impossible values were left out", f"{tag} ({bad})"),
                (present < 0.99, "Gaps", f"{tag} ({1 - present:.0%})"),
                (
                    np.nanmin(column) == np.nanmax(column),
                    "Constant, so not checked; the plant is in a new mode when one moves",
                    tag,
                ),
                (
                    not levels and (tag in history.held or _looks_compressed(column, history.resolution[k])),
                    "Compressed, so live data will be noisier than the model expects; export raw values",
                    tag,
                ),
            ):
                if shows:
                    faults.setdefault(fault, []).append(text)
    if not 0 < len(sensors) <= MOST_STATES:
        raise ValueError(f"has {len(sensors)} analogue tags, and the limits are 1 and {MOST_STATES}")

    m, order = len(sensors), sensors + inputs
    names, meant = [tags[k] for k in order], [meant[k] for k in order]
    kept = usable(values[:, order])
    for k in np.flatnonzero(np.isnan(kept[: len(kept) // 2 + len(kept) // 5]).all(axis=0))[:1].tolist():
        raise ValueError(f"{names[k]} has values in too small a part of the history")
    cleaned = Cleaned(
        history.period_s, tuple(names[:m]), tuple(names[m:]), kept, history.resolution[order],
        seconds=samples * history.period_s,
        critical=np.array([meaning.critical for meaning in meant[:m]]),
        statuses=statuses,
        units={name: x.unit for name, x in zip(names, meant, strict=True) if x.unit},
        ranges={name: (x.min, x.max) for name, x in zip(names, meant, strict=True) if (x.min, x.max) != (None, None)},
    )  # fmt: skip
    return cleaned, [*history.notes, *(f"{fault}: {listing(which, 30)}." for fault, which in faults.items())]
