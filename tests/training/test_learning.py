"""From history to relations, and through a short training to a bundle that works."""

import csv

import numpy as np
import pytest

import waterworks
from helpers import judge, refusal, stillwell
from stillwell.core.values import AlarmKind
from stillwell.detectors.learned.equations import equation
from stillwell.exports.options import Options
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector, shipped_networks
from stillwell_training.commands.bundling import read_cleaned
from stillwell_training.fit.relations import learn_model
from stillwell_training.fit.switches import find_brims, patience
from stillwell_training.history.roles import counts_up

MARKUP = "<b>$x$</b>"


def cleaned(folder, values, tags=waterworks.TAGS, tag_list=None, exclude=()):
    path = waterworks.export(folder / "history.csv", values, tags)
    return read_cleaned([path], Options(), tag_list, exclude, None)[:2]


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_a_known_law_is_recovered_and_reads_as_an_equation(tmp_path, gaps):
    rng = np.random.default_rng(1)
    flow, level, other = 20 * np.sin(np.arange(3000) / 7), *rng.normal(0, 0.1, (2, 3000)).cumsum(axis=1)
    values = np.column_stack([flow, level, other, 30 + level - 0.01 * flow * np.abs(flow)])
    values = np.where(
        rng.random(values.shape) < gaps, np.nan, values + rng.normal(0, [1e-3, 1e-3, 1e-3, 0.02], (3000, 4))
    )
    values[1000, 3] += 15
    model = learn_model(cleaned(tmp_path, values, ("flow", "level", "other", "head"))[0])
    last = model.relations[-1]
    assert sorted(last.weights[1:]) == pytest.approx([-0.01, 1], rel=0.01)
    assert equation(model, last).startswith("head = 30")
    assert set(equation(model, last).split()[5::3]) == {"flow·|flow|", "level"}
    assert last.sd == pytest.approx(np.hypot(0.02, 1e-3 * model.spans[3]), rel=0.2)


def test_a_tank_that_fills_to_its_brim_is_found_and_one_that_only_turns_round_is_not():
    wave = np.sin(np.arange(4000) / 20)[:, None] + 0.3 * np.sin(np.arange(4000) / 173)[:, None]
    levels = np.minimum(wave, [0.8, 9]) + np.random.default_rng(0).normal(0, 0.005, (4000, 2))
    (brim,) = find_brims(levels, np.zeros(2))
    assert brim == pytest.approx((0, 0.78, 1), abs=0.015)


def test_patience_outlasts_the_historys_own_repeats_but_not_its_rests_at_zero():
    readings = np.random.default_rng(0).normal(5, 1, (2000, 3))
    readings[100:141, 0], readings[100:900, 1], readings[1500:1530, 2] = 4, 0, readings[200:230, 2]
    still, replayed = patience(readings)
    assert 40 < still[0] < 80
    assert still[1] < 5
    assert replayed[0] < 5 < 30 < replayed[2]


def test_a_reading_that_is_negative_is_no_running_total():
    noise = np.random.default_rng(0).normal(0, 1, 3000)
    assert not any(map(counts_up, (noise - 20, noise, -np.abs(noise.cumsum()))))
    assert counts_up(np.abs(noise).reshape(-1, 100).cumsum(axis=1).ravel())


def test_roles_and_faults_are_found_in_the_data(tmp_path):
    values = np.column_stack([waterworks.history(1500), np.arange(1500), np.full(1500, np.nan)])
    values[700, 2], values[800, 5], values[100:200, 3] = -9999, 255, np.nan
    history, notes = cleaned(tmp_path, values, (*waterworks.TAGS, "total", "empty"))
    assert (history.sensors, history.statuses) == (waterworks.TAGS[:5], {"pump": (0, 1)})
    for text in (
        "count rows or time: total",
        "or text: empty",
        "pressure (1), pump (1)",
        "Gaps: demand (7%)",
        "one moves: spare",
    ):
        assert text in " ".join(notes)


def test_a_pumps_flow_is_gated_by_its_status_which_has_a_rule(tmp_path):
    model = learn_model(cleaned(tmp_path, waterworks.history(1500))[0])
    by_tag = {model.tags[each.target.tag]: each for each in model.relations}
    assert by_tag["flow"].gate == model.tags.index("pump")
    assert model.switches[0] == pytest.approx((5, 0, 1.9, 4.1, 1), abs=0.25)


def test_compressed_history_is_pointed_out(tmp_path):
    values = waterworks.history(1500)
    values[:, 3] = np.interp(np.arange(1500), np.arange(0, 1500, 6), values[::6, 3]).round(2)
    assert any(note.startswith("Compressed") and note.endswith(": demand.") for note in cleaned(tmp_path, values)[1])


def test_a_tag_list_and_an_excluded_period_are_obeyed(tmp_path):
    (tmp_path / "tags.csv").write_text("tag,role,unit,max,critical\nLEVEL,,m,6,yes\nspare,ignore\ndemand,input\n")
    values = waterworks.history(1500)
    values[48:96, 0] += 1.5
    history, _ = cleaned(tmp_path, values, tag_list=tmp_path / "tags.csv", exclude=["2025-01-03..2025-01-04"])
    model = learn_model(history)
    assert (model.tags, model.inputs) == (("level", "flow", "pressure", "demand", "pump"), ("demand", "pump"))
    assert (model.units, model.ranges, model.critical.tolist()) == ({"level": "m"}, {"level": (None, 6)}, [1, 0, 0])
    assert np.nanmax(history.values[:, 0]) < 4.2


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (100, [], "needs at least 300"),
        (400, ["--exclude", "3/1/25..4/1/25"], "write it as"),
        (400, ["--exclude", "2030-01-01..2030-01-02"], "no sample in that period"),
    ],
)
@pytest.mark.parametrize("command", [["learn"], ["train", "--history"]])
def test_history_that_cannot_be_used_is_refused(tmp_path, command, length, options, message):
    path = waterworks.export(tmp_path / "history.csv", waterworks.history(length))
    assert message in refusal(*command, path, "--out", tmp_path / "bundle", *options)
    assert "holds other files" in refusal(*command, path, "--out", tmp_path)


def test_a_history_in_which_nothing_moves_is_refused(tmp_path):
    path = waterworks.export(tmp_path / "history.csv", np.ones((400, 6)))
    assert "nothing to learn" in refusal("learn", path, "--out", tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    path = waterworks.export(folder / "history.csv", waterworks.history(3000), (MARKUP, *waterworks.TAGS[1:]))
    result = stillwell("train", "--history", path, "--out", folder / "bundle", "--effort", 0.02)
    assert result.exit_code == 0
    assert "On 31.2 days of honest data that it had not seen" in result.stdout
    return read_bundle(folder / "bundle")


@pytest.mark.slow
def test_the_bundle_holds_no_path_and_its_report_shows_names_as_text(trained):
    assert "&lt;b&gt;$x$&lt;/b&gt;" in (trained.folder / "report.html").read_text()
    assert not any(b"stillwell_training" in path.read_bytes() for path in trained.folder.iterdir())


@pytest.mark.slow
def test_pumps_start_and_stop_without_alarms(trained):
    assert (
        np.mean([verdict.attack_alarm for verdict in judge(load_detector(trained), waterworks.history(500, 1))]) < 0.03
    )


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_forged_status_is_named(trained):
    values = waterworks.history(130, 3)
    values[110:, 5] = 1 - values[110:, 5]
    last = judge(load_detector(trained), values)[-1]
    assert last.suspects == ("pump",)
    assert last.inputs == 1 - values[-1, 5]


@pytest.mark.slow
def test_a_weakened_pump_with_truthful_readings_is_a_mismatch(trained):
    verdicts = judge(load_detector(trained), waterworks.history(160, 4, weak_from=110))
    assert any(alarm.kind is AlarmKind.PROCESS_MISMATCH for verdict in verdicts[110:] for alarm in verdict.alarms)


@pytest.mark.slow
def test_a_fitted_network_is_kept_only_if_it_does_better(trained):
    assert trained.generator()
    for name, figures in trained.manifest.measured["fitted"].items():
        assert figures["kept"] == (trained.networks[f"{name}.onnx"] != shipped_networks()[f"{name}.onnx"])
        assert figures["kept"] <= (figures["fitted"] < figures["shipped"])


@pytest.mark.slow
def test_a_meter_that_reads_no_reverse_flow_is_named_for_as_long_as_it_does(tmp_path):
    tags, values = waterworks.utility(2, 20 * 288)
    path = waterworks.export(tmp_path / "history.csv", values[: 14 * 288], tags, 300)
    assert stillwell("learn", path, "--out", tmp_path / "bundle").exit_code == 0
    detector = load_detector(read_bundle(tmp_path / "bundle"))
    told, k = values[14 * 288 :, list(map(tags.index, detector.model.tags))], detector.model.tags.index("transfer_0")
    is_reversed = told[:, k] < -0.15 * detector.model.spans[k]
    told[:, k] = told[:, k].clip(min=0)
    verdicts = judge(detector, told)
    assert {tag for verdict in verdicts for tag in verdict.suspects} == {"transfer_0"}
    assert np.mean([verdict.corrected[k] < 0 for verdict in verdicts], where=is_reversed) > 0.7
