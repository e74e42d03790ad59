"""The journal's file: alarm events, a recording of each incident, and the logbook, in SQLite.

Each event is stored twice, and its copy has a checksum, so no one fault of the disk loses or changes it.
"""

import json
import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from stillwell.storage import logbook
from stillwell.storage.database import Database, inflated, passing_damage
from stillwell.storage.logbook import Finding, Maintenance
from stillwell.wire.messages import Message, alarm_of, seconds_of

log = logging.getLogger(__name__)

JOURNAL = "journal.sqlite"
SCHEMA = """
CREATE TABLE events (id INTEGER PRIMARY KEY, incident INTEGER, event TEXT, message TEXT);
CREATE INDEX by_incident ON events (incident);
CREATE TABLE recordings (incident INTEGER PRIMARY KEY, zlib_json BLOB);
CREATE TABLE delivery (last INTEGER);
"""
LATER_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS copies (id INTEGER PRIMARY KEY, zlib_json BLOB);
CREATE TABLE IF NOT EXISTS reserved (id INTEGER);
{logbook.SCHEMA}"""
ENDED = "SELECT incident FROM events WHERE event = 'cleared'"
STANDING = f"SELECT max(id) FROM events WHERE incident NOT IN ({ENDED}) GROUP BY incident"
Entry = TypeVar("Entry", Finding, Maintenance)
ADAPTERS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (Finding, Maintenance)}


def _event(text: Any, copy: Any) -> Message | None:
    """By its copy, or else by its text if that is sound."""
    with suppress(ValueError):
        copied: Message = json.loads(inflated(copy))
        return copied
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        event: Message = json.loads(text)
        alarm_of(event), seconds_of(event["time"])
        if isinstance(event["id"] + event["incident"], int) and event["event"] in ("raised", "updated", "cleared"):
            return event
    return None


def _columns(event: Message) -> tuple[int, int, str, str]:
    return event["id"], event["incident"], event["event"], json.dumps(event)


class JournalFile(Database):
    schema, later_schema = SCHEMA, LATER_SCHEMA

    def _rows(self, clause: str, *values: int | str) -> sqlite3.Cursor:
        copy = "(SELECT zlib_json FROM copies WHERE copies.id = events.id)" if self._has("copies") else "NULL"
        return self._db.execute(f"SELECT id, incident, event, message, {copy} FROM events {clause}", values)

    def _events(self, clause: str, *values: int | str) -> list[Message]:
        events = [_event(text, copy) for *_, text, copy in self._rows(clause, *values).fetchall()]
        if not all(events):
            raise sqlite3.DatabaseError("an event cannot be read")
        return list(filter(None, events))

    def check(self) -> None:
        super().check()
        for *columns, copy in self._rows(""):
            event = _event(columns[-1], None) if copy is None else _event(None, copy)
            if not event or _columns(event) != tuple(columns):
                raise sqlite3.DatabaseError("an event differs from its copy")
        # SQLite's own check passes some entries of an index that a query then fails on.
        self._db.execute("SELECT id FROM events INDEXED BY by_incident ORDER BY incident").fetchall()

    def salvage(self, damaged: Self) -> None:
        events, has_copies = dict[int, Message](), damaged._has("copies")
        for number in sorted(damaged._numbers("events") | damaged._numbers("copies")):
            (text,) = damaged._row("events", number, "message") or (None,)
            (copy,) = (has_copies and damaged._row("copies", number, "zlib_json")) or (None,)
            if event := _event(text, copy):
                events[event["id"]] = event
            elif text or copy:
                log.warning("the journal's event %d is damaged, and is left out", number)
        delivered, reserved = max(events, default=0), 0
        with passing_damage():
            delivered = damaged.delivered()
        with passing_damage():
            reserved = damaged.reserved()
        self.write([*events.values()], delivered, reserved)
        for table in ("recordings", "findings", "maintenance", "ended"):
            self._copy(damaged, table)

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
        return min(self._one("SELECT last FROM delivery"), self._one("SELECT max(id) FROM events"))

    def reserved(self) -> int:
        """The highest id that may have been published, whether or not its event was written."""
        ahead = self._one("SELECT * FROM reserved") if self._has("reserved") else 0
        return max(self._one("SELECT max(id) FROM events"), ahead)

    def recording(self, incident: int) -> bytes | None:
        row = self._db.execute("SELECT zlib_json FROM recordings WHERE incident = ?", (incident,)).fetchone()
        return inflated(row[0]) if row else None

    def _extend(self) -> None:
        """Give a journal from an earlier version the tables that it lacks."""
        if not (self._has("copies") and self._has("ended")):
            events = self._events("")
            self._db.executescript(f"BEGIN; {LATER_SCHEMA}")
            with self._db:
                self._store(events)

    def _store(self, events: Sequence[Message]) -> None:
        rows = list(map(_columns, events))
        self._db.executemany("REPLACE INTO events VALUES (?, ?, ?, ?)", rows)
        copies = [(number, zlib.compress(text.encode())) for number, _, _, text in rows]
        self._db.executemany("REPLACE INTO copies VALUES (?, ?)", copies)

    def write(self, events: Sequence[Message], delivered: int, reserved: int) -> None:
        self._extend()
        with self._db:
            self._store(events)
            self._db.execute("REPLACE INTO delivery (rowid, last) VALUES (1, ?)", (delivered,))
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
                    self._db.execute("DELETE FROM copies WHERE id NOT IN (SELECT id FROM events)")

    def _logged(self, table: str, kind: type[Entry]) -> dict[int, Entry]:
        """By their rows' numbers."""
        found, adapter = {}, ADAPTERS[kind]
        for number, *row in self._scan(f"SELECT rowid, * FROM {table} ORDER BY rowid") if self._has(table) else ():
            with suppress(ValidationError):  # it is damaged
                found[number] = adapter.validate_python(tuple(row), strict=True)
        return dict(sorted(found.items()))

    def findings(self) -> dict[int, Finding]:
        return {each.incident: each for each in self._logged("findings", Finding).values()}

    def maintenance(self) -> list[Maintenance]:
        """All that there has been."""
        return [*self._logged("maintenance", Maintenance).values()]

    def unended(self) -> dict[int, Maintenance]:
        """By their numbers: the maintenance that nobody has yet seen to be over."""
        ended = self._numbers("ended")
        return {
            number: work for number, work in self._logged("maintenance", Maintenance).items() if number not in ended
        }

    def end(self, numbers: Iterable[int]) -> None:
        """This maintenance is over, whatever the clock says later."""
        self._extend()
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO ended VALUES (?)", [(number,) for number in numbers])

    def mark(self, finding: Finding) -> None:
        self._extend()
        with self._db:
            self._db.execute("INSERT INTO findings VALUES (?, ?, ?, ?, ?)", finding)

    def maintain(self, now: float, ended: Sequence[str], begun: Sequence[Maintenance] = ()) -> None:
        self._extend()
        over = [(number,) for number, work in self.unended().items() if work.tag in ended]
        with self._db:
            cuts = [(now, number) for (number,) in over]
            self._db.executemany("UPDATE maintenance SET end = max(min(end, ?), start) WHERE rowid = ?", cuts)
            self._db.executemany("INSERT OR IGNORE INTO ended VALUES (?)", over)
            self._db.executemany("INSERT INTO maintenance VALUES (?, ?, ?, ?, ?)", begun)
