import sqlite3
from contextlib import closing

import numpy as np
import pytest

from helpers import eventually, judge, refusal, tanks_run
from stillwell.core.pruning import Rule
from stillwell.errors import BadInput, Unavailable
from stillwell.formats.journal import JOURNAL, JournalFile
from stillwell.formats.recording import Recording, parse_recording, recording_json
from stillwell.localizer import load_detector
from stillwell.outputs.journal import Journal


def event(change, alarm="blind", padding=0):
    return {"event": change, "alarm": alarm, "check": "x" * padding}


def started(folder, send=None, most_bytes=1e9):
    journal = Journal(folder, most_bytes)
    journal.send = send
    journal.load()
    journal.start()
    return journal


def stored(folder):
    with closing(JournalFile(folder / JOURNAL)) as file:
        return file.events()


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


def test_a_full_disk_is_reported_stops_no_event_and_is_caught_up(tmp_path):
    sent = []
    journal = started(tmp_path, lambda e: sent.append(e["id"]) or True)
    journal._file._db.execute("PRAGMA max_page_count = 1")  # SQLite then fails as it does on a full disk
    for _ in range(3):
        journal.add(event("raised", padding=50_000))
    eventually(lambda: sent == [1, 2, 3])
    assert "full" in journal.fault
    journal._file._db.execute("PRAGMA max_page_count = 100000")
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


def test_a_journal_from_the_future_or_a_stranger_is_left_alone(tmp_path):
    started(tmp_path).stop()
    with closing(sqlite3.connect(tmp_path / JOURNAL)) as db:
        db.execute("PRAGMA user_version = 99")
    assert "has format 99" in refusal("alarms", tmp_path)
    (tmp_path / JOURNAL).write_text("my notes" * 100)
    with pytest.raises(BadInput, match="not a Stillwell journal"):
        started(tmp_path)
    assert (tmp_path / JOURNAL).read_text() == "my notes" * 100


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
