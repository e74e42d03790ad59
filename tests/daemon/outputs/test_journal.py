import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from helpers import FLIPS, eventually, flipped, judge, refusal, stillwell, tanks_run
from stillwell.core.pruning import Rule
from stillwell.core.values import Sample
from stillwell.errors import BadInput, Unavailable
from stillwell.outputs.journal import Journal
from stillwell.storage.detectors import load_detector
from stillwell.storage.incident import read_incidents
from stillwell.storage.journal import JOURNAL, JournalFile
from stillwell.storage.recording import Recording, parse_recording, recording_json


def event(change, alarm="blind", padding=0):
    times = dict.fromkeys(("time", "onset"), "2026-01-01T00:00Z")
    return {"event": change, "alarm": alarm, "check": "x" * padding, "tags": []} | times


def started(folder, send=None, most_bytes=1e9):
    journal = Journal(folder, most_bytes)
    journal.send = send
    journal.load()
    journal.start()
    return journal


def stored(folder):
    with closing(JournalFile(folder / JOURNAL)) as file:
        return file.latest(10**6)


class Disk:
    """A pragma makes SQLite fail as a full or read-only disk does, for the life of a connection."""

    pragma = None

    def connect(self, *arguments, real=sqlite3.connect, **more):
        connection = real(*arguments, **more)
        if self.pragma:
            connection.execute(f"PRAGMA {self.pragma}")
        return connection

    def fail(self, pragma, journal):
        self.pragma = pragma
        journal._file._db.execute(f"PRAGMA {pragma}")

    def mend(self):
        self.pragma = None


@pytest.fixture
def disk(monkeypatch):
    monkeypatch.setattr(sqlite3, "connect", (disk := Disk()).connect)
    return disk


def test_an_event_is_on_disk_before_it_is_sent(tmp_path):
    found = []
    journal = started(tmp_path, lambda sent: found.append(sent in stored(tmp_path)) or True)
    for change in ("raised", "updated", "cleared"):
        journal.add(event(change))
    journal.stop()
    assert found == [True] * 3


def test_undelivered_events_and_active_alarms_outlive_a_restart(tmp_path):
    sent = []
    journal = started(tmp_path, lambda e: e["id"] == 1)
    for each in (event("raised"), event("raised", "link_lost"), event("cleared")):
        journal.add(each)
    journal.stop()
    journal = started(tmp_path, lambda e: sent.append((e["id"], e["incident"])) or True)
    assert list(journal.standing) == ["link_lost"]
    eventually(lambda: len(sent) == 2)
    journal.add(event("cleared", "link_lost"))
    journal.stop()
    assert sent == [(2, 2), (3, 1), (4, 2)]


def test_a_full_disk_is_reported_stops_no_event_and_is_caught_up(tmp_path, disk):
    sent = []
    journal = started(tmp_path, lambda e: sent.append(e["id"]) or True)
    disk.fail("max_page_count = 1", journal)
    for _ in range(3):
        journal.add(event("raised", padding=50_000))
    eventually(lambda: sent == [1, 2, 3])
    assert "full" in journal.fault
    disk.mend()
    journal.add(event("cleared"))
    eventually(lambda: not journal.fault)
    journal.stop()
    assert [e["id"] for e in stored(tmp_path)] == sent == [1, 2, 3, 4]


def test_the_size_bound_drops_the_oldest_but_never_an_active_alarm(tmp_path):
    journal = started(tmp_path, most_bytes=2**20)
    journal.add(event("raised", "link_lost"))
    for _ in range(600):
        journal.add(event("raised", padding=1500))
        journal.add(event("cleared", padding=1500))
    journal.stop()
    ids = [e["id"] for e in stored(tmp_path)]
    assert (tmp_path / JOURNAL).stat().st_size <= 2**20
    assert ids == [1, *range(ids[1], 1202)]
    assert 200 < len(ids) < 1000


def test_two_daemons_cannot_share_a_journal(tmp_path):
    first = started(tmp_path)
    with pytest.raises(Unavailable, match="another daemon"):
        started(tmp_path)
    first.stop()


def test_a_journal_from_the_future_is_left_alone(tmp_path):
    started(tmp_path).stop()
    with closing(sqlite3.connect(tmp_path / JOURNAL)) as db:
        db.execute("PRAGMA user_version = 99")
    assert "has format 99" in refusal("alarms", tmp_path)
    with pytest.raises(BadInput, match="has format 99"):
        started(tmp_path)


def test_a_disk_that_is_read_only_for_a_while_loses_nothing_and_no_id_is_used_twice(tmp_path, disk, detector):
    sent = []
    journal = started(tmp_path, lambda e: sent.append(e["id"]) or True)
    disk.fail("query_only = 1", journal)
    for _ in range(2):  # the first run ends with its event unwritten, and the second starts on the bad disk
        journal.add(event("raised"))
        journal.stop()
        journal = started(tmp_path, journal.send)
    incident = journal.add(event("raised"))["id"]
    journal.record(incident, Recording("", Rule.RISK, (), detector.memory, []))
    eventually(lambda: len(sent) == 3)
    disk.mend()
    eventually(lambda: not journal.fault)
    journal.stop()
    assert len(set(sent)) == 3
    with closing(JournalFile(tmp_path / JOURNAL)) as file:
        assert ([each["id"] for each in file.latest(10**6)], bool(file.recording(incident))) == ([incident], True)
        assert file._one("PRAGMA synchronous") == 3


def test_a_journal_of_which_nothing_can_be_read_is_kept_aside_and_a_new_one_begins(tmp_path, caplog):
    journal = started(tmp_path)
    ids = [journal.add(event("raised"))["id"] for _ in range(5)]
    journal.stop()
    (tmp_path / JOURNAL).write_bytes(damaged := b"\xa5" * 30_000)
    journal = started(tmp_path)
    assert journal.add(event("raised"))["id"] not in ids
    journal.stop()
    assert (len(stored(tmp_path)), journal.fault) == (1, None)
    assert next(tmp_path.glob("*.damaged-*")).read_bytes() == damaged
    assert "is kept as" in caplog.text


def test_no_flipped_bit_loses_or_changes_an_event_or_an_alarm(tmp_path):
    journal = started(tmp_path / "sound")
    for change in ["raised", "cleared"] * 20 + ["raised"]:
        journal.add(event(change, padding=100))
    journal.stop()
    events, content = stored(tmp_path / "sound"), (tmp_path / "sound" / JOURNAL).read_bytes()
    for number, damaged in enumerate(flipped(content, FLIPS, 0)):
        (folder := tmp_path / str(number)).mkdir()
        (folder / JOURNAL).write_bytes(damaged)
        assert [each for incident in read_incidents(folder) for each in incident.events] == events
        journal = Journal(folder, 1e9)
        journal.load()
        journal.stop()
        assert (journal.standing, stored(folder), journal.fault) == ({"blind": events[-1]}, events, None)


def test_a_locked_journal_is_a_passing_fault_and_a_damaged_recording_costs_only_itself(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("stillwell.storage.database.PATIENCE_S", 0)
    journal = started(tmp_path)
    journal.add(event("raised"))
    journal.stop()
    with closing(sqlite3.connect(tmp_path / JOURNAL)) as db:
        db.executescript("INSERT INTO recordings VALUES (1, x'00ff'); BEGIN EXCLUSIVE")
        with pytest.raises(Unavailable, match="database is locked"):
            started(tmp_path)
    assert stillwell("alarms", tmp_path, "--export", 1, "--out", tmp_path).stdout.endswith("events.json\n")
    assert "is damaged" in caplog.text


def test_a_stored_memory_goes_on_exactly_as_the_original(detector, bundle):
    _, values = tanks_run(500, 11)
    values[150:, :3] += 0.1
    values[240:260, 42] = np.nan
    judge(detector, values[:250])
    twin = load_detector(bundle)
    twin.memory = parse_recording(recording_json(Recording("", Rule.RISK, (), detector.memory, []))).memory
    for ours, theirs in zip(judge(detector, values[250:]), judge(twin, values[250:]), strict=True):
        assert np.array_equal([ours.estimate, ours.sd], [theirs.estimate, theirs.sd])
        assert ours.alarms == theirs.alarms != ()


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": 1, "arrays": [], "recording": {"eval": ["1"]}}'])
def test_other_json_is_not_a_recording(content):
    with pytest.raises(ValueError, match="not an incident"):
        parse_recording(content)


@pytest.mark.parametrize("moment", [1e15, -1e15, float("inf")])
def test_a_recording_whose_time_is_no_date_is_refused(moment):
    sample = Sample(moment, np.zeros(1), np.zeros(1, np.int8), np.zeros(1))
    content = recording_json(Recording("", next(iter(Rule)), ("a",), (), [sample]))
    parse_recording(content.replace(json.dumps(moment).encode(), b"1e9"))
    with pytest.raises(ValueError, match="not an incident"):
        parse_recording(content)
