"""The archive's file: every sample's readings and verdict, and the detector's last memory, in SQLite.

Chunks are read in the order in which they came, whatever their times say, and one that is damaged is passed over.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from stillwell.core.model import Floats
from stillwell.files.tables import columns
from stillwell.storage.chunks import Chunk, Layout, packed, unpacked
from stillwell.storage.database import Database, inflated
from stillwell.units import LAST_TIME
from stillwell.wire.messages import iso

ARCHIVE = "archive.sqlite"
SCHEMA = """
CREATE TABLE layouts (id INTEGER PRIMARY KEY, json TEXT UNIQUE);
CREATE TABLE chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, layout INTEGER, first REAL, last REAL, seconds REAL,
                     npz BLOB);
CREATE INDEX by_time ON chunks (last, first, seconds, layout);
CREATE TABLE memory (id INTEGER PRIMARY KEY, zlib_json BLOB);
"""
TRACE_CHUNKS, TRACE_BYTES = 200, 8 * 2**20


class Trace(NamedTuple):
    """Some tags over time, to be drawn. The other arrays have a column for each."""

    tags: Sequence[str]
    times: Floats
    measured: Floats
    expected: Floats
    margin: Floats
    skipped: Sequence[str] = ()  # what is damaged, in words


class Listing(NamedTuple):
    """Of one chunk."""

    first: float = math.inf  # of its times
    last: float = -math.inf
    seconds: float = math.inf  # that its samples stand for


class ArchiveFile(Database):
    schema = SCHEMA

    def __init__(self, path: Path, create: bool = False) -> None:
        super().__init__(path, create)
        self.skipped: dict[int, str] = {}  # the damaged chunks that have been met, each in words

    def add(self, layout: Layout, chunk: Chunk, replacing: Sequence[int] = ()) -> int:
        """Gives its number. It takes the place of those that it is `replacing` in one transaction."""
        content, text = packed(layout, chunk), layout.model_dump_json()
        span = float(chunk.times.min()), float(chunk.times.max()), len(chunk.times) * layout.period_s / layout.speed
        with self._db:
            self._db.executemany("DELETE FROM chunks WHERE id = ?", [(number,) for number in replacing])
            self._db.execute("INSERT OR IGNORE INTO layouts (json) VALUES (?)", (text,))
            shared = self._one("SELECT id FROM layouts WHERE json = ?", text)
            added = self._db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?)", (shared, *span, content))
        return added.lastrowid or 0

    def _listed(self, start: float = -math.inf, end: float = math.inf) -> dict[int, Listing]:
        """The chunks that may have samples in a period, in order. The table and its index both tell, as one may err."""
        found: dict[int, Listing] = {}
        for source in ("NOT INDEXED ORDER BY id", "INDEXED BY by_time ORDER BY last"):
            for number, first, last, seconds in self._scan(f"SELECT id, first, last, seconds FROM chunks {source}"):
                with suppress(TypeError):
                    if 0 <= first <= last < LAST_TIME and seconds > 0 and isinstance(number, int):
                        its = found.get(number, Listing())
                        found[number] = Listing(min(first, its.first), max(last, its.last), min(seconds, its.seconds))
        return {number: its for number, its in sorted(found.items()) if its.last >= start and its.first <= end}

    def trim(self, most_seconds: float, most_bytes: float) -> None:
        """The oldest go first. Age is counted in samples, so that a wrong clock deletes nothing."""
        listed = self._listed()
        seconds = sum(its.seconds for its in listed.values())
        most_bytes += self._one("SELECT length(zlib_json) FROM memory")
        for number, its in listed.items():
            seconds -= its.seconds
            if most_seconds and seconds < most_seconds and self.size() <= most_bytes:
                break
            with self._db:
                self._db.execute("DELETE FROM chunks WHERE id = ?", (number,))

    def span(self) -> tuple[float, float] | None:
        listed = self._listed().values()
        return (min(its.first for its in listed), max(its.last for its in listed)) if listed else None

    def _read(self, number: int, its: Listing) -> tuple[Layout, Chunk] | None:
        if row := self._row("chunks", number, "layout, npz"):
            (shared,) = self._row("layouts", row[0], "json") or ("",)
            with suppress(ValueError):
                return unpacked(row[1], shared)
        period = f"from {iso(its.first)} to {iso(its.last)}"
        self.skipped[number] = f"The archive's samples {period} are damaged, and are left out."
        return None

    def _forget_gone(self) -> None:
        """A chunk that the daemon has packed or trimmed meanwhile was not damaged."""
        listed = self._listed() if self.skipped else {}
        self.skipped = {number: words for number, words in self.skipped.items() if number in listed}

    def latest(self, start: float = -math.inf, end: float = math.inf) -> Iterator[tuple[Layout, Chunk]]:
        """The chunks with samples in a period, from the last that came, backwards."""
        for number, its in reversed(self._listed(start, end).items()):
            if (found := self._read(number, its)) and len((chunk := found[1].between(start, end)).times):
                yield found[0], chunk

    def chunks(self, start: float, end: float) -> Iterator[tuple[Layout, Chunk]]:
        """The samples of a period as they came. The daemon can go on writing between one chunk and the next."""
        done, last_time = set[int](), math.nan
        while fresh := {number: its for number, its in self._listed(start, end).items() if number not in done}:
            came_meanwhile = bool(done)
            done.update(fresh)
            for layout, chunk in filter(None, map(self._read, fresh, fresh.values())):
                # It may have been packed from pieces of which some were read.
                given = np.flatnonzero((chunk.times == last_time) & came_meanwhile).max(initial=-1) + 1
                last_time = chunk.times[-1]
                if len((chunk := chunk.rows(slice(given, None)).between(start, end)).times):
                    yield layout, chunk
        self._forget_gone()

    def trace(self, tags: Sequence[str], start: float, end: float) -> Trace:
        """Of a long period it reads chunks that are spread evenly, so that the time it takes is bounded."""
        listed = [*self._listed(start, end).items()]
        (size,) = (listed and self._row("chunks", listed[0][0], "ifnull(length(npz), 0)")) or (0,)
        count = min(len(listed), TRACE_CHUNKS, max(TRACE_BYTES // (size + 1), 2))
        chosen = np.linspace(0, len(listed) - 1, count).round().astype(int).tolist()
        parts = [(np.empty(0), *np.empty((3, 0, len(tags))))]
        for layout, whole in filter(None, (self._read(*listed[k]) for k in chosen)):
            chunk, sensors = whole.between(start, end), layout.tags[: layout.sensors]
            measured = columns(chunk.readings, layout.tags, tags)
            expected = columns(chunk.corrected + chunk.departure, sensors, tags)
            parts.append((chunk.times, measured, expected, columns(np.fmax(chunk.bound, chunk.margin), sensors, tags)))
        self._forget_gone()
        times, measured, expected, margin = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(times, kind="stable")
        return Trace(tags, times[order], measured[order], expected[order], margin[order], [*self.skipped.values()])

    def remember(self, parts: Iterable[bytes]) -> None:
        packer = zlib.compressobj(1)
        content = b"".join([*map(packer.compress, parts), packer.flush()])
        with self._db:
            self._db.execute("REPLACE INTO memory VALUES (1, ?)", (content,))

    def memory(self) -> bytes | None:
        row = self._db.execute("SELECT zlib_json FROM memory").fetchone()
        return inflated(row[0]) if row else None

    def salvage(self, damaged: Self) -> None:
        """Of a chunk that cannot be read, the period is kept, so that it is still told."""
        for table in ("layouts", "memory"):
            self._copy(damaged, table)
        with self._db:
            for number, its in damaged._listed().items():
                layout, content = damaged._row("chunks", number, "layout, npz") or (0, b"")
                self._db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", (number, layout, *its, content))
