"""Errors, split by who is at fault."""

from collections.abc import Sequence


class BadInput(Exception):
    """Something the user gave is wrong. The message names the file, the place and the cause."""


class Unavailable(Exception):
    """The input is fine, but the machine lacks something: a free port, a peer or a package."""


def printable(text: object, most: int = 200) -> str:
    """What a file or a peer gave, safe for a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text)[:most])


def listing(names: Sequence[str], most: int = 8) -> str:
    """Names for a message."""
    return ", ".join(map(printable, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")
