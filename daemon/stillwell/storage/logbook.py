"""What engineers tell the daemon: findings on incidents, and planned work. Both are kept in the journal's file."""

import getpass
import math
import os
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import Field

from stillwell.errors import BadInput
from stillwell.units import DAY_S, LAST_TIME
from stillwell.wire.messages import Message, iso

MAINTENANCE, UNMARKED = "maintenance", "none"
LONGEST_NOTE = 2000
SCHEMA = """
CREATE TABLE IF NOT EXISTS findings (incident INTEGER, finding TEXT, note TEXT, user TEXT, time REAL);
CREATE TABLE IF NOT EXISTS maintenance (tag TEXT, start REAL, end REAL, note TEXT, user TEXT);
CREATE TABLE IF NOT EXISTS ended (maintenance INTEGER PRIMARY KEY);
"""
LONGEST_WORK_S = 92 * DAY_S
Moment = Annotated[float, Field(ge=0, lt=LAST_TIME)]


class Period(NamedTuple):
    start: float = -math.inf  # seconds since 1970
    end: float = math.inf


class Found(StrEnum):
    NORMAL = "normal"
    FAULT = "fault"
    ATTACK = "attack"


class Finding(NamedTuple):
    """A later one on the same incident replaces it."""

    incident: int
    finding: str
    note: str
    user: str
    time: Moment

    def message(self) -> Message:
        return {"finding": self.finding, "note": self.note, "user": self.user, "time": iso(self.time)}


class Maintenance(NamedTuple):
    tag: str
    start: Moment
    end: Moment
    note: str
    user: str

    def under_way(self, now: float) -> bool:
        """A clock that is set back does not lengthen it by more than a day."""
        return self.start - DAY_S < now < min(self.end, self.start + LONGEST_WORK_S)

    def message(self) -> Message:
        return self._asdict() | {"start": iso(self.start), "end": iso(self.end)}


def signed(note: str) -> tuple[str, str]:
    """The note as one printable line, and who gives it. Under sudo, that is whoever called it."""
    if len(note) > LONGEST_NOTE:
        raise BadInput(f"--note: is longer than {LONGEST_NOTE} characters")
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"user {os.getuid()}"
    return " ".join("".join(letter if letter.isprintable() else " " for letter in note).split()), user
