"""Quality codes, as historians and live sources spell them."""

import re
from collections.abc import Callable, Collection
from unicodedata import normalize

from stillwell.core.values import Status

GOOD_WORDS = ("good", "ok", "valid", "gut", "true", "normal")
UNCERTAIN_WORDS = ("uncertain", "doubtful", "questionable", "unsicher")
Convention = Callable[[int], Status]


def opc_da(code: int) -> Status:
    """The top two bits of the low byte. HDA keeps its own flags above them."""
    return {3: Status.OK, 1: Status.UNCERTAIN}.get(code >> 6 & 3, Status.FAULT)


def opc_ua(code: int) -> Status:
    """The top two bits of a StatusCode."""
    return {0: Status.OK, 1: Status.UNCERTAIN}.get(code >> 30 & 3, Status.FAULT)


def proficy(code: int) -> Status:
    return Status.OK if code == 100 else Status.FAULT


def wonderware(code: int) -> Status:
    """Its column `Quality`. 133 marks a value that was carried to the start of the query."""
    return {0: Status.OK, 133: Status.OK, 16: Status.UNCERTAIN}.get(code, Status.FAULT)


def validity(code: int) -> Status:
    return Status.OK if code == 1 else Status.FAULT


def evident(code: int) -> Status:
    """What a code means by itself. 0 and 1 are good to some sources and bad to others, so they are not believed."""
    if not 0 <= code < 2**30:
        return opc_ua(code) or Status.FAULT
    return Status.FAULT if 255 < code < 2**16 else proficy(code) and opc_da(code)


def whole(code: str) -> int | None:
    """The number that a code spells, if it is one."""
    found = re.fullmatch(r"(0x[0-9a-f]{1,8})|(-?\d{1,10})(?:[.,]0*)?", code.strip().lower())
    return (int(found[1], 16) if found[1] else int(found[2])) if found else None


def grade(code: str, convention: Convention = evident, good: Collection[str] = ()) -> Status:
    """If any codes are given as `good`, no other is."""
    number = whole(word := normalize("NFKC", code).strip().lower())
    if any(word == each.strip().lower() or (number is not None and number == whole(each)) for each in good):
        return Status.OK
    if number is not None:
        status = convention(number)
    else:
        status = Status.OK if word.startswith(GOOD_WORDS) else Status.FAULT
        status = Status.UNCERTAIN if word.startswith(UNCERTAIN_WORDS) else status
    return Status.FAULT if good and status is Status.OK else status
