"""From a historian's export to a model: each tag's role, the data's faults, and what is held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stillwell.core.model import Floats, Mask, Model
from stillwell.core.values import LARGEST_READING
from stillwell.errors import listing
from stillwell.formats.history.grid import History
from stillwell.formats.history.series import canonical
from stillwell.formats.model_file import MOST_STATES, check_name
from stillwell.formats.tag_list import Meaning
from stillwell_sim.plant import Random
from stillwell_training.identification import identify
from stillwell_training.sources import Recording

FEWEST_SAMPLES = 300
LEAST_PRESENT = 0.5  # share of the samples in which a tag must have a value
BLOCKS, HELD_OUT_EVERY = 12, 4  # so both parts see every season
MOST_VALUES = 12_000_000  # that are used; a longer history gives evenly spread blocks
WILD = 5.0  # times a tag's usual span, beyond which a value is no reading


@dataclass(frozen=True)
class Learned:
    model: Model
    learning: Recording
    held_out: Recording
    notes: list[str]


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


def split(values: Floats, step: Floats) -> tuple[Recording, Recording]:
    """The parts to learn from and to hold out, less any long gaps. `step` is each sensor's resolution."""
    (rows,) = (np.isnan(values).mean(axis=1) < 0.5).nonzero()
    if len(rows) < FEWEST_SAMPLES:
        raise ValueError(f"has {len(rows)} usable samples, and learning needs at least {FEWEST_SAMPLES}")
    blocks = []
    for part in np.array_split(rows, BLOCKS):
        part = part[: MOST_VALUES // BLOCKS // values.shape[1]]
        places = np.minimum(np.diff(part, prepend=part[0]), 8).cumsum()
        blocks.append(np.full((places[-1] + 1, values.shape[1]), np.nan))
        blocks[-1][places] = values[part]
    variance = np.append(step**2 / 12, np.zeros(values.shape[1] - len(step)))
    held_out = tuple(blocks[HELD_OUT_EVERY - 2 :: HELD_OUT_EVERY])
    del blocks[HELD_OUT_EVERY - 2 :: HELD_OUT_EVERY]
    return Recording(tuple(blocks), variance), Recording(held_out, variance)


def learn(history: History, meanings: Mapping[str, Meaning], excluded: Mask, rng: Random) -> Learned:
    """Raises ValueError if the history cannot support a model. Changes the history's values."""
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
                (np.nanmin(column) == np.nanmax(column), "Constant, so any change will raise an alarm", tag),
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
    learning, held_out = split(values[:, order], history.resolution[sensors])
    rows = np.vstack([part for block in learning.stretches for part in (block, np.full((1, len(order)), np.nan))])
    for k in np.flatnonzero(np.isnan(rows).all(axis=0))[:1].tolist():
        raise ValueError(f"{names[k]} has values in too small a part of the history")
    step, level = history.resolution[sensors], np.nanmean(rows[:, :m], axis=0)
    # Live floats carry about seven digits, and a tag that never moved may still jitter in the last.
    floor = step**2 / 3 + (1e-4 * np.nanstd(rows[:, :m], axis=0)) ** 2 + (1e-6 * np.maximum(np.abs(level), 1)) ** 2
    fit = identify(rows, np.isin(names[m:], list(statuses)), floor, rng)
    for k in np.flatnonzero(fit.bad.any(axis=0)).tolist():
        faults.setdefault("Spikes were left out of the fit", []).append(f"{names[k]} ({fit.bad[:, k].sum()})")

    critical = np.array([meaning.critical for meaning in meant[:m]])
    A, B, B_next, offset = np.split(fit.W, [m, len(order), -1], axis=1)
    model = Model(
        history.period_s, tuple(names[:m]), tuple(names[m:]), tuple(names[:m]),
        A=A, B=B, B_next=B_next, C=np.eye(m), offset=offset[:, 0], Q=fit.Q, R=np.diag(fit.R),
        critical=np.eye(m)[critical | ~critical.any()],
        setpoint=level,
        regimes=fit.regimes,
        units={name: x.unit for name, x in zip(names, meant, strict=True) if x.unit},
        ranges={name: (x.min, x.max) for name, x in zip(names, meant, strict=True) if (x.min, x.max) != (None, None)},
        statuses=statuses,
    )  # fmt: skip
    notes = [*history.notes, *(f"{fault}: {listing(which, 30)}." for fault, which in faults.items())]
    return Learned(model, learning, held_out, notes)
