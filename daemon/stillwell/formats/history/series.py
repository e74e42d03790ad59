"""Each tag's readings in time order, from any number of exports."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from unicodedata import normalize

import numpy as np
import polars as pl

from stillwell.core.model import Floats
from stillwell.formats.files import blaming
from stillwell.formats.history.layouts import Column, columns_of
from stillwell.formats.history.numbers import decimal_marks, good_codes, is_good, parse_numbers
from stillwell.formats.history.options import Options
from stillwell.formats.history.sheet import LINE, read_sheet
from stillwell.formats.history.times import SECOND, Micros, parse_times, to_utc

MOST_CONFLICTS = 0.01  # share of a tag's times that may have two different values, and are then left out
CLOCK_CHANGE_MONTHS = (3, 4, 9, 10, 11)


@dataclass(frozen=True)
class Series:
    times: Micros
    values: Floats  # NaN where the export has text, a bad quality or nothing


def spell(micros: int) -> str:
    return f"{datetime.fromtimestamp(micros / SECOND, UTC):%Y-%m-%d %H:%M:%S}"


def canonical(name: str) -> str:
    return " ".join(normalize("NFKC", name).split()).casefold()


def read_series(
    paths: Sequence[Path], options: Options, wanted: Collection[str] | None, notes: list[str]
) -> dict[str, Series]:
    """The `wanted` tags under those names, whatever their letter case in the files; or every tag."""
    names = {canonical(name): name for name in wanted or ()}
    files: list[tuple[Path, list[Column]]] = []
    for path in paths:
        with blaming(path):
            columns = columns_of(read_sheet(path, wanted or ()))
            files.append((path, [c for c in columns if wanted is None or canonical(c.tag) in names]))
    # One order of day and month serves all the files, so a single day's file borrows it from the others.
    stamps = [column.rows["time"] for _, columns in files for column in columns]
    distinct = [
        stamp for stamp, last in zip(stamps, [None, *stamps], strict=False) if last is None or not stamp.equals(last)
    ]
    if not distinct:
        return {}
    with blaming(paths[0]):
        clock = parse_times(pl.concat([stamp.unique(maintain_order=True) for stamp in distinct]), options)

    pieces: dict[str, list[Series]] = {}
    for path, columns in files:
        with blaming(path):
            spellings: dict[str, list[tuple[str, Series]]] = {}
            for column, series in zip(columns, _convert(columns, clock, options), strict=True):
                spellings.setdefault(canonical(column.tag), []).append((column.tag, series))
        for name, found in spellings.items():
            # Names that differ only in case are different tags if one file has both at the same time.
            twins = any(np.isin(series.times, found[0][1].times).any() for _, series in found[1:])
            for tag, series in found:
                pieces.setdefault(tag if twins else names.setdefault(name, tag), []).append(series)
    with blaming(", ".join(map(str, paths[:3]))):
        return {tag: _merge(tag, parts, options, notes) for tag, parts in pieces.items()}


def _convert(columns: list[Column], clock: pl.DataFrame, options: Options) -> list[Series]:
    commas = any(column.rows["value"].str.contains(",", literal=True).any() for column in columns)
    marks = set().union(*(decimal_marks(column.rows["value"]) for column in columns if commas))
    graded = [column for column in columns if column.quality_header]
    good = set()
    if graded:
        good = good_codes(pl.concat([c.rows["quality"] for c in graded]), graded[0].quality_header, options)
    found, texts, at = [], pl.Series(), pl.Series()
    for column in columns:
        rows = column.rows
        try:
            values = parse_numbers(rows["value"], marks, options)
        except ValueError as error:
            raise ValueError(f"{column.tag}: {error}") from error
        if not rows["time"].equals(texts):
            texts, at = rows["time"], _utc(rows, clock, options)
        _check_untimed(rows, at, values)
        if column.quality_header:
            values[~is_good(rows["quality"], good)] = np.nan
        keep = (at.is_not_null() & (rows["value"].is_not_null() | (not column.sparse))).to_numpy()
        found.append(Series(at.fill_null(0).to_numpy()[keep], values[keep]))
    return found


def _utc(rows: pl.DataFrame, clock: pl.DataFrame, options: Options) -> pl.Series:
    timed = rows.select(LINE, "time").join(clock, on="time", how="left", maintain_order="left")
    if not options.timezone:
        return timed["at"]
    at = timed["at"].zip_with(timed["zoned"].fill_null(True), to_utc(timed["at"], options.timezone))
    skipped = timed.filter(at.is_null() & timed["at"].is_not_null())
    if len(skipped):
        raise ValueError(
            f"line {skipped[LINE][0]}: the clocks of {options.timezone} skipped {skipped['time'][0]!r}; "
            "check --timezone"
        )
    return at


def _check_untimed(rows: pl.DataFrame, at: pl.Series, values: Floats) -> None:
    """Rows of units, repeated headers and totals have no time. A reading among the timed rows must."""
    if not at.null_count():
        return
    inside = at.forward_fill().is_not_null() & at.backward_fill().is_not_null()
    begins_like_one = rows["time"].str.contains(r"^\d+\D\w+\D\d").fill_null(False)
    wordless = ~rows["time"].str.contains(r"^\p{L}[\p{L}\s:]*$").fill_null(False)
    lost = rows.filter(at.is_null() & pl.Series(~np.isnan(values)) & (begins_like_one | (inside & wordless)))
    if len(lost):
        text = lost["time"][0]
        cause = f"{text!r} is not a date and time like the others" if text else "a reading has no time"
        raise ValueError(f"line {lost[LINE][0]}: {cause}")


def _merge(tag: str, parts: list[Series], options: Options, notes: list[str]) -> Series:
    """Sort, and keep one of each repeated row."""
    times, values = np.concatenate([p.times for p in parts]), np.concatenate([p.values for p in parts])
    if (np.diff(times) > 0).all():
        return Series(times, values)
    order = np.argsort(times, kind="stable")
    times, starts = np.unique(times[order], return_index=True)
    low, high = np.fmin.reduceat(values[order], starts), np.fmax.reduceat(values[order], starts)
    conflicts = times[low < high]
    for micros in conflicts[:1000]:
        when = datetime.fromtimestamp(micros / SECOND, UTC)
        if not options.timezone and when.month in CLOCK_CHANGE_MONTHS and when.weekday() == 6 and when.hour < 4:
            raise ValueError(
                f"{tag} has two values for {spell(micros)}, as when clocks go back; add --timezone with the "
                "zone of the export, such as Europe/Berlin"
            )
    if len(conflicts) > MOST_CONFLICTS * len(times):
        raise ValueError(
            f"{tag} has two values for {spell(conflicts[0])} ({len(conflicts)} such times); export full times, "
            "or add --timezone if the clocks went back"
        )
    if len(conflicts):
        notes.append(f"{tag}: left out {len(conflicts)} times with two different values, first {spell(conflicts[0])}")
    return Series(times, np.where(low < high, np.nan, low))
