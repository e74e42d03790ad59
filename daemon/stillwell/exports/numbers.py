"""A column of text as readings."""

import math
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import polars as pl

from stillwell.core.model import Floats
from stillwell.files.numerals import WORDS, Ambiguous, is_unit, parse_number, proven_marks, split_unit

PROOF = 500  # cells with each mark, which show what it means


def decimal_marks(cells: Collection[str]) -> set[str]:
    return proven_marks(split_unit(cell)[0] for cell in cells)


def parse_numbers(texts: pl.Series, file_marks: set[str], given: str | None) -> tuple[Floats, Counter[str], set[str]]:
    """NaN for a cell that is empty or holds text; then those texts, and the cells' units.

    Most cells are cast at once. Each other spelling is parsed once. On and Off count only in a column of statuses.
    """
    commas, points = (texts.str.contains(mark, literal=True) for mark in ",.")
    proof = [
        cell
        for has in (commas, points)
        for cell in texts.filter(has).head(100 * PROOF).unique(maintain_order=True)[:PROOF]
    ]
    marks = {given} if given else decimal_marks(proof) or file_marks
    plain = texts.str.replace(",", ".", literal=True).set(points, None) if marks == {"comma"} else texts
    numbers = plain.cast(pl.Float64, strict=False)
    if numbers.null_count() == texts.null_count():
        return numbers.to_numpy().copy(), Counter(), set()
    counts = Counter(dict(texts.filter(numbers.is_null()).drop_nulls().value_counts().iter_rows()))
    parts, units = {cell: split_unit(cell) for cell in counts}, Counter[str]()
    for cell, (_, unit) in parts.items():
        units[unit] += counts[cell]
    real = {unit for unit, count in units.items() if unit and (is_unit(unit) or 5 * count > texts.count())}
    found = {}
    for cell, (digits, unit) in parts.items():
        with suppress(OverflowError):
            try:
                found[cell] = float(parse_number(digits if unit in real else cell, marks))
            except Ambiguous as error:
                raise ValueError(f"{error}; add --decimal comma or --decimal point") from error
            except ValueError:
                continue
    if {*found.values(), *numbers.drop_nulls().drop_nans().unique().head(3)} <= {0, 1}:
        found |= {cell: WORDS[cell.lower()] for cell in counts if cell.lower() in WORDS}
    numbers = numbers.fill_null(
        texts.replace_strict(found, default=math.nan, return_dtype=pl.Float64) if found else math.nan
    )
    return numbers.to_numpy().copy(), Counter({cell: n for cell, n in counts.items() if cell not in found}), real
