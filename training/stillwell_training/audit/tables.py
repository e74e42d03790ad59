"""The CSV files of `audit` and `health`. A tag's name stays text in them."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from stillwell.core.model import Floats, Mask
from stillwell.core.values import Codes
from stillwell.exports.grid import History
from stillwell.files.tables import as_text, headings, time_heading
from stillwell.storage.replay_result import stamps
from stillwell.wire.messages import iso
from stillwell_training.audit.instruments import Instrument
from stillwell_training.audit.values import Audit, Flag

CHUNK_VALUES = 2_000_000  # written at once
WORDS = pl.Series([flag.name.lower() for flag in Flag])


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        cells = ([as_text(x) if isinstance(x, str) else "" if np.isnan(x) else f"{x:.3g}" for x in row] for row in rows)
        csv.writer(file).writerows([header, *cells])


def write_instruments(path: Path, instruments: Sequence[Instrument]) -> None:
    _write(path, Instrument._fields, instruments)


def write_faults(path: Path, audit: Audit) -> None:
    """`end` is the time of a fault's last reading."""
    tags, times = audit.evidence.tags, audit.times
    rows = (
        (tags[tag], iso(times[start]), iso(times[end - 1]), kind, size, chance, "|".join(tags[k] for k in witnesses))
        for (tag, start, end, chance), kind, size, witnesses in audit.faults
    )
    _write(path, ("tag", "start", "end", "kind", "size", "chance", "witnesses"), rows)


def _cleaned(
    history: History, audit: Audit, rows: slice, judged: Sequence[int], is_total: Mask
) -> tuple[Floats, Codes]:
    """Every tag of the history. `judged` are the audit's among those. No rate can stand in for a running total."""
    values, found = history.values[rows].copy(), audit.flags[rows]
    flags = np.where(np.isnan(values), Flag.MISSING, Flag.OK).astype(np.int8)
    found = np.where(is_total & (found == Flag.REPLACED), Flag.REMOVED, found)
    flags[:, judged] = np.where(is_total & np.isin(found, [Flag.MISSING, Flag.FILLED]), flags[:, judged], found)
    estimates = np.full(values.shape, np.nan)
    estimates[:, judged] = audit.estimates.value[rows]
    is_estimated = (flags == Flag.REPLACED) | (flags == Flag.FILLED)
    values[is_estimated] = pl.Series(estimates[is_estimated]).round_sig_figs(6).to_numpy()
    values[flags == Flag.REMOVED] = np.nan
    return values, flags


def write_cleaned(cleaned: Path, flagged: Path, history: History, audit: Audit, totals: Sequence[str]) -> None:
    names, length = headings(history.tags, history.totalizers), CHUNK_VALUES // len(history.tags) + 1
    judged, is_total = list(map(history.tags.index, audit.evidence.tags)), np.isin(audit.evidence.tags, totals)
    with cleaned.open("wb") as readings, flagged.open("wb") as words:
        for start in range(0, len(history.times), length):
            rows = slice(start, start + length)
            values, flags = _cleaned(history, audit, rows, judged, is_total)
            times = stamps(history.times[rows]).alias(time_heading(history.tags))
            frame = pl.DataFrame(values, names, orient="row", nan_to_null=True)
            frame.insert_column(0, times).write_csv(readings, include_header=not start)
            frame = pl.DataFrame({name: WORDS.gather(codes) for name, codes in zip(names, flags.T, strict=True)})
            frame.insert_column(0, times).write_csv(words, include_header=not start)
