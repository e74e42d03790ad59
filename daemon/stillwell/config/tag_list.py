"""The tag list: a spreadsheet saved as CSV, with a row for each tag.

One list can serve both training, which reads what a tag means, and the daemon, which reads where it is.
"""

import csv
import difflib
import io
import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from stillwell.config.tags import KINDS, Lower, Tag, parse_tag
from stillwell.errors import listing
from stillwell.files.access import SEPARATORS, Strict, blaming, fold, read_text
from stillwell.files.numerals import WORDS, parse_number, proven_marks
from stillwell.files.tables import from_text

log = logging.getLogger(__name__)

FOUND_AS = "found_as"  # a column that `probe` writes for people
LARGEST_LIST = 16 * 2**20  # bytes
MOST_COLUMNS, LONGEST_HEADING = 1000, 200  # with a heading; its letters
NUMBERS = ("min", "max", "address", "bit", "scale", "offset", "resolution", "every_s", "deadband")
NO_NUMBER = ("n/a", "na", "#n/a", "n.a.", "-", "--", "none", "null")
FLAGS = WORDS | {"x": 1, "y": 1, "1": 1, "1.0": 1, "ja": 1, "n": 0, "0": 0, "0.0": 0, "-": 0, "nein": 0}
ROLES = {
    "analog": "sensor", "analogue": "sensor", "status": "input", "actuator": "input", "command": "input",
    "ignored": "ignore", "exclude": "ignore",
}  # fmt: skip


Measure = Literal["level", "pressure", "flow", "status"]


class Meaning(Strict):
    role: Literal["sensor", "input", "ignore"] | None = None
    unit: str | None = None
    min: float | None = None
    max: float | None = None
    critical: bool = False
    totalizer: bool | None = None
    element: str | None = None  # the node or link of an EPANET model, and what is measured there
    measures: Annotated[Measure, Lower] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        return self


PLACE_KEYS = {key for kind in KINDS.values() for key in kind.model_fields} | {"modicon"}
COLUMNS = {fold(key): key for key in (*Meaning.model_fields, *PLACE_KEYS, "tag")} | {
    "name": "tag", "tagname": "tag", "units": "unit", "engunits": "unit", "minimum": "min", "maximum": "max",
    "low": "min", "high": "max", "datatype": "type", "byteorder": "order", "sentinel": "sentinels",
    "nodeid": "node", "totaliser": "totalizer",
}  # fmt: skip


def _key(heading: str) -> str | None:
    return COLUMNS.get(fold(heading)) if 0 < len(heading) < LONGEST_HEADING else None


def _table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, under any title, and the numbered rows below it."""
    best: tuple[int, list[str], list[tuple[int, list[str]]]] = 0, [], []
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [from_text(cell.strip()) for cell in row]) for row in reader]
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: a quoted cell is not closed") from error
        for k, (_, row) in enumerate(rows[:100]):
            keys = set(map(_key, set(row))) - {None}
            if "tag" in keys and len(keys) > best[0]:
                best = len(keys), row, rows[k + 1 :]
    if best[0] < 2:
        raise ValueError("no header row names a `tag` column and another, such as role, unit or address")
    return best[1:]


def _keys(header: list[str]) -> list[str | None]:
    """Columns of the user's own, such as a description, are passed over. A misspelt one must not be."""
    if sum(map(bool, header)) > MOST_COLUMNS:
        raise ValueError(f"has more than the limit of {MOST_COLUMNS} columns")
    keys = list(map(_key, header))
    unused = [name for name, key in COLUMNS.items() if key not in keys]
    for cell, key in zip(header, keys, strict=True):
        if cell and not key and (like := difflib.get_close_matches(fold(cell[:LONGEST_HEADING]), unused, 1, 0.8)):
            raise ValueError(f"the column {cell!r} is unknown; is it {COLUMNS[like[0]]}?")
        if key and keys.count(key) > 1:
            raise ValueError(f"two columns give the {key}")
    return keys


def _value(key: str, cell: str, marks: set[str]) -> Any:
    if key in ("address", "modicon"):  # a spreadsheet may have shown it with thousands, or with decimals
        cell = re.sub(r"^(\d{2,3})[.,' ](\d{3})\b", r"\1\2", cell)
        cell = re.sub(r"[.,]0{1,2}$", "", re.sub(r"^(\d)[.,' ](\d{3})$", r"\1\2", cell))
    if key in NUMBERS:
        return parse_number(cell, marks)
    if key == "sentinels":
        return [parse_number(code, marks) for code in cell.replace("|", " ").replace(";", " ").split()]
    if key == "good_quality":
        return re.split(r"[\s|;,]+", cell)
    if key == "where":
        pairs = [[side.strip(" \"'") for side in pair.split("=", 1)] for pair in re.split("[|;,]", cell.strip("{ }"))]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError(f"where: {cell!r} is not such as id=71, or id=71; kind=level")
        return dict(pairs)
    if key in ("critical", "on_change", "totalizer"):
        return bool(FLAGS[cell.lower()]) if cell.lower() in FLAGS else cell
    return ROLES.get(cell.lower(), cell.lower()) if key == "role" else cell


def _read(path: Path, wanted: Collection[str]) -> list[tuple[str, str, dict[str, Any]]]:
    """For each row: its place for a message, its tag, and its wanted cells."""
    with blaming(path):
        header, rows = _table(read_text(path, LARGEST_LIST))
        keys = _keys(header)
    if unused := [cell for cell, key in zip(header, keys, strict=True) if cell and not key and cell != FOUND_AS]:
        log.warning("%s: these columns are not used: %s", path, listing(unused))
    sizes = set(NUMBERS) - {"address"}
    marks = proven_marks(cell for _, row in rows for key, cell in zip(keys, row, strict=False) if key in sizes)
    found: dict[str, tuple[str, str, dict[str, Any]]] = {}
    for line, row in rows:
        cells = {key: cell for key, cell in zip(keys, row, strict=False) if key and cell}
        cells = {key: cell for key, cell in cells.items() if not (key in NUMBERS and cell.lower() in NO_NUMBER)}
        if not cells or row == header or row[0].startswith("#"):
            continue
        with blaming(place := f"{path}: line {line}"):
            if any(row[len(header) :]):
                raise ValueError("more cells than the header has names")
            if not (tag := cells.get("tag")):
                raise ValueError("the row has no tag")
            entry = (place, tag, {key: _value(key, cell, marks) for key, cell in cells.items() if key in wanted})
            if found.setdefault(tag, entry)[2] != entry[2]:
                raise ValueError(f"{tag} is listed twice")
    return list(found.values())


def read_meanings(path: Path) -> dict[str, Meaning]:
    meanings = {}
    for place, tag, cells in _read(path, Meaning.model_fields):
        with blaming(place):
            meanings[tag] = Meaning.model_validate(cells)
    return meanings


def read_field_tags(path: Path) -> dict[str, Tag]:
    tags = {}
    for place, tag, cells in _read(path, {*PLACE_KEYS, "role"}):
        if cells.pop("role", None) != "ignore":
            with blaming(place):
                tags[tag] = parse_tag(cells)
    return tags
