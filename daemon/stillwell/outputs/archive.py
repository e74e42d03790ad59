"""One thread stores the samples and the detector's memory, so that a slow or failing disk never holds up detection."""

import logging
import shutil
import threading
from collections import deque
from pathlib import Path

from stillwell.storage.archive import ARCHIVE, ArchiveFile
from stillwell.storage.chunks import Chunk, Entry, Layout
from stillwell.storage.database import FAULTS, is_damage, mend
from stillwell.storage.recording import Recording, parse_recording, recording_parts
from stillwell.units import DAY_S

log = logging.getLogger(__name__)

FLUSH_S = 5.0  # the most that kill -9 loses
CHUNK_VALUES, WAITING_VALUES = 50_000, 250_000  # samples times tags: packed together, and held while the disk fails
RESERVE = 50 * 2**20  # bytes of the disk that are left to the journal
FAILURES = *FAULTS, OSError, ValueError


class Archive:
    """Each flush is a chunk of its own, until enough of them have come to be packed as one."""

    def __init__(self, folder: Path, days: float, megabytes: float) -> None:
        self.path, self.days, self.megabytes = folder / ARCHIVE, days, megabytes
        self.fault: str | None = None
        self.lost = 0  # samples that were never written
        self._file: ArchiveFile | None = None
        self._waiting: deque[tuple[Layout, Entry]] = deque()
        self._memory: Recording | None = None
        self._stored: Recording | None = None
        self._layout: Layout | None = None
        self._loose: list[Entry] = []  # written, but not yet packed
        self._pieces: list[int] = []
        self._trimmed_to: tuple[float, float] | None = None
        self._stopping, self._flushing = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, name="archive", daemon=True)

    def _open(self) -> ArchiveFile:
        self._file = self._file or ArchiveFile(self.path, create=True)
        return self._file

    def recall(self) -> Recording | None:
        """What the last run knew. Call it before `start`."""
        try:
            content = self._open().memory()
            return parse_recording(content) if content else None
        except FAILURES as error:
            log.warning("%s: the detector starts afresh: %s", self.path, error)
            return None

    def _failed(self, error: Exception) -> None:
        """The file is opened afresh, since SQLite never writes to one that it once found read-only."""
        if self._file:
            self._file.close()
        self._file = None
        if is_damage(error) and mend(ArchiveFile, self.path):
            self._layout = None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._file:
            self._file.close()

    def add(self, layout: Layout, entry: Entry) -> None:
        if len(self._waiting) * len(layout.tags) >= WAITING_VALUES:
            self.lost += 1
        elif self.days:
            self._waiting.append((layout, entry))

    def remember(self, recording: Recording) -> None:
        self._memory = recording

    def check(self) -> None:
        """Writing to a damaged file would spread the damage."""
        with self._flushing:
            try:
                self._open().check()
            except FAILURES as error:
                self._failed(error)

    def _work(self) -> None:
        self.check()
        while not self._stopping.wait(FLUSH_S):
            self.flush()
        self.flush()

    def flush(self) -> None:
        with self._flushing:
            try:
                while self._waiting:
                    self._write()
                if self._trimmed_to != (limits := (self.days, self.megabytes)):
                    self._open().trim(self.days * DAY_S, self.megabytes * 2**20)
                    self._trimmed_to, self._layout = limits, self._layout if self.days else None
                if (memory := self._memory) is not self._stored and memory:
                    self._open().remember(recording_parts(memory))
                    self._stored = memory
                fault = None
            except FAILURES as error:
                fault = str(error)
                self._failed(error)
        if fault != self.fault:
            log.log(logging.ERROR if fault else logging.INFO, "%s: %s", self.path, fault or "written again")
        self.fault = fault

    def _write(self) -> None:
        """Some of the waiting samples. They stay waiting if it fails."""
        file, layout = self._open(), self._waiting[0][0]
        if shutil.disk_usage(self.path.parent).free < RESERVE:
            raise OSError("the disk is nearly full")
        if layout != self._layout:
            self._layout, self._loose, self._pieces = layout, [], []
        room, fresh = max(CHUNK_VALUES // len(layout.tags), 16) - len(self._loose), list[Entry]()
        while len(fresh) < min(room, len(self._waiting)) and self._waiting[len(fresh)][0] == layout:
            fresh.append(self._waiting[len(fresh)][1])
        if len(fresh) < room:
            self._pieces.append(file.add(layout, Chunk.of(layout, fresh)))
            self._loose += fresh
        else:
            file.add(layout, Chunk.of(layout, self._loose + fresh), self._pieces)
            self._loose, self._pieces = [], []
        for _ in fresh:
            self._waiting.popleft()
        if len(self._pieces) < 2:
            self._trimmed_to = None
