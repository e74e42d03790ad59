"""The journal's file: alarm events, a recording of each incident, and the logbook, in SQLite."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from stillwell.storage import logbook
from stillwell.storage.database import Database, inflated
from stillwell.storage.logbook import Finding, Maintenance
from stillwell.wire.messages import Message

JOURNAL = "journal.sqlite"
SCHEMA = """
CREATE TABLE events (id INTEGER PRIMARY KEY, incident INTEGER, event TEXT, message TEXT);
CREATE INDEX by_incident ON events (incident);
CREATE TABLE recordings (incident INTEGER PRIMARY KEY, zlib_json BLOB);
CREATE TABLE delivery (last INTEGER);
INSERT INTO delivery VALUES (0);
"""
ENDED = "SELECT incident FROM events WHERE event = 'cleared'"
STANDING = f"SELECT max(id) FROM events WHERE incident NOT IN ({ENDED}) GROUP BY incident"


class JournalFile(Database):
    def __init__(self, path: Path, create: bool = False) -> None:
        super().__init__(path, SCHEMA if create else None)

    def _events(self, clause: str, *values: int | str) -> list[Message]:
        rows = self._db.execute(f"SELECT CAST(message AS BLOB) FROM events {clause}", values).fetchall()
        try:
            return [json.loads(text) for (text,) in rows]
        except (ValueError, TypeError) as error:
            raise sqlite3.DatabaseError("an event cannot be read") from error

    def check(self) -> None:
        if (found := self._db.execute("PRAGMA quick_check(1)").fetchall()[0][0]) != "ok":
            raise sqlite3.DatabaseError(found)

    def events(self, incident: int) -> list[Message]:
        return self._events("WHERE incident = ? ORDER BY id", incident)

    def incidents(self, mentioning: str = "") -> Iterator[list[Message]]:
        """Each one's events, from the latest back, in short reads. It may skip those that lack a word in ASCII."""
        before, word = 2**63 - 1, json.dumps(mentioning)[1:-1].lower() * mentioning.isascii()
        some = """SELECT DISTINCT incident FROM events WHERE incident < ? AND instr(lower(message), ?)
                  ORDER BY incident DESC LIMIT 100"""
        while events := self._events(f"WHERE incident IN ({some}) ORDER BY incident DESC, id", before, word):
            yield from (list(its) for _, its in groupby(events, lambda event: event["incident"]))
            before = events[-1]["incident"]

    def beside(self, incident: int) -> tuple[int, int]:
        """The incidents before and after one, or 0."""
        sides = ("max(incident) FROM events WHERE incident < ?", "min(incident) FROM events WHERE incident > ?")
        return self._one(f"SELECT {sides[0]}", incident), self._one(f"SELECT {sides[1]}", incident)

    def latest(self, count: int) -> list[Message]:
        return self._events("ORDER BY id DESC LIMIT ?", count)[::-1]

    def after(self, number: int) -> list[Message]:
        """The next event, if there is one."""
        return self._events("WHERE id > ? ORDER BY id LIMIT 1", number)

    def standing(self) -> list[Message]:
        """The last event of each incident that has not cleared."""
        return self._events(f"WHERE id IN ({STANDING}) ORDER BY id")

    def delivered(self) -> int:
        """The last event that the broker has acknowledged."""
        return self._one("SELECT last FROM delivery")

    def reserved(self) -> int:
        """The highest id that may have been published, whether or not its event was written."""
        return max([self._one("SELECT max(id) FROM events"), *(row[0] for row in self._logged("reserved"))])

    def recording(self, incident: int) -> bytes | None:
        row = self._db.execute("SELECT zlib_json FROM recordings WHERE incident = ?", (incident,)).fetchone()
        return inflated(row[0]) if row else None

    def write(self, events: Sequence[Message], delivered: int, reserved: int) -> None:
        rows = [(event["id"], event["incident"], event["event"], json.dumps(event)) for event in events]
        with self._db:
            self._db.executemany("REPLACE INTO events VALUES (?, ?, ?, ?)", rows)
            self._db.execute("UPDATE delivery SET last = ?", (delivered,))
            self._db.execute("CREATE TABLE IF NOT EXISTS reserved (id INTEGER)")
            self._db.execute("REPLACE INTO reserved (rowid, id) VALUES (1, ?)", (reserved,))

    def record(self, incident: int, content: bytes) -> None:
        with self._db:
            self._db.execute("REPLACE INTO recordings VALUES (?, ?)", (incident, zlib.compress(content, 1)))

    def trim(self, most_bytes: float) -> None:
        """Drop the oldest recordings, and then the oldest events but for each alarm's last."""
        keep = f"{STANDING} UNION SELECT max(id) FROM events"
        for deletion in (
            "DELETE FROM recordings WHERE incident = (SELECT min(incident) FROM recordings)",
            f"DELETE FROM events WHERE id IN (SELECT id FROM events WHERE id NOT IN ({keep}) ORDER BY id LIMIT 200)",
        ):
            while self.size() > most_bytes:
                with self._db:
                    if not self._db.execute(deletion).rowcount:
                        break

    def _logged(self, table: str) -> list[Any]:
        """These tables are made with their first entry."""
        if not self._one("SELECT count(*) FROM sqlite_master WHERE name = ?", table):
            return []
        return self._db.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()

    def findings(self) -> dict[int, Finding]:
        return {row[0]: Finding(*row) for row in self._logged("findings")}

    def maintenance(self) -> list[Maintenance]:
        return [Maintenance(*row) for row in self._logged("maintenance")]

    def mark(self, finding: Finding) -> None:
        self._db.executescript(logbook.SCHEMA)
        with self._db:
            self._db.execute("INSERT INTO findings VALUES (?, ?, ?, ?, ?)", finding)

    def maintain(self, now: float, ended: Sequence[str], begun: Sequence[Maintenance] = ()) -> None:
        self._db.executescript(logbook.SCHEMA)
        with self._db:
            self._db.executemany(
                "UPDATE maintenance SET end = ? WHERE tag = ? AND end > ?", [(now, tag, now) for tag in ended]
            )
            self._db.executemany("INSERT INTO maintenance VALUES (?, ?, ?, ?, ?)", begun)
