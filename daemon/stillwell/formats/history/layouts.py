"""Finds each tag's times, values and qualities in a wide, long or paired sheet."""

import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from stillwell.formats.files import fold
from stillwell.formats.history.sheet import CLOCK, LINE, TIME_WORDS, Sheet, is_date

TAG_WORDS = {
    "tag", "tagname", "tagpath", "tagid", "name", "varname", "variable", "field", "measurement", "point",
    "pointname", "item", "itemid", "signal", "sensor", "channel", "parameter", "path",
}  # fmt: skip
VALUE_WORDS = ("value", "varvalue", "valuey", "floatvalue", "val", "reading", "wert", "valeur", "valor")
# Where a sheet has several, the earlier is the one whose meaning is surer.
QUALITY_WORDS = ("opcquality", "qualitydetail", "validity", "quality", "qualitycode", "dataintegrity", "status")
SUFFIX = re.compile(r"(?i)[\s_.:/(\[-]*(value ?y?|time ?(stamp)?|quality|validity)[)\]]?$")
GLANCE = 200  # cells that show what a column holds


@dataclass(frozen=True)
class Column:
    """One tag in one file, still as text. `rows` has LINE, "time", "value" and perhaps "quality"."""

    tag: str
    rows: pl.DataFrame
    quality_header: str = ""
    sparse: bool = False  # an empty cell means that the row is about other tags


def _glance(sheet: Sheet, index: int) -> list[str]:
    cells: list[str] = sheet.column(index).head(50 * GLANCE).drop_nulls().head(GLANCE).to_list()
    return cells


def _times(sheet: Sheet) -> dict[int, pl.Series]:
    """The time columns by position. A date in one column and a clock in the next are joined."""
    glances = [_glance(sheet, i) for i in range(len(sheet.header) + 1)]
    dates = [i for i, cells in enumerate(glances) if 2 * sum(map(is_date, cells)) >= max(len(cells), 1)]
    clocks = [i for i, c in enumerate(glances) if 2 * sum(bool(CLOCK.fullmatch(x)) for x in c) >= max(len(c), 1)]
    times = {}
    for i in dates:
        times[i] = sheet.column(i)
        beside = [j for j in (i + 1, i - 1) if j in clocks]
        if beside and not any(":" in cell for cell in glances[i]):
            times[i] = times[beside[0]] = sheet.column(i) + (" " + sheet.column(beside[0])).fill_null(" ?")
    named = [i for i, name in enumerate(sheet.header) if fold(name) in TIME_WORDS]
    if not times and not named:
        raise ValueError("no column holds times")
    return times or {named[0]: sheet.column(named[0])}


def _rows(sheet: Sheet, time: pl.Series, value: int, quality: int | None) -> pl.DataFrame:
    columns = {LINE: sheet.cells[LINE], "time": time, "value": sheet.column(value)}
    return pl.DataFrame(columns | ({} if quality is None else {"quality": sheet.column(quality)}))


def _long(sheet: Sheet, times: dict[int, pl.Series]) -> list[Column] | None:
    words = {fold(name): i for i, name in reversed(list(enumerate(sheet.header))) if i not in times}
    value = next((words[word] for word in VALUE_WORDS if word in words), None)
    tags = [i for word, i in words.items() if word in TAG_WORDS]
    others = [i for word, i in words.items() if word]
    if len(others) == 2 and (value is None or not tags):  # other words, but the shape is plain
        tag, value = sorted(others)
        stamps = next(iter(times.values()))
        is_text = all(re.search(r"[^\W\deE]", cell) for cell in _glance(sheet, tag))
        tags = [tag] if is_text and stamps.n_unique() < 0.75 * len(stamps) else []
    if value is None or not tags:
        return None
    quality = next((words[word] for word in QUALITY_WORDS if word in words), None)
    names = max((sheet.column(i) for i in tags), key=lambda column: column.n_unique())
    rows = _rows(sheet, next(iter(times.values())), value, quality).with_columns(tag=names)
    heading = "" if quality is None else fold(sheet.header[quality])
    if heading == "quality" and "tagname" in words:
        heading = "wonderware"
    return [
        Column(str(tag), part, heading)
        for (tag,), part in rows.partition_by("tag", as_dict=True, include_key=False).items()
        if tag is not None and tag != sheet.header[int(names.name)] and not str(tag).startswith("$RT_")
    ]


def columns_of(sheet: Sheet) -> list[Column]:
    times, header = _times(sheet), sheet.header
    if long := _long(sheet, times):
        return long
    stems = [SUFFIX.sub("", name) for name in header]
    # Paired sheets give each tag its own time column, just before its values.
    starts = [i for i in times if i + 1 not in times and i + 1 < len(header)]
    paired = len(starts) > 1 and 4 * len(starts) >= len(header)
    values: dict[int, str] = {}
    qualities: dict[int, int] = {}
    for i, name in enumerate(header):
        last = max(values, default=None)
        is_quality = fold(name).endswith(("quality", "validity"))
        if is_quality and last is not None and (stems[i] == stems[last] or (not stems[i] and header.count(name) > 1)):
            qualities[last] = i
            values[last] = stems[last] if stems[i] else values[last]
        elif i not in times and paired:
            values[i] = stems[i] or stems[i - 1]
        elif i not in times and name:
            values[i] = name
    name, count = Counter(values.values()).most_common(1)[0] if values else ("", 0)
    if count != 1:
        raise ValueError(f"the header names {name!r} {count} times" if count else "the header names no tag")
    columns = []
    for i, tag in values.items():
        time = times[max(j for j in times if j < i or j == min(times))] if paired else times[min(times)]
        quality = qualities.get(i)
        heading = "" if quality is None else next(w for w in QUALITY_WORDS if fold(header[quality]).endswith(w))
        sparse = not paired and 2 * sheet.column(i).count() <= time.count()
        columns.append(Column(tag, _rows(sheet, time, i, quality), heading, sparse))
    return columns
