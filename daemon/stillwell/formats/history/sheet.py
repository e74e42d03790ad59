"""An export's cells as text: its separator, its header row and what lies under it."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from stillwell.formats.files import SEPARATORS, fold, read_text

LARGEST_EXPORT = 4 * 2**30  # bytes
HEAD_LINES, HEAD_CHARACTERS = 200, 4_000_000  # in which the header must lie
LINE = "line"

MONTH = re.compile(r"(?i)(?<![a-z])(jan|feb|m[aä]r|apr|ma[yi]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?[- /]+\d")
CLOCK = re.compile(r"(?i)\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m|z|[+-]\d\d:?\d\d)?")
TIME_WORDS = {"time", "timestamp", "datetime", "date", "tstamp", "ts", "epoch", "zeit", "datum", "zeitstempel"}


def is_date(cell: str) -> bool:
    numeric = re.match(
        r"(?i)([a-z]+,? )?(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?![\d,])|\d{4}[-/.]\d\d?[-/.]\d|\d{8}[t ]\d)", cell
    )
    return bool(numeric or (MONTH.search(cell[:30]) and len(re.findall(r"\d+", cell)) > 1 and len(cell) < 45))


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    cells: pl.DataFrame  # columns "0", "1", ..., stripped and null where empty; and each row's LINE

    def column(self, index: int) -> pl.Series:
        return self.cells[str(index)]


def _split(lines: list[str], separator: str) -> list[list[str]]:
    try:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
    except csv.Error:
        return []
    return [[cell.strip() for cell in row] for row in rows]


def _find_header(rows: list[list[str]], known: set[str]) -> tuple[int, int] | None:
    """The header's row and its number of names. It is the fullest row above the times that is not a comment."""
    dated = Counter(next((i for i, cell in enumerate(row) if is_date(cell)), None) for row in rows)
    column = max((i for i in dated if i is not None), key=lambda i: dated[i], default=None)
    if column is not None and 3 * dated[column] < sum(map(any, rows)) - 40:
        column = None  # only a title has a date
    scores = []
    for number, row in enumerate(rows[:-1]):
        names = {fold(cell) for cell in row if re.search(r"[^\d\s.,+-]", cell)}
        if len(names) < 2 or (row[0].startswith("#") and not names & (known | TIME_WORDS) - {"datetime"}):
            continue
        named_time = bool(names & TIME_WORDS)
        if column is None and not named_time:
            continue
        if column is None or not any(map(is_date, row)):
            scores.append((len(names & known), len(names) + named_time, -number))
    return (-max(scores)[2], max(scores)[1]) if scores else None


def read_sheet(path: Path, known: Collection[str]) -> Sheet:
    """`known` are names that the header may hold. Raises ValueError if the file is not such a table."""
    text = read_text(path, LARGEST_EXPORT)
    lines = text[:HEAD_CHARACTERS].split("\n")[:HEAD_LINES]
    folded = set(map(fold, known))
    found = {s: place for s in SEPARATORS if (place := _find_header(_split(lines, s), folded))}
    if not found:
        raise ValueError(f"no header row with a time column and readings under it in the first {HEAD_LINES} lines")
    separator = max(found, key=lambda s: found[s][1])
    row = found[separator][0]
    (header,) = _split([lines[row]], separator)

    # One column more than the header has catches rows that spill over it.
    names = [str(i) for i in range(len(header) + 1)]
    body = text[sum(len(line) + 1 for line in lines[: row + 1]) :].encode()
    del text
    try:
        cells = pl.read_csv(
            separator.join(names).encode() + b"\n" + body,
            separator=separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError as error:
        raise ValueError("a quoted cell is not closed, or has text after its closing quote") from error
    del body
    cells = cells.select(pl.all().str.strip_chars(" \t\u00a0\"'").replace("", None))
    cells = cells.with_row_index(LINE, row + 2)
    spilled = cells.filter(pl.col(names[-1]).is_not_null())
    if len(spilled):
        raise ValueError(
            f"line {spilled[LINE][0]}: more cells than the header has names; "
            "a decimal comma needs quotes or another separator"
        )
    return Sheet(header, cells)
