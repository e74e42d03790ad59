"""From history to a model, and through a short training to a bundle that works."""

import csv

import numpy as np
import pytest

import waterworks
from helpers import judge, random_model, refusal, stillwell
from stillwell.core.detector import Detector
from stillwell.core.kalman import Kalman
from stillwell.core.tracker import Tracker
from stillwell.core.values import AlarmKind, Sample
from stillwell.formats.bundle import read_bundle
from stillwell.formats.history.options import Options
from stillwell.localizer import load_detector
from stillwell_sim.plant import Plant, Wander
from stillwell_training.bundling import learn_from_files
from stillwell_training.identification import identify
from stillwell_training.thresholds import level_for, peaks

MARKUP = "<b>$x$</b>"


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_a_known_model_is_recovered(gaps):
    rng = np.random.default_rng(1)
    model = random_model(rng, m=3, C=np.eye(3), R=np.eye(3) * 1e-4, Q=np.eye(3) * 1e-2)
    plant, rows = Plant(model, rng, Wander.random(np.zeros(3), rng)), []
    for u in rng.standard_normal((3000, 2)):
        rows.append(np.append(plant.read(u), u))
        plant.advance(u)
    rows = np.where(rng.random((3000, 5)) < gaps, np.nan, rows)
    rows[1000, 1] = 500
    fit = identify(rows, np.zeros(2, bool), np.full(3, 1e-6), rng)
    assert fit.W[:, :7] == pytest.approx(np.hstack([model.A, model.B, model.B_next]), abs=0.05)
    assert fit.bad[1000, 1]
    assert (fit.Q.diagonal() + fit.R) == pytest.approx(0.01, rel=0.6)


def learned(folder, values, tags=waterworks.TAGS, tag_list=None, exclude=()):
    return learn_from_files(
        [waterworks.export(folder / "history.csv", values, tags)], Options(), tag_list, exclude, None, 0
    )


def test_roles_and_faults_are_found_in_the_data(tmp_path):
    values = np.column_stack([waterworks.history(1500), np.arange(1500), np.full(1500, np.nan)])
    values[700, 2], values[800, 5], values[100:200, 3] = -9999, 255, np.nan
    result = learned(tmp_path, values, (*waterworks.TAGS, "total", "empty"))
    assert (result.model.sensors, result.model.statuses) == (waterworks.TAGS[:5], {"pump": (0, 1)})
    notes = " ".join(result.notes)
    for text in ("count up: total", "or text: empty", "pressure (1), pump (1)", "Gaps: demand (7%)", "an alarm: spare"):
        assert text in notes


def test_a_pump_that_switches_adds_noise_only_to_that_step(tmp_path):
    model = learned(tmp_path, waterworks.history(1500)).model
    (switching,) = model.regimes.Q[np.isnan(model.regimes.values)]
    assert switching[0, 0] > 10 * model.Q[0, 0]
    assert Kalman(model).nominal.unit[0] < 0.03


def test_compressed_history_is_pointed_out(tmp_path):
    values = waterworks.history(1500)
    values[:, 3] = np.interp(np.arange(1500), np.arange(0, 1500, 6), values[::6, 3]).round(2)
    assert any(note.startswith("Compressed") and note.endswith(": demand.") for note in learned(tmp_path, values).notes)


def test_a_tag_list_and_an_excluded_period_are_obeyed(tmp_path):
    (tmp_path / "tags.csv").write_text("tag,role,unit,max,critical\nLEVEL,,m,6,yes\nspare,ignore\ndemand,input\n")
    values = waterworks.history(1500)
    values[48:96, 0] += 1.5
    result = learned(tmp_path, values, tag_list=tmp_path / "tags.csv", exclude=["2025-01-03..2025-01-04"])
    model = result.model
    assert (model.tags, model.inputs) == (("level", "flow", "pressure", "demand", "pump"), ("demand", "pump"))
    assert (model.units, model.ranges, model.critical.tolist()) == ({"level": "m"}, {"level": (None, 6)}, [[1, 0, 0]])
    assert np.nanmax(np.vstack(result.learning.stretches + result.held_out.stretches)[:, 0]) < 4.2


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (100, [], "needs at least 300"),
        (400, ["--exclude", "3/1/25..4/1/25"], "write it as"),
        (400, ["--exclude", "2030-01-01..2030-01-02"], "no sample in that period"),
    ],
)
def test_history_that_cannot_be_used_is_refused(tmp_path, length, options, message):
    path = waterworks.export(tmp_path / "history.csv", waterworks.history(length))
    assert message in refusal("train", "--history", path, "--out", tmp_path / "bundle", *options)
    assert "holds other files" in refusal("train", "--history", path, "--out", tmp_path)


@pytest.mark.parametrize("allowed", [0.01, 1, 30])
def test_a_threshold_keeps_to_its_budget_also_beyond_the_data(allowed):
    rng = np.random.default_rng(0)
    levels = [
        level_for(peaks(np.ravel([rng.exponential(size=500), np.zeros(500)], "F"), 0), 0, allowed) for _ in range(60)
    ]
    assert np.log(500) - np.median(levels) == pytest.approx(np.log(allowed), abs=0.7)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    path = waterworks.export(folder / "history.csv", waterworks.history(3000), (MARKUP, *waterworks.TAGS[1:]))
    result = stillwell("train", "--history", path, "--out", folder / "bundle", "--effort", 0.1)
    assert result.exit_code == 0
    assert "(31.2 days) gives" in result.stdout
    assert "so it is extrapolated" in result.stdout
    return read_bundle(folder / "bundle")


def test_the_bundle_holds_no_path_and_its_report_shows_names_as_text(trained):
    assert "&lt;b&gt;$x$&lt;/b&gt;" in (trained.folder / "report.html").read_text()
    assert not any(b"stillwell_training" in path.read_bytes() for path in trained.folder.iterdir())


def test_pumps_start_and_stop_without_alarms(trained):
    assert (
        np.mean([verdict.attack_alarm for verdict in judge(load_detector(trained), waterworks.history(500, 1))]) < 0.03
    )


def test_a_forged_level_is_named_and_corrected(trained, tmp_path):
    values = waterworks.history(130, 2)
    truth = values[-1, 0]
    values[110:, 0] += 1.5
    path = waterworks.export(tmp_path / "attack.csv", values, trained.model.tags)
    assert stillwell("replay", trained.folder, path, "--out", tmp_path / "out", "--report").exit_code == 0
    last = list(csv.DictReader((tmp_path / "out/attack.csv").read_text().splitlines()))[-1]
    assert last["suspects"] == MARKUP
    assert float(last[f"corrected.{MARKUP}"]) == pytest.approx(truth, abs=0.2)
    assert MARKUP not in (tmp_path / "out/attack.html").read_text()


def test_a_sensor_is_acquitted_only_if_its_supposed_lie_would_have_shown(trained):
    tracker = Tracker(trained.model, trained.tuning, lambda _: np.full(5, 9.0))
    for lie, acquitted in ((0, True), (3, False)):
        track, values = tracker.start(), waterworks.history(60, 5)
        values[50:, 2] += lie
        evidence = [tracker.step(track, Sample.of(0, row)).evidence for row in values][50:]
        verdicts = [tracker.witness.acquits(each, np.full(5, 3.0)) for each in evidence]
        assert any(verdict is not None and verdict[2] for verdict in verdicts) == acquitted


def test_a_forged_status_is_named(trained):
    values = waterworks.history(130, 3)
    values[110:, 5] = 1 - values[110:, 5]
    last = judge(load_detector(trained), values)[-1]
    assert last.suspects == ("pump",)
    assert last.inputs == 1 - values[-1, 5]


def test_an_incident_goes_on_while_the_sensors_disagree_though_nobody_is_named(trained):
    values, blame = waterworks.history(140, 6), np.full(5, 9.0)
    values[100:, 2] += 3
    detector = Detector(trained.model, trained.tuning, lambda _: blame)
    judge(detector, values[:100])
    blame[2] = -9
    assert judge(detector, values[100:115])[-1].suspects == ("pressure",)
    blame[2], blame[4] = 9, -0.5  # it loses its suspect, and half doubts another
    assert all(verdict.attack_alarm for verdict in judge(detector, values[115:]))


def test_a_weakened_pump_with_truthful_readings_is_a_mismatch(trained):
    verdicts = judge(load_detector(trained), waterworks.history(160, 4, weak_from=110))
    assert any(alarm.kind is AlarmKind.PROCESS_MISMATCH for verdict in verdicts[110:] for alarm in verdict.alarms)


def test_the_predictor_is_used_only_where_it_helps(trained):
    figures = trained.manifest.measured["predictor"]
    assert figures["used"] == (figures["wrong_commands_caught"] >= 0.5) == ("predictor.onnx" in trained.networks)


def test_corrections_are_measured_on_the_held_out_history(trained, tmp_path):
    command = ["evaluate", "corrections", trained.folder, "--out", tmp_path, "--effort", 0.04]
    assert "add --history" in refusal(*command)
    assert "over 12 day-long attacks" in stillwell(*command, "--history", trained.folder.parent / "history.csv").stdout
