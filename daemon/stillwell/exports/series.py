"""Each tag's readings in time order, from any number of exports."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl

from stillwell.core.model import Floats, Mask
from stillwell.errors import listing
from stillwell.exports.containers import stem, tables_in
from stillwell.exports.layouts import Column, SheetLayout
from stillwell.exports.numbers import decimal_marks, parse_numbers
from stillwell.exports.options import NAME_THEM, Options
from stillwell.exports.sheet import NoTable, Sheet, read_sheet
from stillwell.exports.times import SECOND, Micros, parse_times, to_utc, zone_in
from stillwell.files.access import blaming
from stillwell.files.numerals import is_unit
from stillwell.files.totals import RATE_MARK

STOPPED = "$RT_OFF$"  # WinCC's row for the end of its logging
MOST_CONFLICTS = 0.01  # share of a tag's times that may have two different values, and are then left out
FEWEST_COMPARED = 10  # readings, from which two exports can be said to disagree
CLOCK_CHANGE_MONTHS = (3, 4, 9, 10, 11)


class Series(NamedTuple):
    times: Micros
    values: Floats  # NaN where the export has text, a bad quality or nothing


@dataclass
class Export:
    """What some files hold, and what was understood of them."""

    series: dict[str, Series] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    rates: set[str] = field(default_factory=set)  # totalizers that are given as rates
    stops: list[int] = field(default_factory=list)  # times at which the logging stopped
    ends: dict[int, str] = field(default_factory=dict)  # where each tag's first and last times stand
    others: set[str] = field(default_factory=set)  # tags that were not wanted
    zones: set[str] = field(default_factory=set)
    layouts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was dropped, and why
    texts: dict[str, Counter[str]] = field(default_factory=dict)  # by tag, the cells that are no numbers


class _Piece(NamedTuple):
    """One tag in one sheet, with its times still as text."""

    place: str
    tag: str
    rows: pl.DataFrame  # "line" and "time"
    values: Floats
    kept: Mask | slice
    zone: str | None


def spell(micros: float) -> str:
    return f"{datetime.fromtimestamp(micros / SECOND, UTC):%Y-%m-%d %H:%M:%S}"


def canonical(name: str) -> str:
    return " ".join(normalize("NFKC", name).split()).casefold()


def _sheets(paths: Sequence[Path], known: Collection[str], notes: list[str]) -> Iterator[tuple[str, str, Sheet]]:
    """Each with its place for a message, and its own name or else its file's."""
    for path in paths:
        with blaming(path):
            tables, sheets, causes = list(tables_in(path)), [], []
            several = len(tables) > 1
            while tables:
                name = tables[0][0]
                try:
                    place, own = f"{path}, sheet {name}" if name else str(path), name if several else stem(path)
                    sheets.append((place, own, read_sheet(tables.pop(0)[1], known)))
                except NoTable as error:
                    causes.append(error)
                    notes.append(f"{path}: left out the sheet {name}, which has no table of readings.")
            if not sheets:
                raise causes[0]
        while sheets:
            yield sheets.pop(0)


def _pieces(
    place: str, name: str, sheet: Sheet, options: Options, names: dict[str, str] | None, export: Export
) -> Iterator[_Piece]:
    layout = SheetLayout(sheet, options, names or (), name)
    marks = decimal_marks([cell for i in range(len(sheet.header)) for cell in sheet.glance(i)[:50]])
    for column in layout.columns():
        tag, zone = column.tag.removesuffix(RATE_MARK), zone_in(column.time_heading, sheet.title, options.timezone)
        headed = re.fullmatch(r"(.+?)(?:\s*[(\[](.+)[)\]]|, (.+))", tag)
        unit = next((each for each in (headed.groups()[1:] if headed else ()) if each and is_unit(each)), "")
        if names is not None and canonical(tag) not in names and headed and unit and canonical(headed[1]) in names:
            tag = headed[1]
        if tag != STOPPED and (tag.startswith("$RT_") or (names is not None and canonical(tag) not in names)):
            export.others |= {tag} if tag[:1] != "$" else set()
            continue
        export.rates |= {canonical(tag)} if column.tag.endswith(RATE_MARK) else set()
        try:
            values = _numbers(column._replace(tag=tag, unit=column.unit or unit), marks, options, export)
        except ValueError as error:
            raise ValueError(f"{tag}: {error}") from error
        kept = column.rows["value"].is_not_null().to_numpy() if column.sparse else slice(None)
        yield _Piece(place, tag, column.rows.select("line", "time"), values, kept, zone)
    export.layouts.append(f"{place}: {layout.told}.")
    if layout.dropped:
        export.notes.append(
            f"{place}: left out {layout.dropped.total():,} readings that are marked {_commonest(layout.dropped)}."
        )


def _commonest(counts: Counter[str]) -> str:
    return listing([repr(text[:40]) for text, _ in counts.most_common()], 3)


def _numbers(column: Column, marks: set[str], options: Options, export: Export) -> Floats:
    rows, name = column.rows, canonical(column.tag)
    values, texts, units = parse_numbers(rows["value"], marks, options.decimal)
    if texts:  # rows of units and repeated headers are no loss
        untimed = rows.filter(~pl.col("time").str.contains(r"\d\D*\d\D*\d\D*\d\D*\d").fill_null(False))["value"]
        export.texts[column.tag] = export.texts.get(column.tag, Counter()) + texts - Counter(untimed.drop_nulls())
    if "bad" in rows.columns:
        values[rows["bad"].to_numpy()] = np.nan
    if "unit" in rows.columns:
        units |= set(rows["unit"].filter(pl.Series(~np.isnan(values))).drop_nulls().unique()) - {"-"}
    units |= {*filter(None, [column.unit, export.units.get(name)])}
    if len({normalize("NFKC", unit) for unit in units}) > 1:
        raise ValueError(f"its unit changes, as {' and '.join(sorted(units)[:3])}; export it in one unit")
    export.units |= dict.fromkeys([name] * len(units), min(units, default=""))
    return values


def read_export(paths: Sequence[Path], options: Options, wanted: Collection[str] | None) -> Export:
    """The `wanted` tags under those names, whatever their letter case in the files; or every tag."""
    names, export, found = {canonical(name): name for name in wanted or ()}, Export(), list[_Piece]()
    for place, name, sheet in _sheets(paths, [*(wanted or ()), *options.headings], export.notes):
        with blaming(place):
            found += _pieces(place, name, sheet, options, None if wanted is None else names, export)
        del sheet
    if not found:
        return export
    # Tags mostly share their times. One order of day and month serves all the files, so a day's file can borrow it.
    pairs = zip(found, [None, *found], strict=False)
    fresh = [not (last and last.place == each.place and each.rows.equals(last.rows)) for each, last in pairs]
    with blaming(paths[0]):
        clock = parse_times(
            pl.concat([each.rows["time"] for each, new in zip(found, fresh, strict=True) if new]), options
        )
    spellings: dict[tuple[str, str], list[tuple[str, Series]]] = {}
    for piece, new in zip(found, fresh, strict=True):
        with blaming(piece.place):
            if new:
                at = _utc(piece.rows, clock, piece.zone, export)
                timed, times = at.is_not_null().to_numpy(), at.fill_null(0).to_numpy()
            _check_untimed(piece.rows, at, piece.values)
        kept = piece.kept if timed.all() else timed if isinstance(piece.kept, slice) else timed & piece.kept
        series, lines = Series(times[kept], piece.values[kept]), piece.rows["line"].to_numpy()[kept]
        for end in (series.times.argmin(), series.times.argmax()) if len(lines) else ():
            export.ends[int(series.times[end])] = f"{piece.place}: line {lines[end]}"
        if piece.tag == STOPPED:
            export.stops += series.times.tolist()
        else:
            spellings.setdefault((piece.place, canonical(piece.tag)), []).append((piece.tag, series))
    pieces: dict[str, list[Series]] = {}
    for (_, name), its in spellings.items():
        # Names that differ only in case are different tags if one file has both at the same time.
        twins = any(np.isin(series.times, its[0][1].times).any() for _, series in its[1:])
        for tag, series in its:
            pieces.setdefault(tag if twins else names.setdefault(name, tag), []).append(series)
    with blaming(", ".join(map(str, paths[:3]))):
        export.series = {tag: _merge(tag, parts, options, export.notes) for tag, parts in pieces.items()}
    if texts := sum(export.texts.values(), Counter[str]()):
        export.notes.append(f"Left out {texts.total():,} cells that hold no number, such as {_commonest(texts)}.")
    return export


def _utc(rows: pl.DataFrame, clock: pl.DataFrame, zone: str | None, export: Export) -> pl.Series:
    timed = rows.join(clock, on="time", how="left", maintain_order="left")
    local = (~timed["zoned"] & timed["at"].is_not_null()).any()
    export.zones.add((zone or "UTC, as they name no zone (see --timezone)") if local else "the zones that they give")
    if not zone:
        return timed["at"]
    at = timed["at"].zip_with(timed["zoned"].fill_null(True), to_utc(timed["at"], zone))
    if len(skipped := timed.filter(at.is_null() & timed["at"].is_not_null())):
        raise ValueError(
            f"line {skipped['line'][0]}: the clocks of {zone} skipped {skipped['time'][0]!r}; check --timezone"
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
        raise ValueError(f"line {lost['line'][0]}: {cause}")


def _check_one_instrument(tag: str, first: Series, second: Series) -> None:
    """Two exports of one period must agree. Those of two instruments would be woven into one, if their times differ."""
    times, values = (each[np.isfinite(first.values)] for each in first)
    if len(times) < FEWEST_COMPARED:
        return
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[order]
    after = np.searchsorted(times, second.times).clip(1, len(times) - 1)
    gaps, is_inside = times[after] - times[after - 1], (second.times > times[0]) & (second.times < times[-1])
    rows = is_inside & (gaps <= 2 * np.median(np.diff(times))) & np.isfinite(second.values)
    misfits = np.abs(np.interp(second.times[rows], times, values) - second.values[rows])
    if len(misfits) >= FEWEST_COMPARED and np.median(misfits) > 3 * np.quantile(np.abs(np.diff(values)), 0.75):
        raise ValueError(
            f"{tag} is given twice for the time from {spell(second.times[rows].min())}, with other values; "
            "if those are two instruments, give them different names"
        )


def _merge(tag: str, parts: list[Series], options: Options, notes: list[str]) -> Series:
    """Sort, and keep one of each repeated row."""
    times, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    if (np.diff(times) > 0).all():
        return Series(times, values)
    for first, second in pairwise(sorted(parts, key=lambda each: each.times.min(initial=2**62))):
        if not np.isin(second.times, first.times).any():
            _check_one_instrument(tag, first, second)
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
            f"or add --timezone if the clocks went back; {NAME_THEM}"
        )
    if len(conflicts):
        notes.append(f"{tag}: left out {len(conflicts)} times with two different values, first {spell(conflicts[0])}")
    return Series(times, np.where(low < high, np.nan, low))
