"""Errors, split by who is at fault."""

from collections.abc import Sequence


class BadInput(Exception):
    """Something the user gave is wrong. The message names the file, the place and the cause."""


class Unavailable(Exception):
    """The input is fine, but the machine lacks something: a free port, a peer or a package."""


def listing(names: Sequence[str], most: int = 8) -> str:
    """Names for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
