"""The journal's file: alarm events, and a recording of each incident, in SQLite."""

import json
import sqlite3
import zlib
from collections.abc import Sequence
from pathlib import Path

from stillwell.formats.messages import Message

JOURNAL = "journal.sqlite"
FORMAT = 1
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE events (id INTEGER PRIMARY KEY, incident INTEGER, event TEXT, message TEXT);
CREATE INDEX by_incident ON events (incident);
CREATE TABLE recordings (incident INTEGER PRIMARY KEY, zlib_json BLOB);
CREATE TABLE delivery (last INTEGER);
INSERT INTO delivery VALUES (0);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
ENDED = "SELECT incident FROM events WHERE event = 'cleared'"
STANDING = f"SELECT max(id) FROM events WHERE incident NOT IN ({ENDED}) GROUP BY incident"


class JournalFile:
    """Raises sqlite3.OperationalError if the disk fails, and ValueError if the file is not a journal of ours.

    SQLite's defaults, a rollback journal and a full sync, make each commit survive a crash or a power cut.
    """

    def __init__(self, path: Path, create: bool = False) -> None:
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        self._db = sqlite3.connect(uri, uri=True, timeout=1, check_same_thread=False)
        try:
            version, tables = (self._one("PRAGMA user_version"), self._one("SELECT count(*) FROM sqlite_master"))
            if create and not tables:
                self._db.executescript(SCHEMA)
            elif version != FORMAT:
                raise ValueError(f"has format {version}, and this Stillwell reads format {FORMAT}")
        except sqlite3.DatabaseError as error:
            self.close()
            if isinstance(error, sqlite3.OperationalError):
                raise
            raise ValueError("is damaged or not a journal; move it away to start a new one") from error

    def close(self) -> None:
        self._db.close()

    def _one(self, query: str) -> int:
        return int(self._db.execute(query).fetchone()[0] or 0)

    def _events(self, clause: str, *values: int) -> list[Message]:
        return [json.loads(text) for (text,) in self._db.execute(f"SELECT message FROM events {clause}", values)]

    def events(self, incident: int | None = None) -> list[Message]:
        return (
            self._events("ORDER BY id")
            if incident is None
            else self._events("WHERE incident = ? ORDER BY id", incident)
        )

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

    def recording(self, incident: int) -> bytes | None:
        row = self._db.execute("SELECT zlib_json FROM recordings WHERE incident = ?", (incident,)).fetchone()
        return zlib.decompress(row[0]) if row else None

    def write(self, events: Sequence[Message], delivered: int) -> None:
        rows = [(event["id"], event["incident"], event["event"], json.dumps(event)) for event in events]
        with self._db:
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
            self._db.execute("UPDATE delivery SET last = ?", (delivered,))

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
            while self._one("PRAGMA page_count") * self._one("PRAGMA page_size") > most_bytes:
                with self._db:
                    if not self._db.execute(deletion).rowcount:
                        break
