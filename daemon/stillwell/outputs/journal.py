"""One thread writes each alarm event to the journal, and only then hands it to the broker."""

import fcntl
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stillwell.errors import Unavailable
from stillwell.files.access import blaming
from stillwell.storage.database import FAULTS, is_damage, mend
from stillwell.storage.journal import JOURNAL, JournalFile
from stillwell.storage.logbook import Maintenance
from stillwell.storage.recording import Recording, recording_json
from stillwell.wire.messages import Message

log = logging.getLogger(__name__)

RECENT_EVENTS = 200  # kept for the page
UNWRITTEN_EVENTS, UNWRITTEN_RECORDINGS = 10_000, 10  # held in memory while the disk fails
RESERVED_IDS = 1000  # ahead of the last one written, for events that the disk then fails to take
LOOK_S, BROKER_RETRY_S = 1.0, 0.1  # between looks at the logbook and at a failing disk; at a broker that is away
CHECK_S = 3600  # between checks of the whole file
FAILURES = *FAULTS, OSError, ValueError, Unavailable

Send = Callable[[Message], bool]  # tells whether the broker has the event; if not, it is offered again


class Journal:
    """A failing disk loses the record, but stops neither detection nor publishing, and shows in `fault`.

    No id is used twice. Ids are reserved on disk before they are needed, and where that fails they come from the clock.
    """

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self.path, self.most_bytes = folder / JOURNAL, most_bytes
        self.send: Send | None = None
        self.fault: str | None = None
        self.lost = 0  # events that were never written
        self.recent: deque[Message] = deque(maxlen=RECENT_EVENTS)
        self.standing: dict[str, Message] = {}  # the last event of each active alarm
        self._planned: dict[int, Maintenance] = {}  # that had not ended at the last look
        self._over: set[int] = set()  # of those
        self._file: JournalFile | None = None
        self._lock: int | None = None
        self._inbox: deque[Message | tuple[int, Recording]] = deque()
        self._unwritten: deque[Message] = deque(maxlen=UNWRITTEN_EVENTS)
        self._recordings: dict[int, Recording] = {}
        self._delivered = self._noted = self._last = self._reserved = 0
        self._numbering = threading.Lock()
        self._news, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="journal", daemon=True)

    def load(self) -> None:
        """Claim the folder, and read where the last run stopped."""
        self.check()
        with blaming(self.path):
            try:
                self._read()
            except (*FAULTS, OSError) as error:
                if not is_damage(error) and self.path.exists() and self.path.stat().st_size:
                    raise Unavailable(f"{self.path}: cannot be read: {error}") from error  # or alarms are forgotten
                self._failed(error)
        self._write()

    def check(self) -> None:
        """Mend the file if it is damaged."""
        try:
            self._open().check()
        except FAILURES as error:
            if is_damage(error):
                self._failed(error)

    def _read(self) -> None:
        file = self._open()
        self.recent.extend(file.latest(RECENT_EVENTS))
        self.standing = {event["alarm"]: event for event in file.standing()}
        self._delivered = self._noted = file.delivered()
        self._reserved = file.reserved()
        self._last = max(self._last, self._reserved)
        self.look()

    def _failed(self, error: Exception) -> None:
        """The file is opened afresh, since SQLite never writes to one that it once found read-only."""
        self._report(error)
        if self._file:
            self._file.close()
        self._file = None
        if is_damage(error) and mend(JournalFile, self.path):
            known = {each["id"]: each for each in [*self.standing.values(), *self.recent.copy(), *self._unwritten]}
            self._unwritten.clear()
            self._unwritten.extend(known[number] for number in sorted(known))
            self._skip_to_clock()

    def _skip_to_clock(self) -> None:
        with self._numbering:
            self._last = max(self._last, time.time_ns() // 10**6)

    def start(self) -> None:
        """Set `send` first, or the waiting events count as delivered."""
        self._thread.start()

    def _open(self) -> JournalFile:
        if self._lock is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.path.parent, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                raise Unavailable(
                    f"another daemon is using {self.path.parent}; each site needs its own state_dir"
                ) from None
            self._lock = lock
        self._file = self._file or JournalFile(self.path, create=True)
        return self._file

    def stop(self) -> None:
        self._stopping = True
        self._news.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._reserved > self._last:
            self._write(ahead=0)
        if self._file:
            self._file.close()
        if self._lock is not None:
            os.close(self._lock)

    def add(self, event: Message) -> Message:
        """Number it, and queue it. An incident takes the number of the event that raised it."""
        if self.fault and self._last >= self._reserved:
            self._skip_to_clock()
        with self._numbering:
            self._last = number = self._last + 1
        opened = self.standing.pop(event["alarm"], {})
        event = {"id": number, "incident": opened.get("incident", number)} | event
        if event["event"] != "cleared":
            self.standing[event["alarm"]] = event
        self.recent.append(event)
        self._inbox.append(event)
        self._news.set()
        return event

    def record(self, incident: int, recording: Recording) -> None:
        self._inbox.append((incident, recording))
        self._news.set()

    def look(self) -> None:
        """Take in what `stillwell maintenance` has written, and note what is over."""
        with suppress(*FAULTS):  # the last look stands
            if file := self._file:
                self._planned = file.unended()
                self.maintenance(time.time())
                if over := self._over.intersection(self._planned):
                    file.end(over)

    def maintenance(self, now: float) -> dict[str, Maintenance]:
        """What has once been over stays so, whatever the clock says later."""
        planned = self._planned
        self._over.update([number for number, work in planned.items() if now >= work.end])
        return {work.tag: work for number, work in planned.items() if work.under_way(now) and number not in self._over}

    def _report(self, error: Exception | None) -> None:
        fault = str(error) if error else None
        if fault != self.fault:
            log.log(logging.ERROR if fault else logging.INFO, "%s: %s", self.path, fault or "written again")
        self.fault = fault

    def _work(self) -> None:
        waiting = True  # events may be left from the last run
        checked_at = time.monotonic()
        while True:
            self._news.wait(BROKER_RETRY_S if waiting else LOOK_S)
            self._news.clear()
            last_round = self._stopping
            while self._inbox:
                if isinstance(item := self._inbox.popleft(), dict):
                    self.lost += len(self._unwritten) == UNWRITTEN_EVENTS
                    self._unwritten.append(item)
                elif item[0] in self._recordings or len(self._recordings) < UNWRITTEN_RECORDINGS:
                    self._recordings[item[0]] = item[1]
            if time.monotonic() > checked_at + CHECK_S:
                checked_at = time.monotonic()
                self.check()
            self._write()
            waiting = self._deliver()
            self.look()
            if not self.fault:
                self._write()
            if last_round:
                return

    def _write(self, ahead: int = RESERVED_IDS) -> None:
        reserved, waiting = self._last + ahead, self._unwritten or self._recordings or self._noted < self._delivered
        if not (waiting or self.fault or reserved != self._reserved):
            return
        try:
            file = self._open()
            file.write(self._unwritten, self._delivered, reserved)
            self._noted, self._reserved = self._delivered, reserved
            self._unwritten.clear()
            for incident, recording in list(self._recordings.items()):
                file.record(incident, recording_json(recording))
                del self._recordings[incident]
            file.trim(self.most_bytes)
        except FAILURES as error:
            self._failed(error)
        else:
            self._report(None)

    def _deliver(self) -> bool:
        """In order, and one at a time. Tells whether an event is left waiting for the broker."""
        while True:
            try:
                stored = self._open().after(self._delivered)
            except FAILURES as error:
                self._failed(error)
                stored = []
            events = stored or [event for event in self._unwritten if event["id"] > self._delivered]
            if not events:
                return False
            if self.send and not self.send(events[0]):
                return True
            self._delivered = events[0]["id"]
