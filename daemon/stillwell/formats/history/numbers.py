"""Readings and quality codes as exports spell them."""

import numpy as np
import polars as pl

from stillwell.core.model import Floats, Mask
from stillwell.formats.history.options import Options
from stillwell.formats.numerals import DECORATION, GROUPED, MARKS, MINUS, SURE_DECIMAL, UNSURE, WORDS, pattern

OPC_GOOD = (192, 219)


def _tidy(texts: pl.Series) -> pl.Series:
    return texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(DECORATION, "").str.replace(MINUS, "-")


def decimal_marks(texts: pl.Series) -> set[str]:
    """The decimal marks that these cells prove."""
    cells = _tidy(texts if texts.str.contains(",", literal=True).any() else texts.drop_nulls().head(1000))
    return {decimal for decimal in MARKS if cells.str.contains(pattern(SURE_DECIMAL, decimal)).any()}


def parse_numbers(texts: pl.Series, file_marks: set[str], options: Options) -> Floats:
    """NaN for a cell that is empty or holds text. On and Off count only in a column of statuses."""
    plain = texts.cast(pl.Float64, strict=False)
    if plain.null_count() == texts.null_count() and "comma" not in file_marks and options.decimal != "comma":
        return plain.to_numpy().copy()
    cells = _tidy(texts)
    marks = {options.decimal} if options.decimal else decimal_marks(texts) or file_marks
    unsure = cells.str.contains(UNSURE)
    if len(marks) != 1 and unsure.any():
        raise ValueError(
            f"{texts.filter(unsure)[0]!r} could be a decimal or thousands; add --decimal comma or --decimal point"
        )
    decimal = next(iter(marks)) if len(marks) == 1 else "point"
    grouped = cells.str.contains(pattern(GROUPED, decimal))
    cells = cells.str.replace_all(MARKS[decimal][1], "").zip_with(grouped.fill_null(False), cells)
    numbers = cells.str.replace(",", ".").cast(pl.Float64, strict=False)
    if numbers.drop_nulls().drop_nans().is_in([0.0, 1.0]).all():
        numbers = numbers.fill_null(cells.replace_strict(WORDS, default=None, return_dtype=pl.Float64))
    return numbers.to_numpy().copy()


def good_codes(codes: pl.Series, header: str, options: Options) -> set[str]:
    """Which of a file's quality codes mean good. 0 is good to some historians and bad to others."""
    counts: dict[str, int] = dict(codes.drop_nulls().str.to_lowercase().value_counts().iter_rows())
    if options.good_quality:
        return {code.lower() for code in options.good_quality}
    good = {code for code in counts if code.startswith(("good", "ok", "valid", "gut", "true", "normal"))}
    numeric = {
        code: float(code.replace(",", ".")) for code in counts if code.replace(",", ".").replace(".", "", 1).isdecimal()
    }
    commonest = max(counts, key=lambda code: counts[code], default="")
    if commonest not in numeric and (good or not counts):
        return good
    opc = {code for code, number in numeric.items() if OPC_GOOD[0] <= number <= OPC_GOOD[1]}
    if commonest in opc or header in ("opcquality", "qualitydetail"):
        return good | opc
    if header in ("validity", "wonderware") and numeric:
        return good | {code for code, number in numeric.items() if number == (header == "validity")}
    if len(counts) == 1 and numeric:  # nobody exports only bad data
        return set(counts)
    seen = ", ".join(sorted(counts)[:6])
    raise ValueError(
        f"the quality column holds {seen}, and its header does not say which is good; add --good-quality CODE"
    )


def is_good(codes: pl.Series, good: set[str]) -> Mask:
    """An empty quality cell objects to nothing."""
    return np.asarray(codes.str.to_lowercase().is_in(list(good)).fill_null(True).to_numpy())
