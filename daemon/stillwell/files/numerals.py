"""Numbers and units as spreadsheets and historians spell them. In a template, M is the decimal mark and G the other."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from unicodedata import normalize

from stillwell.wire.payloads import STATES

MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}
# "1,234" could be either, but "0,234", "1,23" and "1.234,5" cannot.
SURE, GROUPED = (
    {name: re.compile(template.replace("M", mark).replace("G", group)) for name, (mark, group) in MARKS.items()}
    for template in (
        r"[+-]?(?:(?:0|\d{4,})?M\d+|\d+M(?:\d{1,2}|\d{4,})|\d{1,3}(?:G\d{3})+M\d+|\d+M\d+e[+-]?\d+)(?:e[+-]?\d+)?$",
        r"[+-]?[1-9]\d{0,2}(?:G\d{3})+(?:M\d*)?$",
    )
)
UNSURE, DECORATION = re.compile(r"[+-]?\d{1,3},\d{3}$"), re.compile("[\\s'\u2019=\"]")
ACCOUNTING = re.compile(r"^(?:\((\d[\d.,]*)\)|(\d[\d.,]*)-)$")  # a negative number
WORDS = STATES | {"yes": 1.0, "no": 0.0, "wahr": 1.0, "falsch": 0.0, "ein": 1.0, "aus": 0.0}
MEASURE = re.compile(
    r"([+\u2212-]?[.,]?\d[\d.,'\s]*?(?:e[+-]?\d+)?)\s*((?!e[+-]?\d)(?:[^\W\d_]|[%°])[^,;]{0,15})", re.I
)
BASE = (
    r"(?:[kmcμµuhdn]?(?:m[23]?|l|g|w|wh|va|var|v|a|pa|bar[ag]?|s|hz|mol|j)|psi[ag]?|ft[23]?|in|gal|gp[mhd]|mg[dl]|cfs|lps"
    r"|mld|af|rpm|ntu|ph|pp[mb]|min|hr?|d|day|sec|t|lbs?|mwc|mws|mh2o|mmhg|inhg|volts?|amps?"
    r"|maod|%|(?:°|deg ?)[cf]?|[cfk]|1)"
)
UNIT = re.compile(rf"(?i)(?!1$){BASE}(?: ?/ ?{BASE})*")


class Ambiguous(ValueError):
    """Its comma could be a decimal mark, or part its thousands."""


def _tidy(cell: str) -> str:
    text = DECORATION.sub("", normalize("NFKC", cell).lower()).replace("\u2212", "-")
    return ACCOUNTING.sub(r"-\1\2", text)


def is_unit(text: str) -> bool:
    return bool(UNIT.fullmatch(normalize("NFKC", text).strip("[]() ").replace("^", "")))


def split_unit(cell: str) -> tuple[str, str]:
    """A cell such as "2.31 m", as its number and its unit."""
    found = MEASURE.fullmatch(cell) if len(cell) < 60 and not cell.startswith("0x") else None
    return (found[1], found[2]) if found else (cell, "")


def proven_marks(cells: Iterable[str]) -> set[str]:
    return {mark for text in map(_tidy, cells) for mark in MARKS if SURE[mark].match(text)}


def parse_number(cell: str, file_marks: Collection[str]) -> float:
    """A whole one comes back as an int. Raises ValueError if it is none."""
    text, marks = _tidy(cell), proven_marks([cell]) or file_marks
    if len(marks) != 1 and UNSURE.match(text):
        raise Ambiguous(f"{cell!r} could be a decimal or thousands")
    decimal = next(iter(marks)) if len(marks) == 1 else "point"
    if GROUPED[decimal].match(text):
        text = re.sub(MARKS[decimal][1], "", text)
    with suppress(ValueError):
        number = int(text, 16) if text.startswith("0x") else float(text.replace(",", ".").replace("_", "?"))
        return int(number) if number % 1 == 0 else number
    raise ValueError(f"{cell!r} is not a number")
