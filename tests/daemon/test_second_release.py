"""What the second release stored opens whole."""

import csv
import gzip
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import waterworks
from helpers import judge, stillwell, tanks_run
from shifts import DAY, Daemon
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.recording import read_recording, recording_json

RELEASED = Path(__file__).parents[1] / "released/second"


def unpacked(name, folder):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(gzip.decompress((RELEASED / f"{name}.gz").read_bytes()))
    return folder / name


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def as_it_ran():
    values = waterworks.town(5 * DAY, 1)
    values[DAY : 2 * DAY, 4] += 1.5
    values[4 * DAY :, 1] -= 1
    return values


@pytest.mark.parametrize(("name", "tag", "size"), [("town", "street", 1), ("tanks", "L4", 0.3)])
def test_a_bundle_keeps_its_hash_and_names_and_corrects_a_lie(name, tag, size):
    bundle = read_bundle(RELEASED / name)
    assert bundle.sha256 == hashlib.sha256((RELEASED / name / "manifest.json").read_bytes()).hexdigest()
    values, k = waterworks.town(260, 2) if name == "town" else tanks_run(260)[1], bundle.model.tags.index(tag)
    honest = values[-1, k]
    values[200:, k] += size
    verdicts = judge(load_detector(bundle), values)
    assert not any(verdict.attack_alarm for verdict in verdicts[:200])
    assert verdicts[-1].suspects == (tag,)
    assert verdicts[-1].corrected[k] == pytest.approx(honest, abs=size / 4)


@pytest.mark.parametrize(("name", "tag"), [("town", "outlet"), ("tanks", "L4")])
def test_a_recording_names_its_sensor(tmp_path, name, tag):
    recording = unpacked(f"{name}-incident.json", tmp_path)
    assert stillwell("replay", RELEASED / name, recording, "--out", tmp_path).exit_code == 0
    assert {row["suspects"] for row in rows(tmp_path / f"{name}-incident.csv")} == {"", tag}


@pytest.mark.parametrize("part", ["array", "number"])
def test_a_recording_with_a_part_of_another_type_is_refused(tmp_path, part):
    path = unpacked("tanks-incident.json", tmp_path)
    recording = read_recording(path)
    if part == "array":
        recording.memory.window = recording.memory.window.astype(np.float32)
    else:
        recording.memory.beam[0] = recording.memory.beam[0]._replace(concert=0)
    path.write_bytes(recording_json(recording))
    result = stillwell("replay", RELEASED / "tanks", path, "--out", tmp_path / "out")
    assert (result.exit_code, "is damaged" in result.output) == (2, True)


def test_an_archive_gives_back_every_reading_and_verdict(tmp_path):
    unpacked("archive.sqlite", tmp_path)
    assert stillwell("archive", tmp_path, "--out", tmp_path / "past.csv").exit_code == 0
    readings = [[float(row[tag]) for tag in waterworks.TOWN] for row in rows(tmp_path / "past.csv")]
    np.testing.assert_allclose(readings, as_it_ran()[:424])
    (verdicts,) = tmp_path.glob("past?*.csv")
    assert [rows(verdicts)[t]["suspects"] for t in (50, 150, 300, 423)] == ["", "outlet", "", "lower"]


def test_a_journal_keeps_its_finding_and_its_maintenance(tmp_path):
    unpacked("journal.sqlite", tmp_path)
    events = json.loads(stillwell("alarms", tmp_path, "--json").stdout)
    assert [event["event"] for event in events] == ["raised", "updated", "cleared", "raised", "maintenance"]
    assert (events[0]["finding"]["note"], events[-1]["note"]) == ("a forced register", "cleaning")


def test_a_daemon_takes_the_state_over_and_the_standing_alarm_goes_on(tmp_path):
    for name in ("journal.sqlite", "archive.sqlite"):
        unpacked(name, tmp_path / "state")
    with Daemon(tmp_path, RELEASED / "town") as daemon:
        daemon.row = 424
        assert {verdict.suspects for verdict in daemon.live(as_it_ran(), 5 * DAY)} == {("lower",)}
        assert {event["incident"] for event in daemon.events("--kind", "sensor_inconsistent", "--tag", "lower")} == {4}
