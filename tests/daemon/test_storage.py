"""No record, however it is damaged or dated, costs more than itself."""

import csv
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import waterworks
from helpers import FLIPS, flipped, refusal, stillwell
from shifts import DAY, PERIOD_S, Daemon
from stillwell.core.values import Quality, Sample
from stillwell.outputs import archive
from stillwell.outputs.incident_pages import incident_page
from stillwell.service import watch
from stillwell.storage.archive import ARCHIVE, ArchiveFile
from stillwell.storage.archived import in_order, last_time, read_past
from stillwell.storage.journal import JOURNAL
from stillwell.storage.learned_from import LearnedFrom, read_learned_from
from stillwell.storage.logbook import Period
from stillwell.units import DAY_S
from stillwell.wire.messages import iso
from stillwell_training.history.joining import first_until, joined

STREET, CHUNK = waterworks.TOWN.index("street"), 24


@pytest.fixture
def daemon(tmp_path, town_bundle, monkeypatch):
    monkeypatch.setattr(archive, "CHUNK_VALUES", len(waterworks.TOWN) * CHUNK)
    with Daemon(tmp_path, town_bundle.folder) as running:
        yield running


def kept(folder, period=Period()):  # noqa: B008
    return read_past(folder, period, waterworks.TOWN)


@pytest.mark.parametrize("wrong_time", [900, 4e9])
@pytest.mark.parametrize("row", [0, 30, DAY - 1])
def test_a_wrong_time_costs_no_other_sample(daemon, town_bundle, tmp_path, wrong_time, row):
    values, folder = waterworks.town(DAY, 1), daemon.board.site.state_dir
    daemon.live(values, row)
    daemon.watch.judge(Sample.of(wrong_time, values[row]))
    daemon.row += 1
    daemon.live(values, DAY)
    assert np.array_equal(kept(folder).readings, values)
    assert len(kept(folder, Period(daemon.start, daemon.start + DAY_S)).times) == DAY - 1
    assert abs(last_time(folder, Period()) - daemon.start - DAY_S) < 7 * PERIOD_S
    assert "96 samples" in daemon.command("archive", "--out", tmp_path / "x.csv")
    earlier = read_learned_from(town_bundle)
    assert joined(kept(folder), earlier, 10**6).earlier == len(earlier.times)


def test_samples_from_a_clock_that_was_set_back_are_all_read(daemon):
    daemon.live(values := waterworks.town(DAY, 2), 50)
    daemon.start -= 20 * PERIOD_S
    daemon.live(values, DAY)
    assert np.array_equal(kept(daemon.board.site.state_dir).readings, values)


@pytest.mark.parametrize("seed", range(5))
def test_times_are_put_in_order_by_moving_only_the_strays(seed):
    rng, times = np.random.default_rng(seed), 1e9 + 60.0 * np.arange(300)
    told = times.copy()
    told[rng.choice(np.arange(5, 295), 8)] = rng.choice([0, 4e9], 8)
    assert in_order(told) == pytest.approx(times, abs=1e-3)


def test_a_reader_gets_each_sample_once_while_the_daemon_packs_them(daemon):
    values = waterworks.town(CHUNK + 5, 3)
    for row in (5, 10, 15):
        daemon.live(values, row)
    with closing(ArchiveFile(daemon.board.archive.path)) as file:
        first = next(chunks := file.chunks(*Period()))
        daemon.live(values, len(values))
        assert np.array_equal(np.vstack([chunk.readings for _, chunk in (first, *chunks)]), values)
        assert not file.skipped


def test_a_damaged_chunk_is_skipped_and_its_period_is_named_by_all_that_read_it(daemon, tmp_path):
    values = waterworks.town(2 * DAY, 4)
    values[60:, STREET] += 1
    daemon.live(values, 2 * DAY)
    with closing(sqlite3.connect(daemon.board.archive.path)) as db, db, db.blobopen("chunks", "npz", 3) as blob:
        blob[900] ^= 1
    first, last = (iso(daemon.start + row * PERIOD_S) for row in (2 * CHUNK, 3 * CHUNK - 1))
    told = f"from {first} to {last} are damaged"
    assert told in daemon.command("archive", "--out", tmp_path / "x.csv")
    assert len((tmp_path / "x.csv").read_text().splitlines()) == 1 + 2 * DAY - CHUNK
    assert told in daemon.command("health", "--out", tmp_path / "health.html")
    assert told in incident_page(daemon.board, daemon.events()[0]["incident"], saved=False)
    assert told in "".join(kept(daemon.board.site.state_dir).skipped)


def test_a_flipped_bit_anywhere_changes_no_reading_and_seldom_costs_more_than_a_chunk(daemon, tmp_path):
    daemon.live(values := waterworks.town(3 * DAY, 5), 3 * DAY)
    times, losses = kept(daemon.board.site.state_dir).times, []
    for number, damaged in enumerate(flipped(daemon.board.archive.path.read_bytes(), FLIPS, 1)):
        (folder := tmp_path / str(number)).mkdir()
        (folder / ARCHIVE).write_bytes(damaged)
        keeper = archive.Archive(folder, 400, 600)
        keeper.check()
        keeper.flush()
        keeper.stop()
        past = kept(folder)
        assert np.array_equal(past.readings, values[np.searchsorted(times, past.times)])
        losses.append((len(times) - len(past.times)) // CHUNK)
        assert (len(past.skipped), keeper.fault) == (losses[-1], None)
    assert np.mean(np.array(losses) <= 1) > 0.9
    assert max(losses) <= 8  # that share a page


def test_an_archive_of_which_nothing_can_be_read_is_kept_aside_and_stops_no_detection(daemon):
    daemon.stop()
    (daemon.board.site.state_dir / ARCHIVE).write_bytes(b"rubbish" * 100)
    daemon.run()
    assert daemon.live(waterworks.town(20, 5), 20)[-1].quality is Quality.GOOD
    assert len(kept(daemon.board.site.state_dir).times) == 20
    assert next(daemon.board.site.state_dir.glob("*.damaged-*")).read_bytes() == b"rubbish" * 100


def test_losing_the_whole_journal_clears_no_alarm(daemon):
    values = waterworks.town(DAY, 6)
    values[60:, STREET] += 1
    daemon.live(values, 80)
    daemon.stop()
    (daemon.board.site.state_dir / JOURNAL).write_bytes(b"rubbish" * 100)
    daemon.run()
    assert daemon.live(values, 81)[0].suspects == ("street",)
    assert [event["event"] for event in daemon.events()] == ["raised"]


@pytest.mark.parametrize("ending", [["--end"], []])
def test_maintenance_that_has_ended_stays_ended_when_the_clock_is_set_back(daemon, ending):
    daemon.live(values := waterworks.town(DAY, 7), 10)
    daemon.command("maintenance", "street", "--for", "2h")
    assert not daemon.live(values, 14)[-1].kept[STREET]
    daemon.command("maintenance", *ending)
    daemon.live(values, 15 if ending else 20)
    daemon.start -= (daemon.row - 12) * PERIOD_S
    assert daemon.live(values, daemon.row + 1)[0].kept[STREET]
    daemon.board.journal.look()
    daemon.stop()
    daemon.run()
    assert daemon.live(values, daemon.row + 1)[0].kept[STREET]
    assert daemon.command("maintenance") == "Nothing is under maintenance.\n"


def test_a_start_with_the_clock_unset_does_not_end_maintenance(daemon):
    daemon.command("maintenance", "street", "--for", "7d")
    start, daemon.start = daemon.start, 10_000
    daemon.board.journal.look()
    assert not daemon.board.maintenance
    daemon.start = start
    assert list(daemon.board.maintenance) == ["street"]


def test_with_no_days_the_archive_keeps_no_sample(daemon, tmp_path):
    daemon.live(values := waterworks.town(DAY, 8), 60)
    daemon.reload(archive_days=0)
    daemon.live(values, DAY)
    assert "holds no samples" in refusal("archive", daemon.file, "--out", tmp_path / "x.csv")
    assert b"readings.npy" not in daemon.board.archive.path.read_bytes()


def test_a_large_plant_resumes_like_any_other(daemon, town_bundle, monkeypatch):
    for module in ("stillwell.service.watch", "stillwell.outputs.recorder"):
        monkeypatch.setattr(f"{module}.LARGE", 1)
    values = waterworks.town(DAY, 9)
    whole = watch.Settings(daemon.file).detector
    whole.restart()
    daemon.live(values, DAY - 1)
    daemon.stop()
    daemon.run()
    *_, expected = whole.run(PERIOD_S * np.arange(DAY), values, np.zeros(values.shape[1]))
    assert daemon.live(values, DAY)[0].expected == pytest.approx(expected.expected, rel=1e-5, nan_ok=True)


def test_the_readings_are_private_and_the_history_is_not_needed_to_run(daemon, town_bundle, tmp_path):
    assert (town_bundle.folder / "history.npz").stat().st_mode & 0o077 == 0
    bare = shutil.copytree(
        town_bundle.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("history.*", "report.*")
    )
    daemon.reload(bundle=str(bare))
    assert daemon.live(waterworks.town(DAY, 10), DAY)[-1].quality is Quality.GOOD
    assert "The page is" in daemon.command("health", "--out", tmp_path / "health.html")
    assert {path.stat().st_mode & 0o007 for path in daemon.board.site.state_dir.glob("*.sqlite")} == {0}


def test_a_tag_named_time_is_exported_and_read_back(daemon, tmp_path):
    names = ("time", *waterworks.TOWN)
    daemon.reload(tags=names)
    daemon.live(np.column_stack([np.arange(20) / 4, waterworks.town(20, 11)]), 20, names)
    for _ in range(2):  # it knows its own file again
        daemon.command("archive", "--out", out := tmp_path / "x.csv")
    assert [row["time"] for row in csv.DictReader(out.read_text().splitlines())][:2] == ["0.0", "0.25"]
    assert stillwell("replay", daemon.board.bundle.folder, out, "--out", tmp_path / "again").exit_code == 0


def test_earlier_seasons_keep_their_share_through_years_of_learning_again(daemon):
    """Each year's archive is 25 times what learning takes, and its readings say which year it is."""
    daemon.live(waterworks.town(2, 0), 2)
    like, most, year = kept(daemon.board.site.state_dir), 1200, 30_000

    def of_year(number, count):
        return PERIOD_S * (number * year + np.arange(count, dtype=float)), np.full(
            (count, len(like.tags)), float(number)
        )

    times, values = of_year(0, most)
    earlier = LearnedFrom(like.tags, times, values, like.resolution, np.empty(0), 0)
    for number in range(1, 7):
        times, values = of_year(number, year)
        found = joined(like._replace(times=times, course=times, readings=values), earlier, most)
        earlier = earlier._replace(times=found.times, values=found.values, first_until=first_until(earlier))
    shares = [np.sum(earlier.values[:, 0] == number) / most for number in range(7)]
    assert (shares[0], shares[-1]) == (0.25, 0.5)
    assert min(shares) > 0.01


def test_no_statement_needs_a_newer_sqlite_than_old_servers_have(daemon):
    daemon.live(values := waterworks.town(DAY, 12), 1)
    daemon.board.archive._file._db.set_trace_callback((statements := []).append)
    daemon.live(values, DAY)
    assert statements
    assert not [each for each in statements if "RETURNING" in each.upper()]
