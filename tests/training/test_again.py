"""Learning from history that is dirty or has changed, and learning again from a site."""

import re

import numpy as np
import pytest

import waterworks
from helpers import refusal, stillwell
from life import Life, live
from shifts import DAY, PERIOD_S, Daemon
from stillwell.detectors.learned.drift import medians, relation_errors
from stillwell.exports.options import Options
from stillwell.storage.bundle import read_bundle
from stillwell.storage.learned_from import read_learned_from
from stillwell_training.commands.bundling import read_cleaned
from stillwell_training.commands.comparing import _creep
from stillwell_training.fit.relations import learn_model
from stillwell_training.history.roles import is_setting, may_be_setting
from stillwell_training.history.screening import screen

UPPER, OUTLET, STREET = map(waterworks.TOWN.index, ("upper", "outlet", "street"))


def cleaned(folder, values, tags=waterworks.TOWN, normal=()):
    path = waterworks.export(folder / "history.csv", values, tags, PERIOD_S)
    return read_cleaned([path], Options(), None, [], None, normal)[:2]


def test_stretches_that_contradict_the_rest_are_listed_and_left_out_unless_called_normal(tmp_path):
    values = waterworks.town(42 * DAY, 1, stuck=range(30 * DAY, 31 * DAY))
    values[10 * DAY : 11 * DAY, OUTLET] += 1.5
    values[20 * DAY : 21 * DAY, STREET] = values[17 * DAY : 18 * DAY, STREET]
    history = cleaned(tmp_path, values)[0]
    screened, notes = screen(model := learn_model(history), history)
    listed = [re.search(r"Left out.*: 2025-01-(\d\d).*\((.*)\)", note) for note in notes[:-1]]
    assert [int(each[1]) for each in listed] == [11, 21, 31]
    assert all(tag in each[2] for each, tag in zip(listed, ["outlet", "street", "booster_on"], strict=True))
    assert 37 * DAY < len(screened.values) < 39.5 * DAY
    assert len(screen(model, cleaned(tmp_path, values, normal=["2025-01-11..2025-01-12"])[0])[1]) == 3


def test_a_clean_history_is_kept_whole(town_bundle):
    assert len(read_learned_from(town_bundle).values) == 42 * DAY
    assert "contradicts" not in (town_bundle.folder / "report.html").read_text()


def test_a_last_week_with_a_new_pump_and_set_points_is_a_change_that_the_model_follows(tmp_path):
    new = np.arange(42 * DAY) >= 35 * DAY
    history = cleaned(tmp_path, waterworks.town(42 * DAY, 2, speed=1 + 0.04 * new, shift=-0.6 * new))[0]
    screened, notes = screen(learn_model(history), history)
    assert {note.partition(":")[0] for note in notes} == {"Learned as a lasting change of the plant"}
    model, later = learn_model(screened), waterworks.town(5 * DAY, 3, speed=1.04, shift=-0.6)
    assert len(model.switches) == 2
    assert not any(each.broken(later[:, each.status], later[:, each.sensor]).any() for each in model.switches)
    units = model.unit[[each.target.tag for each in model.relations]]
    assert np.abs(medians(relation_errors(model, later)) / units).max() < 3


def test_settings_are_told_from_sensors_or_asked_about():
    rng = np.random.default_rng(0)
    wave = 50 + 30 * np.sin(np.arange(3000) / 40) + rng.normal(0, 0.3, 3000)
    setpoint = np.repeat(rng.choice([2.5, 3, 4.2], 30), rng.integers(40, 200, 30))
    speed = np.repeat(rng.choice([0, 0, 72, 85, 100], 80), rng.integers(10, 60, 80))
    assert all(map(is_setting, (setpoint, speed)))
    assert not any(map(is_setting, (wave, (wave / 5).round(), np.repeat(wave[::12], 12), wave * (wave > 60))))
    assert may_be_setting("V7", wave.clip(max=60))
    assert may_be_setting("P1_SPD", wave)
    assert not may_be_setting("suspended solids", wave)


def test_creep_is_reported_against_the_first_bundle_and_a_change_of_the_plant_is_not(town_bundle):
    first, rows = read_learned_from(town_bundle), np.arange(60 * DAY)
    values = waterworks.town(60 * DAY, 4, speed=1 + 0.04 * (rows > 30 * DAY))
    values[:, UPPER] += 0.2 * rows / len(rows)
    later = first._replace(values=values, times=900.0 * rows, changes=np.array([900.0 * 30 * DAY]))
    (line,) = _creep(town_bundle.model, later)
    assert float(re.match(r"upper has crept to (\S+) above", line)[1]) == pytest.approx(0.2, abs=0.03)


@pytest.mark.slow
def test_a_short_life_needs_one_relearning_and_keeps_the_earlier_history(tmp_path, town_bundle):
    life, said = Life(days=14, lies=[1, 11], setpoints=4, cleanings=[3], restarts=[10]), []
    with Daemon(tmp_path, town_bundle.folder) as daemon:
        assert "is the bundle that" in refusal("learn", "--site", daemon.file, "--out", town_bundle.folder)
        assert "holds no samples yet" in refusal("learn", "--site", daemon.file, "--out", tmp_path / "early")
        daemon.reload(tags=(*waterworks.TOWN, "gauge"))
        score = live(daemon, life, 0, said.append)
    assert (score.relearnings, score.notices, score.named) == (1, {4}, {0, 1})
    assert len(score.false_alarms) <= 3
    assert re.search(r"booster_on has moved.*under 1\.9.*under 1\.[23].*and are now 1\.\n  Goes", said[0], re.DOTALL)

    new = read_bundle(tmp_path / "bundle-1")
    kept, lie = read_learned_from(new), daemon.start + 86_400 * np.array([1.5, 2])
    assert kept.times[0] == waterworks.START
    assert np.isnan(kept.values[slice(*np.searchsorted(kept.times, lie))]).all()
    assert "gauge is new" in stillwell("compare", town_bundle.folder, new.folder).stdout
    assert new.manifest.measured["protection"]["gauge"] < 0.5
