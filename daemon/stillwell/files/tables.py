"""Small tables for people: CSV in which text stays text, and columns for a terminal."""

import csv
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import Floats
from stillwell.files.totals import RATE_MARK
from stillwell.wire.messages import iso

FORMULA = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + cell if cell.lstrip("'").startswith(FORMULA) else cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA) else cell


def number_cells(numbers: list[float]) -> list[str]:
    return (("%.9g," * len(numbers)) % tuple(numbers)).replace("nan", "").split(",")[:-1]


def time_heading(tags: Sequence[str]) -> str:
    """`time`, unless a tag has that name."""
    taken, heading = {tag.casefold() for tag in tags}, "time"
    while heading in taken:
        heading += "_"
    return heading


def headings(tags: Sequence[str], totalizers: Collection[str]) -> list[str]:
    return [as_text(tag + RATE_MARK * (tag in totalizers)) for tag in tags]


def write_readings(
    path: Path, tags: Sequence[str], totalizers: Collection[str], rows: Iterable[tuple[float, Floats]]
) -> None:
    """Times and values, in the plain form that `replay` and `train` read."""
    with path.open("w", newline="", encoding="utf-8") as file:
        out = csv.writer(file)
        out.writerow([time_heading(tags), *headings(tags, totalizers)])
        out.writerows([iso(time), *number_cells(values.tolist())] for time, values in rows)


def columns(table: NDArray[Any], names: Sequence[str], wanted: Sequence[str], absent: float = np.nan) -> NDArray[Any]:
    """The `wanted` ones, in that order, with `absent` for any that the table lacks."""
    places, spare = {name: k for k, name in enumerate(names)}, np.full((*table.shape[:-1], 1), absent, table.dtype)
    return np.concatenate([table, spare], axis=-1)[..., [places.get(name, -1) for name in wanted]]


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
