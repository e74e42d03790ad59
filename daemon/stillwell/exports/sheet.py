"""An export's cells as text: its separator, its header row and what lies under it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import polars as pl

from stillwell.exports.options import NAME_THEM
from stillwell.files.access import SEPARATORS, fold
from stillwell.files.numerals import is_unit
from stillwell.files.tables import from_text

HEAD_LINES, HEAD_BYTES = 200, 4_000_000  # in which the header must lie
GLANCE, CELLS_AT_ONCE = 300, 7_000_000  # cells that show what a column holds; that are held as text
NOTHING = ["", "NULL", "null", "\\N"]  # as databases write it

MONTH = re.compile(r"(?i)(?<![a-z])(jan|feb|m[aä]r|apr|ma[yi]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?[- /]+\d")
CLOCK = re.compile(r"(?i)\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m|z|[+-]\d\d:?\d\d)?")
EPOCH = re.compile(r"1\d{9}(\d{3}){0,3}([.,]\d+)?")  # 2001 to 2033, in seconds to nanoseconds
TIME_WORDS = {"time", "timestamp", "datetime", "date", "tstamp", "ts", "epoch", "zeit", "datum", "zeitstempel"}


def is_date(cell: str) -> bool:
    numeric = re.match(
        r"(?i)([a-z]+,? )?(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?![\d,])|\d{4}[-/.]\d\d?[-/.]\d|\d{8}[t ]\d)", cell
    )
    return bool(numeric or (MONTH.search(cell[:30]) and len(re.findall(r"\d+", cell)) > 1 and len(cell) < 45))


class NoTable(ValueError):
    """It has no header with readings under it."""


@dataclass
class Sheet:
    """A wide one is loaded some columns at a time. Cells are stripped, and null where empty."""

    header: list[str]
    load: Callable[[range], pl.DataFrame]
    height: int  # at most
    first_line: int = 1
    units: list[str] = field(default_factory=list)  # the row of them, if there is one
    title: str = ""
    above: list[list[str]] = field(default_factory=list)  # the title's cells
    _loaded: dict[int, pl.Series] = field(default_factory=dict)
    _glances: dict[int, list[str]] = field(default_factory=dict)

    def column(self, index: int) -> pl.Series:
        if index not in self._loaded:
            count, self._loaded = max(CELLS_AT_ONCE // max(self.height, 1), len(self.header) // 8, 12), {}
            which = range(len(self.header))[index - index % count :][:count]
            cells = self.load(which).select(pl.all().str.strip_chars(" \t\u00a0\"'").replace(NOTHING, None))
            self._loaded = dict(zip(which, cells.get_columns(), strict=True))
        return self._loaded[index]

    def glance(self, index: int) -> list[str]:
        """Some of its cells, from all over."""
        if index not in self._glances:
            cells = self.column(index).filter(self.column(index) != self.header[index])  # the header may be repeated
            self._glances[index] = cells.sample(min(GLANCE, len(cells)), seed=0).to_list()
        return self._glances[index]


def _split(lines: list[str], separator: str) -> list[list[str]]:
    try:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
    except csv.Error:
        return []
    return [[cell.strip() for cell in row] for row in rows]


def _holds_units(row: list[str]) -> bool:
    cells = [cell for cell in row[1:] if cell.strip("-") and fold(cell) not in {*TIME_WORDS, "hhmmss", "hhmm"}]
    return 2 * sum(map(is_unit, cells)) >= len(cells) > 0


def _find_header(rows: list[list[str]], known: set[str]) -> tuple[int, int] | None:
    """The header's row and its number of names. It is the fullest row above the times that holds names."""
    timed = [next((i for i, cell in enumerate(row) if is_date(cell) or EPOCH.fullmatch(cell)), None) for row in rows]
    count = max(Counter(i for i in timed if i is not None).values(), default=0)
    dated = 3 * count >= max(sum(map(any, rows)) - 40, 1)  # else only a title has a date
    scores, above = [], 0
    for number, row in enumerate(rows[:-1]):
        names = {fold(cell) for cell in row if re.search(r"[^\d\s.,+-]", cell) or fold(cell) in known}
        named_time, blank_first = bool(names & (TIME_WORDS | known)), row[:1] == [""]
        is_comment = row[:1] != ["#"] and "".join(row).startswith("#") and timed[number + 1] is None
        is_units = _holds_units(row) and above >= len([*filter(None, row)]) - 1 and not names & known
        above = len(names) if names or any(row) else above
        if len(names) + blank_first < 2 or (is_comment and not names & (known | TIME_WORDS) - {"datetime"}):
            continue
        if (dated and timed[number] is None) or (not dated and named_time):
            scores.append((len(names & known), not is_units, len(names) + named_time + blank_first / 2, -number))
    return (-max(scores)[-1], int(max(scores)[2])) if scores else None


def _with_header(content: bytes, lines: list[str]) -> bytes | None:
    """A file with no header gets one, if each of its rows is a time and one value."""
    for separator in SEPARATORS:
        rows = [row for row in _split(lines[:-1], separator) if any(row)]
        if rows and all(1 < len(row) == len(rows[0]) and (is_date(row[0]) or EPOCH.fullmatch(row[0])) for row in rows):
            times = ["date", "time"] if CLOCK.fullmatch(rows[0][1]) else ["time"]
            if len(rows[0]) == len(times) + 1 and not (separator == "," and ";" in lines[0]):
                return separator.join([*times, "value"]).encode() + b"\n" + content
    return None


def _text_sheet(content: bytes, known: Collection[str]) -> Sheet:
    head = content[:HEAD_BYTES].split(b"\n")[:HEAD_LINES]
    lines, folded = [line.decode(errors="replace") for line in head], set(map(fold, known))
    found = {s: place for s in SEPARATORS if (place := _find_header(_split(lines, s), folded))}
    if not found and (headed := _with_header(content, lines)):
        return replace(_text_sheet(headed, known), first_line=1)
    if not found:
        raise NoTable(
            f"no header row with a time column and readings under it in the first {HEAD_LINES} lines; {NAME_THEM}"
        )
    separator = max(found, key=lambda s: found[s][1])
    row = found[separator][0]
    header, *below = _split(lines[row : row + 4], separator)
    units = next((each for each in below if _holds_units(each) and not any(map(is_date, each))), [])
    header += [""] * (len([*filter(None, units)]) > 0) * (len(units) - len(header))
    # One column more than the header has catches rows that spill over it.
    names = [str(i) for i in range(len(header) + 1)]
    body = b"".join(
        [separator.join(names).encode(), b"\n", memoryview(content)[sum(map(len, head[: row + 1])) + row + 1 :]]
    )

    def load(which: range) -> pl.DataFrame:
        try:
            cells = pl.read_csv(
                body, columns=[*which, len(header)], separator=separator, infer_schema=False, truncate_ragged_lines=True
            )
        except pl.exceptions.PolarsError as error:
            raise ValueError("a quoted cell is not closed, or has text after its closing quote") from error
        if len(spilled := cells[names[-1]].str.contains(r"[^\s\"]").arg_true()):
            raise ValueError(
                f"line {spilled[0] + row + 2}: more cells than the header has names; "
                "a decimal comma needs quotes or another separator"
            )
        return cells.drop(names[-1])

    title, above = "\n".join(lines[:row]), _split(lines[:row], separator)
    return Sheet([*map(from_text, header)], load, body.count(b"\n"), row + 2, units, title, above)


def read_sheet(table: bytes | pl.LazyFrame, known: Collection[str]) -> Sheet:
    """`known` are names that the header may hold. Raises ValueError if it is not such a table."""
    if isinstance(table, bytes):
        return _text_sheet(table, known)
    header = [name for name, kind in table.collect_schema().items() if not kind.is_nested()]

    def load(which: range) -> pl.DataFrame:
        try:
            return table.select(pl.selectors.by_name(*(header[i] for i in which)).cast(pl.String)).collect()
        except pl.exceptions.PolarsError as error:
            raise ValueError("is damaged, or has a column that is neither text, times nor numbers") from error

    return Sheet(header, load, table.select(pl.len()).collect().item())
