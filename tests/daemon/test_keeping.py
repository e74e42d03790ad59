"""The archive, the memory across restarts, findings, maintenance and health, on a learned town."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import generate_latest

import waterworks
from helpers import refusal, stillwell, table
from shifts import DAY, Daemon
from stillwell.core.values import Quality
from stillwell.exports.periods import parse_duration, parse_period
from stillwell.outputs import archive
from stillwell.outputs.metrics import registry_for
from stillwell.outputs.view import view
from stillwell.storage.archive import ArchiveFile
from stillwell.storage.archived import read_past
from stillwell.storage.logbook import Period
from stillwell.wire.messages import iso

UPPER, DUTY, OUTLET, STREET, HILL, PH = map(waterworks.TOWN.index, ("upper", "duty", "outlet", "street", "hill", "ph"))


@pytest.fixture
def daemon(tmp_path, town_bundle):
    with Daemon(tmp_path, town_bundle.folder) as running:
        yield running


def kept(daemon):
    return read_past(daemon.board.site.state_dir, Period(), waterworks.TOWN)


def test_an_export_replays_to_the_verdicts_that_it_holds(daemon, town_bundle, tmp_path):
    values = waterworks.town(2 * DAY, 1)
    values[130:, STREET] += 1
    values[50:53, UPPER] = np.nan
    verdicts, out = daemon.live(values, 2 * DAY), tmp_path / "x.csv"
    assert "192 samples of 11 tags" in daemon.command("archive", "--out", out)
    assert stillwell("replay", town_bundle.folder, out, "--out", tmp_path / "again").exit_code == 0
    stored, replayed = table(tmp_path / "x-verdicts.csv"), table(tmp_path / "again/x.csv")
    for name in ("time", "alarm", "suspects", "quality", "quality.ph"):
        assert [row[name] for row in stored[-50:]] == [row[name] for row in replayed[-50:]]
    assert stored[-1]["suspects"] == "street"
    for name in ("corrected", "expected", "bound"):
        true = [getattr(verdict, name)[[UPPER, STREET]] for verdict in verdicts[10:]]
        found = [[float(row[f"{name}.{tag}"] or "nan") for tag in ("upper", "street")] for row in stored[10:]]
        assert np.array(found) == pytest.approx(np.array(true), rel=0.06 if name == "bound" else 1e-3, nan_ok=True)

    day = iso(daemon.start + 86_400)[:10]
    assert "96 samples" in daemon.command("archive", "--from", day, "--to", day, "--out", out)
    assert "it runs from" in refusal("archive", daemon.file, "--to", "2001-01-01", "--out", out)
    assert "not an earlier output" in refusal("archive", daemon.file, "--out", daemon.file)


def test_pieces_are_packed_and_the_oldest_go_but_not_for_a_wrong_clock(daemon, monkeypatch):
    monkeypatch.setattr(archive, "CHUNK_VALUES", 11 * 24)
    values = waterworks.town(3 * DAY, 2)
    daemon.reload(archive_days=2)
    for row in range(5, 2 * DAY, 5):
        daemon.live(values, row)
    daemon.start += 10 * 365 * 86_400
    daemon.live(values, 3 * DAY)
    assert np.array_equal(kept(daemon).readings, values[DAY:])
    file = ArchiveFile(daemon.board.archive.path)
    assert len(list(file.chunks(*Period()))) == 8
    file.trim(np.inf, size := file.size() - 1)
    assert file.size() <= size
    assert 0 < len(list(file.chunks(*Period()))) < 8
    file.close()


def test_a_full_disk_holds_up_nothing_and_loses_only_what_cannot_wait(daemon, monkeypatch):
    values = waterworks.town(DAY, 3)
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        full.setattr(archive, "WAITING_VALUES", 11 * 40)
        assert daemon.live(values, 50)[-1].quality is Quality.GOOD
    metrics = generate_latest(registry_for(daemon.board)).decode()
    assert "stillwell_archive_fault 1" in metrics
    assert 'cause="archive"} 10' in metrics
    assert "nearly full" in view(daemon.board, [])["faults"][0]
    daemon.live(values, DAY)
    assert not daemon.board.archive.fault
    assert np.array_equal(kept(daemon).readings, np.delete(values, range(40, 50), axis=0))


def test_a_writer_that_dies_in_a_transaction_loses_nothing_that_was_kept(daemon):
    daemon.live(values := waterworks.town(40, 4), 40)
    dying = "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('PRAGMA cache_size = 1');"
    dying += "db.execute('UPDATE chunks SET npz = zeroblob(500000)'); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", dying, daemon.board.archive.path], check=False).returncode == -9
    assert np.array_equal(kept(daemon).readings, values)


@pytest.mark.parametrize("gap", [0, 3, 5 * DAY])
def test_after_a_restart_the_detector_goes_on_and_allows_for_the_gap(daemon, gap):
    values = waterworks.town(2 * DAY + gap, 6)
    values[DAY // 2 :, OUTLET] += 1.5
    daemon.live(values, DAY)
    daemon.stop()
    daemon.row += gap
    daemon.run()
    verdicts = daemon.live(values, 2 * DAY + gap)
    assert Quality.UNAVAILABLE not in {verdict.quality for verdict in verdicts[1:]}  # one has no changes
    assert {verdict.suspects for verdict in verdicts} == {("outlet",)}
    assert [event["event"] for event in daemon.events() if event["event"] != "updated"] == ["raised"]


def test_a_memory_that_is_older_than_the_journal_does_not_clear_its_alarm(daemon):
    values = waterworks.town(DAY, 7)
    values[60:, OUTLET] += 1.5
    daemon.live(values, 50)
    daemon.watch.close()
    daemon.board.archive.flush()
    daemon.board.archive.remember = lambda _: None
    daemon.live(values, 70)
    daemon.stop(killed=True)
    daemon.run()
    assert daemon.live(values, 72)[0].suspects == ("outlet",)


def test_a_new_bundle_warms_up_on_the_recent_samples(daemon, town_bundle, tmp_path):
    other = shutil.copytree(town_bundle.folder, tmp_path / "other")
    (other / "manifest.json").write_text((other / "manifest.json").read_text() + "\n")
    daemon.live(values := waterworks.town(41, 8), 40)
    daemon.reload(bundle=str(other))
    assert daemon.live(values, 41)[0].quality is Quality.GOOD


def test_a_tag_that_the_bundle_does_not_use_is_archived(daemon):
    daemon.reload(tags=("spare", *waterworks.TOWN))
    daemon.live(np.column_stack([np.arange(20), waterworks.town(20, 9)]), 20, ("spare", *waterworks.TOWN))
    assert read_past(daemon.board.site.state_dir, Period(), ["spare"]).readings.ravel().tolist() == list(range(20))


def test_the_resolutions_follow_the_tags_that_are_asked_for(daemon):
    daemon.live(waterworks.town(5, 1), 5)
    past = kept(daemon)._replace(tags=("duty", "new", "upper"))
    past = past._replace(layout=past.layout.model_copy(update={"resolution": tuple(range(1, 12))}))
    assert past.resolution.tolist() == [DUTY + 1, 0, UPPER + 1]


def test_findings_are_shown_and_filtered(daemon, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "engineer")
    values = waterworks.town(3 * DAY, 10, stuck=range(2 * DAY, 3 * DAY))
    values[40:60, STREET] += 1
    daemon.live(values, 3 * DAY)
    lie, mismatch = (event["incident"] for event in daemon.events() if event["event"] == "raised")
    daemon.command("mark", lie, "attack")
    assert "learn" not in daemon.command("mark", lie, "FAULT", "--note", "a loose\n\x1b[2Jwire")
    assert f"learn --site {daemon.file}" in daemon.command("mark", mismatch, "normal")
    assert "fault (engineer, 2025-04-13T23:52Z) a loose [2Jwire" in daemon.command("alarms")
    for options, expected in (
        (["--finding", "fault"], {lie}),
        (["--finding", "attack", "--finding", "none"], set()),
        (["--tag", "BOOSTER_ON"], {mismatch}),
        (["--kind", "sensor_inconsistent"], {lie}),
        (["--to", "2025-04-11"], {lie}),
        (["--from", "2025-04-12"], {mismatch}),
    ):
        assert {event["incident"] for event in daemon.events(*options)} == expected
    assert "has no incident 999" in refusal("mark", daemon.file, 999, "normal")


def test_maintenance_sets_tags_aside_until_it_ends_and_the_rest_stays_protected(daemon):
    values = waterworks.town(DAY + 30, 11)
    daemon.live(values, 30)
    values[30:45, STREET], values[30:45, DUTY], values[38:, HILL] = 0, np.inf, values[38:, HILL] + 1.5
    daemon.command("maintenance", "Street", "duty", "--for", "4 h", "--note", "<b>cleaning</b>")
    daemon.command("maintenance", "ph", "--for", "2d")
    assert "ph" not in daemon.command("maintenance", "ph", "--end")
    during = daemon.live(values, 44)[-1]
    shown, metrics = view(daemon.board, []), generate_latest(registry_for(daemon.board)).decode()
    assert {tag["name"] for tag in shown["tags"] if tag["trust"] == "maintenance"} == {"duty", "street"}
    assert 'stillwell_maintenance_end_timestamp_seconds{tag="street"}' in metrics
    assert (during.suspects, during.kept[[STREET, DUTY, PH]].tolist()) == (("hill",), [False, False, True])
    assert daemon.live(values, DAY)[-1].kept[[STREET, DUTY]].all()
    assert daemon.command("maintenance") == "Nothing is under maintenance.\n"
    assert {tag["name"] for event in daemon.events() if event["incident"] for tag in event["tags"]} == {"hill"}
    assert "<b>cleaning</b>" in daemon.command("alarms", "--kind", "maintenance")
    assert kept(daemon).readings[35, STREET] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stret", "--for", "4h"], "has no tag stret"),
        (["street", "--for", "4"], "write it as"),
        (["street", "--for", "1000d"], "at most 92 days"),
        (["street"], "give tags with --for"),
        (["street", "--end"], "not under maintenance"),
    ],
)
def test_maintenance_that_makes_no_sense_is_refused(daemon, arguments, message):
    assert message in refusal("maintenance", daemon.file, *arguments)


def test_times_are_read_as_people_type_them():
    assert {parse_duration(text) for text in ("90m", "1h30m", "1.5 Hours", "1,5h", " 1 h 30 min ")} == {5400}
    assert parse_period("2026-03-01", "2026/3/1", "Europe/Berlin") == pytest.approx(
        (1_772_319_600, 1_772_406_000), abs=0.01
    )
    with pytest.raises(ValueError, match="the clocks skipped"):
        parse_period("2026-03-29T02:30", None, "Europe/Berlin")
    assert parse_period("2026-03-01 01:00+01:00", None, "Asia/Tokyo") == (1_772_323_200, np.inf)
    for first, last in (("1/3/2026", None), ("2026-02-30", None), ("2026-03-02", "2026-03-01")):
        with pytest.raises(ValueError, match=r"write it as|ends before"):
            parse_period(first, last, None)


def test_a_slow_drift_tops_health_before_it_alarms(daemon, town_bundle, tmp_path):
    values, rng = waterworks.town(21 * DAY, 12), np.random.default_rng(0)
    drift = 0.01 * town_bundle.model.spans[UPPER] * np.arange(21 * DAY) / (7 * DAY)
    values[:, UPPER] += drift
    values[rng.random(len(values)) < 0.04, STREET] = np.nan
    values[:, PH] += rng.normal(0, 0.025, len(values))
    assert not any(verdict.attack_alarm for verdict in daemon.live(values.round(2), 21 * DAY))
    assert "upper: Calibrate" in daemon.command("health", "--out", tmp_path / "health.html")
    rows = table(tmp_path / "health.csv")
    assert [row["tag"] for row in rows if row["action"]] == ["upper", "ph", "street"]
    assert float(rows[0]["drift"]) == pytest.approx(drift[-1], rel=0.25)
    assert float(rows[0]["drift_of_span_a_week"]) == pytest.approx(0.01, rel=0.3)
    assert "as noisy as it was" in (tmp_path / "health.html").read_text()
