"""Reads a period of the archive: as arrays, or into the files that `stillwell archive` writes."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stillwell.core.model import Floats, Mask
from stillwell.core.values import ATTACK_ALARMS, Codes
from stillwell.files.access import staging
from stillwell.files.own import FileKind, as_file, check_free
from stillwell.files.tables import as_text, columns, headings, time_heading
from stillwell.storage.archive import ARCHIVE, ArchiveFile
from stillwell.storage.chunks import KINDS, MAINTAINED, NEAR, SUSPECT, Chunk, Layout
from stillwell.storage.database import opened
from stillwell.storage.logbook import Period
from stillwell.storage.replay_result import WORDS, grades, numbers, stamps
from stillwell.wire.messages import iso

MOST_VALUES = 60_000_000  # samples times tags that are read at once; of a longer period, the latest
VOTING = 9  # of the last samples, whose median tells the time


def in_order(times: Floats) -> Floats:
    """The most of these times that are in order stay, and each of the others is put between its neighbours."""
    if (np.diff(times) >= 0).all():
        return times
    ends, ending_rows, before = list[float](), list[int](), list[int]()  # of the best run of each length so far
    for row, time in enumerate(times.tolist()):
        length = bisect_right(ends, time)
        before.append(ending_rows[length - 1] if length else -1)
        ends[length : length + 1], ending_rows[length : length + 1] = [time], [row]
    rows = [ending_rows[-1]]
    while before[rows[-1]] >= 0:
        rows.append(before[rows[-1]])
    return np.asarray(np.interp(np.arange(len(times)), rows[::-1], times[rows[::-1]]))


class Past(NamedTuple):
    """A row for each sample that was kept, as they came, with none for the times when the daemon was not running."""

    tags: tuple[str, ...]
    layout: Layout  # the latest
    times: Floats  # as the clock had them
    readings: Floats
    flags: Codes
    alarms: Mask  # by KINDS
    course: Floats  # the times, in order
    skipped: list[str]  # what is damaged, in words

    @property
    def resolution(self) -> Floats:
        """Of each tag, as it was last read."""
        return columns(np.array(self.layout.resolution), self.layout.tags, self.tags, 0)

    @property
    def steps(self) -> Floats:
        """The periods from each row's predecessor."""
        return np.asarray(np.diff(self.course, prepend=self.course[0]) * self.layout.speed / self.layout.period_s)


def _some(file: ArchiveFile, chunks: Iterator[tuple[Layout, Chunk]]) -> Iterator[tuple[Layout, Chunk]]:
    """Raises ValueError if there are none."""
    if not (first := next(chunks, None)):
        if not (span := file.span()):
            raise ValueError("holds no samples yet")
        cause = f"has no sample in that period; it runs from {iso(span[0])} to {iso(span[1])}."
        raise ValueError(" ".join([cause, *file.skipped.values()]))
    yield first
    yield from chunks


def last_time(state_dir: Path, period: Period) -> float:
    """About that of the period's last sample, even if its own is wrong."""
    with opened(ArchiveFile, state_dir / ARCHIVE) as file:
        chunks = _some(file, file.latest(*period))
        times = (time for _, chunk in chunks for time in chunk.times[::-1])
        return float(np.quantile([*islice(times, VOTING)], 0.5, method="lower"))


def read_past(state_dir: Path, period: Period, tags: Sequence[str]) -> Past:
    """Only the samples that were taken at the latest period."""
    parts, count = deque[tuple[NDArray[Any], ...]](), 0
    with opened(ArchiveFile, state_dir / ARCHIVE) as file:
        latest, _ = next(_some(file, file.latest(*period)))
        for layout, chunk in file.chunks(*period):
            if (layout.period_s, layout.speed) == (latest.period_s, latest.speed):
                readings, flags = columns(chunk.readings, layout.tags, tags), columns(chunk.flags, layout.tags, tags, 0)
                parts.append((chunk.times, readings, flags, chunk.alarms))
                count += readings.size
            while count > MOST_VALUES:
                count -= parts.popleft()[1].size
    times, readings, flags, alarms = map(np.concatenate, zip(*parts, strict=True))
    return Past(tuple(tags), latest, times, readings, flags, alarms, in_order(times), [*file.skipped.values()])


def _named(flags: Mask, names: Sequence[str]) -> pl.Series:
    kinds, which = np.unique(flags, axis=0, return_inverse=True)
    texts = [as_text("|".join(np.compress(row, np.array(names)))) or None for row in kinds]
    return pl.Series(texts, dtype=pl.String).gather(which.ravel())


def _verdicts(layout: Layout, chunk: Chunk) -> dict[str, pl.Series]:
    """Named as in a replay's result."""
    attacked, sensors = chunk.alarms[:, [KINDS.index(kind) for kind in ATTACK_ALARMS]], layout.tags[: layout.sensors]
    found = {"alarm": pl.Series(attacked.sum(axis=1).clip(max=1)), "quality": WORDS.gather(chunk.quality)}
    found |= {"suspects": _named(chunk.flags & SUSPECT != 0, layout.tags), "alarms": _named(chunk.alarms, KINDS)}
    for name, flag in (("near", NEAR), ("maintenance", MAINTAINED)):
        found[name] = _named(chunk.flags & flag != 0, layout.tags)
    for kind, names, values, digits in (
        ("estimate", layout.states, chunk.estimate, 7),
        ("sd", layout.states, chunk.sd, 2),
        ("corrected", sensors, chunk.corrected, 9),
        ("expected", sensors, chunk.corrected + chunk.departure, 7),
        ("bound", sensors, chunk.bound, 2),
    ):
        found |= numbers(kind, names, values, digits)
    return found | grades(sensors, chunk.sensor_qualities)


def _verdict_names(layout: Layout) -> list[str]:
    sensors = layout.tags[: layout.sensors]
    groups = [("estimate", layout.states), ("sd", layout.states)]
    groups += [(kind, sensors) for kind in ("corrected", "expected", "bound", "quality")]
    return ["alarm", "quality", "suspects", "alarms", "near", "maintenance"] + [
        f"{k}.{x}" for k, names in groups for x in names
    ]


def export(state_dir: Path, period: Period, out: Path) -> list[str]:
    """The readings go to `out`, and the verdicts to a file beside it. Gives what to tell the user."""
    beside, count, origin = as_file(out).with_name(f"{out.stem}-verdicts.csv"), 0, None
    check_free(out, FileKind.READINGS, (beside, FileKind.RESULT))
    with opened(ArchiveFile, state_dir / ARCHIVE) as file, staging(out.parent) as scratch:
        layouts = list(dict.fromkeys(layout for layout, _ in _some(file, file.chunks(*period))))
        tags = list(dict.fromkeys(tag for layout in layouts for tag in layout.tags))
        rates = {tag for layout in layouts for tag in layout.totalizers}
        names = list(dict.fromkeys(name for layout in layouts for name in _verdict_names(layout)))
        with (scratch / out.name).open("wb") as readings, (scratch / beside.name).open("wb") as verdicts:
            for layout, chunk in file.chunks(*period):
                origin = origin or float(chunk.times[0])
                times = stamps(
                    origin + (chunk.times - origin) * layout.speed
                )  # a rehearsal is slowed to the plant's pace
                values = columns(chunk.readings, layout.tags, tags)
                frame = pl.DataFrame(values, headings(tags, rates), orient="row", nan_to_null=True)
                frame.insert_column(0, times.alias(time_heading(tags))).write_csv(readings, include_header=not count)
                found, blank = _verdicts(layout, chunk), pl.repeat(None, len(times), eager=True)
                frame = pl.DataFrame({"time": times} | {name: found.get(name, blank) for name in names})
                frame.write_csv(verdicts, include_header=not count)
                count += len(times)
    written = f"{out}: {count} samples of {len(tags)} tags, for `replay` and `learn`", f"{beside}: their verdicts"
    return [*written, *file.skipped.values()]
