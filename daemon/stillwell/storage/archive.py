"""The archive's file: every sample's readings and verdict, and the detector's last memory, in SQLite."""

import io
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import Floats, Mask, Model
from stillwell.core.values import AlarmKind, Codes, Sample, Verdict
from stillwell.files.access import Strict
from stillwell.files.tables import columns
from stillwell.storage.database import Database, inflated

ARCHIVE = "archive.sqlite"
SCHEMA = """
CREATE TABLE layouts (id INTEGER PRIMARY KEY, json TEXT UNIQUE);
CREATE TABLE chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, layout INTEGER, first REAL, last REAL, seconds REAL,
                     npz BLOB);
CREATE INDEX by_time ON chunks (last, first, seconds, layout);
CREATE TABLE memory (id INTEGER PRIMARY KEY, zlib_json BLOB);
"""
KINDS = tuple(AlarmKind)
SUSPECT, NEAR, MAINTAINED = 1, 2, 4  # a tag's flags
TRACE_CHUNKS, TRACE_BYTES = 200, 8 * 2**20
Singles = NDArray[np.float32]


class Layout(Strict):
    """What the columns of a chunk are."""

    tags: tuple[str, ...]  # the model's, and then the site's others
    sensors: int  # of the first tags
    states: tuple[str, ...]  # none where they are the sensors
    resolution: tuple[float, ...]
    totalizers: tuple[str, ...] = ()  # of which the rate is kept
    period_s: float
    speed: float
    bundle_sha256: str


class Entry(NamedTuple):
    sample: Sample  # of all the layout's tags, as they were read
    maintained: Mask
    verdict: Verdict


class Trace(NamedTuple):
    """Some tags over time, to be drawn. The other arrays have a column for each."""

    tags: Sequence[str]
    times: Floats
    measured: Floats
    expected: Floats
    margin: Floats


class Chunk(NamedTuple):
    """Each has a row for each sample."""

    times: Floats
    readings: Floats
    flags: Codes
    quality: Codes
    alarms: Mask  # by KINDS
    kept: Mask
    replaced: Singles  # the corrected value, unless the reading was kept
    departure: Singles  # the expected value less the corrected one
    bound: Singles
    margin: Singles  # where there is no bound
    sensor_qualities: Codes
    estimate: Singles
    sd: Singles

    @classmethod
    def of(cls, layout: Layout, entries: Sequence[Entry]) -> "Chunk":
        def each(field: str) -> NDArray[Any]:
            return np.array([getattr(entry.verdict, field) for entry in entries])

        told = {
            alarms: _flags(layout, verdict)
            for alarms, verdict in {e.verdict.alarms: e.verdict for e in entries}.items()
        }
        flags, alarms = map(np.array, zip(*(told[entry.verdict.alarms] for entry in entries), strict=True))
        kept, corrected, states = each("kept"), each("corrected"), slice(len(layout.states))
        readings = np.array([entry.sample.values for entry in entries])
        return cls(
            np.array([entry.sample.time for entry in entries]),
            np.where(readings == readings.round(6), readings, _rounded(readings, 32)),  # exact, or to nine digits
            (flags | MAINTAINED * np.array([entry.maintained for entry in entries])).astype(np.int8),
            each("quality").astype(np.int8),
            alarms,
            kept,
            np.where(kept, np.nan, corrected).astype(np.float32),
            _coarse(each("expected") - corrected),
            _coarse(bound := each("bound")),
            _coarse(np.where(np.isnan(bound), each("margin"), np.nan)),
            each("sensor_qualities"),
            each("estimate")[:, states].astype(np.float32),
            _coarse(each("sd")[:, states]),
        )

    @property
    def corrected(self) -> Floats:
        return np.asarray(np.where(self.kept, self.readings[:, : self.kept.shape[1]], self.replaced))

    def rows(self, which: Mask) -> "Chunk":
        return Chunk._make(part[which] for part in self)


def layout_for(
    model: Model, steps: dict[str, float], totalizers: tuple[str, ...], speed: float, bundle_sha256: str
) -> Layout:
    """`steps` has the resolution of each tag that is read, in their order."""
    states = () if model.relates_readings else model.states
    return Layout(
        tags=tuple(steps), sensors=len(model.sensors), states=states, resolution=tuple(steps.values()),
        totalizers=totalizers, period_s=model.period_s, speed=speed, bundle_sha256=bundle_sha256,
    )  # fmt: skip


def _flags(layout: Layout, verdict: Verdict) -> tuple[Codes, list[bool]]:
    near, kinds = [tag for alarm in verdict.alarms for tag in alarm.near], {alarm.kind for alarm in verdict.alarms}
    flags = SUSPECT * np.isin(layout.tags, verdict.suspects) + NEAR * np.isin(layout.tags, near)
    return flags.astype(np.int8), [kind in kinds for kind in KINDS]


def _rounded(values: Floats, bits: int) -> Floats:
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.round(fraction * 2**bits) / 2**bits, exponent))


def _coarse(values: Floats) -> Singles:
    """To within 1%, which packs to a third of the size."""
    return _rounded(values, 7).astype(np.float32)


class ArchiveFile(Database):
    def __init__(self, path: Path, create: bool = False) -> None:
        super().__init__(path, SCHEMA if create else None)

    def add(self, layout: Layout, chunk: Chunk, replacing: Sequence[int] = ()) -> int:
        """Gives its number. It takes the place of those that it is `replacing` in one transaction."""
        content, text = io.BytesIO(), layout.model_dump_json()
        np.savez_compressed(
            content,
            allow_pickle=False,
            **{name: np.ascontiguousarray(part.T) for name, part in chunk._asdict().items()},
        )
        span = float(chunk.times.min()), float(chunk.times.max()), len(chunk.times) * layout.period_s / layout.speed
        with self._db:
            self._db.executemany("DELETE FROM chunks WHERE id = ?", [(number,) for number in replacing])
            self._db.execute("INSERT OR IGNORE INTO layouts (json) VALUES (?)", (text,))
            return self._one(
                "INSERT INTO chunks SELECT NULL, id, ?, ?, ?, ? FROM layouts WHERE json = ? RETURNING id",
                *span, content.getvalue(), text,
            )  # fmt: skip

    def trim(self, most_seconds: float, most_bytes: float) -> None:
        """The oldest go first. Age is counted in samples, so that a wrong clock deletes nothing."""
        seconds = self._db.execute("SELECT total(seconds) FROM chunks").fetchone()[0]
        while oldest := self._db.execute("SELECT id, seconds FROM chunks ORDER BY id LIMIT 1").fetchone():
            seconds -= oldest[1]
            if seconds < most_seconds and self.size() <= most_bytes:
                break
            with self._db:
                self._db.execute("DELETE FROM chunks WHERE id = ?", oldest[:1])

    def layouts(self, start: float, end: float) -> list[Layout]:
        """Those of the chunks in this period, from the earliest to the latest."""
        query = """SELECT json FROM layouts JOIN chunks ON layout = layouts.id WHERE last >= ? AND first <= ?
                   GROUP BY layout ORDER BY max(last)"""
        return [Layout.model_validate_json(text) for (text,) in self._db.execute(query, (start, end))]

    def span(self) -> tuple[float, float] | None:
        first, last = self._db.execute("SELECT min(first), max(last) FROM chunks").fetchone()
        return None if first is None else (first, last)

    def chunks(self, start: float, end: float) -> Iterator[tuple[Layout, Chunk]]:
        """In order of time, with each time once. The daemon can go on writing between one chunk and the next."""
        query = """SELECT json, npz FROM chunks JOIN layouts ON layout = layouts.id WHERE last > ? AND first <= ?
                   ORDER BY last LIMIT 1"""
        done = np.nextafter(start, -np.inf)
        while found := self._db.execute(query, (done, end)).fetchall():
            with np.load(io.BytesIO(found[0][1])) as parts:
                chunk = Chunk._make(parts[name].T for name in Chunk._fields)
            latest = np.maximum.accumulate(np.append(done, chunk.times))
            if len((chunk := chunk.rows((chunk.times > latest[:-1]) & (chunk.times <= end))).times):
                yield Layout.model_validate_json(found[0][0]), chunk
            done = latest[-1]

    def trace(self, tags: Sequence[str], start: float, end: float) -> Trace:
        """Of a long period it reads chunks that are spread evenly, so that the time it takes is bounded."""
        query = "SELECT id FROM chunks WHERE last >= ? AND first <= ? ORDER BY last"
        ids = [number for (number,) in self._db.execute(query, (start, end)).fetchall()]
        size = self._one("SELECT length(npz) FROM chunks WHERE id = ?", ids[0]) + 1 if ids else 1
        count, layouts = min(len(ids), TRACE_CHUNKS, max(TRACE_BYTES // size, 2)), dict[int, Layout]()
        parts = [(np.empty(0), *np.empty((3, 0, len(tags))))]
        for k in np.linspace(0, len(ids) - 1, count).round().astype(int).tolist():
            for number, content in self._db.execute(
                "SELECT layout, npz FROM chunks WHERE id = ?", (ids[k],)
            ).fetchall():
                if number not in layouts:
                    text = self._db.execute("SELECT json FROM layouts WHERE id = ?", (number,)).fetchall()[0][0]
                    layouts[number] = Layout.model_validate_json(text)
                names, m = layouts[number].tags, layouts[number].sensors
                with np.load(io.BytesIO(content)) as stored:
                    times, readings = stored["times"], stored["readings"].T
                    margin = np.fmax(stored["bound"], stored["margin"]).T
                    expected = np.where(stored["kept"].T, readings[:, :m], stored["replaced"].T) + stored["departure"].T
                rows = (times >= start) & (times <= end)
                tables = (readings, names), (expected, names[:m]), (margin, names[:m])
                parts.append((times[rows], *(columns(table[rows], its, tags) for table, its in tables)))
        return Trace(tags, *map(np.concatenate, zip(*parts, strict=True)))

    def remember(self, content: bytes) -> None:
        with self._db:
            self._db.execute("REPLACE INTO memory VALUES (1, ?)", (zlib.compress(content, 1),))

    def memory(self) -> bytes | None:
        row = self._db.execute("SELECT zlib_json FROM memory").fetchone()
        return inflated(row[0]) if row else None
