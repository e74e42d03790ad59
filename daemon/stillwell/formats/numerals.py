"""Numbers as spreadsheets and historians spell them. In a template, M is the decimal mark and G the other."""

import re
from collections.abc import Collection, Iterable
from unicodedata import normalize

from stillwell.formats.payloads import STATES

# "1,234" could be either, but "0,234", "1,23" and "1.234,5" cannot.
SURE_DECIMAL = (
    r"^[+-]?(?:(?:0|\d{4,})?M\d+|\d+M(?:\d{1,2}|\d{4,})|\d{1,3}(?:G\d{3})+M\d+|\d+M\d+e[+-]?\d+)(?:e[+-]?\d+)?$"
)
UNSURE = r"^[+-]?\d{1,3},\d{3}$"
GROUPED = r"^[+-]?[1-9]\d{0,2}(?:G\d{3})+(?:M\d*)?$"
DECORATION, MINUS = "[\\s'\u2019=\"]", "\u2212"
MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}
WORDS = STATES | {"yes": 1.0, "no": 0.0, "wahr": 1.0, "falsch": 0.0, "ein": 1.0, "aus": 0.0}


def pattern(template: str, decimal: str) -> str:
    mark, group = MARKS[decimal]
    return template.replace("M", mark).replace("G", group)


def _tidy(cell: str) -> str:
    return re.sub(DECORATION, "", normalize("NFKC", cell).lower()).replace(MINUS, "-")


def proven_marks(cells: Iterable[str]) -> set[str]:
    return {mark for cell in cells for mark in MARKS if re.match(pattern(SURE_DECIMAL, mark), _tidy(cell))}


def parse_number(cell: str, file_marks: Collection[str]) -> float:
    """One typed number. A whole one comes back as an int."""
    text, marks = _tidy(cell), proven_marks([cell]) or file_marks
    if len(marks) != 1 and re.match(UNSURE, text):
        raise ValueError(f"{cell!r} could be a decimal or thousands; write it without the comma")
    decimal = next(iter(marks)) if len(marks) == 1 else "point"
    if re.match(pattern(GROUPED, decimal), text):
        text = re.sub(MARKS[decimal][1], "", text)
    try:
        number = int(text, 16) if text.startswith("0x") else float(text.replace(",", ".").replace("_", "?"))
    except ValueError:
        raise ValueError(f"{cell!r} is not a number") from None
    return int(number) if number % 1 == 0 else number
