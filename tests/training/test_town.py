"""A nonlinear town is learned with no options, and then lived in and attacked. This guards the detector's accuracy."""

import csv
import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import waterworks
from abuse import abused, assert_finite_or_unknown, beyond_bound
from helpers import columns, judge, refusal, stillwell
from stillwell.core.pruning import Rule
from stillwell.core.values import AlarmKind, Lie, Quality
from stillwell.errors import BadInput
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.recording import Recording, parse_recording, recording_json
from stillwell.storage.relations_file import learned_model, relations_json
from stillwell.wire.messages import changes

DAY = 96
ONSET, END, LENGTH = 2 * DAY, 3 * DAY, 4 * DAY


@pytest.fixture(scope="module")
def bundle(town_bundle):
    return town_bundle


def kinds(verdicts):
    return {alarm.kind for verdict in verdicts for alarm in verdict.alarms}


def lies(honest, span):
    """What one sensor tells from ONSET to END."""
    during = honest[ONSET:END]
    yield Lie.OFFSET, during + 0.3 * span
    yield Lie.DRIFT, during - 0.6 * span * np.arange(1, DAY + 1) / DAY
    yield Lie.FROZEN, 0 * during + honest[ONSET - 1]
    yield Lie.REPLAYED, honest[ONSET - 130 : END - 130]


def test_lies_are_named_and_removed_and_nobody_else_is_blamed(detector):
    marks = []
    for seed, tag in enumerate(["upper", "lower", "outlet", "suction", "street"], 1):
        honest, i = waterworks.town(LENGTH, seed), detector.model.tags.index(tag)
        span = detector.model.spans[i]
        detector.restart()
        assert not kinds(judge(detector, honest[:ONSET]))
        memory = detector.snapshot()
        for _, told in lies(honest[:, i], span):
            values = honest.copy()
            detector.resume(memory)
            values[ONSET:END, i] = told.round(2)
            verdicts, added = judge(detector, values[ONSET:], start=ONSET), np.abs(values - honest)[ONSET:END, i]
            during = [verdict for verdict, size in zip(verdicts, added, strict=False) if size > 0.05 * span]
            errors = np.abs([verdict.corrected[i] for verdict in during] - honest[ONSET:END, i][added > 0.05 * span])
            vouched = [v.bound[i] if v.sensor_qualities[i] == Quality.GOOD else np.inf for v in during]
            named, blamed = np.mean([(tag in v.suspects, bool(set(v.suspects) - {tag})) for v in during], axis=0)
            lingers = np.mean([bool(verdict.suspects) for verdict in verdicts[DAY + 12 :]])
            marks.append((named, blamed, errors.mean() / added.mean(), np.mean(errors > vouched), lingers))
    named, blamed, _, misled, lingers = np.mean(marks, axis=0)
    assert named > 0.88
    assert blamed < 0.03
    assert np.median(marks, axis=0)[2] < 0.1
    assert misled < 0.02
    assert lingers < 0.03


@pytest.mark.parametrize("change", [{}, {"demand": 1.2}, {"demand": 0.75}, {"speed": 0.995}], ids=str)
def test_honest_life_raises_no_alarm_and_stays_good(detector, change):
    verdicts = judge(detector, waterworks.town(10 * DAY, 7, **change))
    assert not kinds(verdicts)
    assert np.mean([verdict.quality is Quality.GOOD for verdict in verdicts]) > 0.95


@pytest.mark.parametrize("kind", [Lie.FROZEN, Lie.REPLAYED])
def test_a_sensor_that_nothing_checks_says_so_and_is_still_caught_copying(detector, kind):
    values, (ph, upper) = waterworks.town(END, 8), columns(detector.model, "ph upper")
    values[ONSET:, ph] = dict(lies(values[:, ph], 1))[kind]
    verdicts = judge(detector, values)
    calm = verdicts[ONSET - 1]
    assert np.isnan([calm.bound[ph], calm.safe[ph]]).all()
    assert (calm.sensor_qualities[ph], calm.quality) == (Quality.DEGRADED, Quality.GOOD)
    assert calm.bound[upper] < 0.4
    assert [(alarm.tags, alarm.lies) for alarm in verdicts[-1].alarms] == [(("ph",), (kind,))]


def test_trouble_in_one_place_changes_nothing_elsewhere(detector):
    values, (ph, street) = waterworks.town(END, 9), columns(detector.model, "ph street")
    values[ONSET + 40 :, street] += 1
    alone = judge(detector, values)[-1]
    values[ONSET:, ph] = values[ONSET - 1, ph]
    detector.restart()
    both = judge(detector, values)[-1]
    assert (alone.suspects, both.suspects) == (("street",), ("street", "ph"))
    assert both.corrected[:ph] == pytest.approx(alone.corrected[:ph], abs=0.01)


@pytest.mark.parametrize(
    ("event", "near"),
    [
        ({"leak_from": ONSET}, "lower"),
        ({"stuck": range(ONSET, END)}, "booster_on"),
        ({"speed": np.where(np.arange(END) < ONSET, 1, 0.95)}, "duty"),
    ],
    ids=["burst", "pump held off", "pump slowed"],
)
def test_an_honest_mishap_is_a_mismatch_that_says_where_and_the_readings_stand(detector, event, near):
    values = waterworks.town(END, 10, **event)
    verdicts = judge(detector, values)
    assert kinds(verdicts) == {AlarmKind.PROCESS_MISMATCH}
    assert any(near in alarm.near for verdict in verdicts for alarm in verdict.alarms)
    replaced = np.array([verdict.corrected for verdict in verdicts]) != values[:, :9]
    assert replaced.any(axis=1).sum() <= 1  # a change's first sample may look more like a lie


@pytest.mark.parametrize("seed", range(6))
def test_abuse_leaves_every_output_finite_or_unknown_and_no_trace(detector, seed):
    honest = waterworks.town(LENGTH + 3 * DAY, 20 + seed)  # a gross error fades from the longest horizon slowly
    verdicts = judge(detector, abused(honest, detector.model, np.random.default_rng(seed), DAY, ONSET))
    assert_finite_or_unknown(verdicts)
    assert beyond_bound(verdicts, honest) < 0.005
    assert not kinds(verdicts[LENGTH - DAY // 2 :])
    assert verdicts[-1].quality is Quality.GOOD


@pytest.mark.parametrize("start", [0, DAY], ids=["restart", "outage"])
def test_a_lie_that_began_unseen_is_caught_and_is_never_good_beyond_its_bound(detector, start):
    honest, (lower,) = waterworks.town(ONSET, 15), columns(detector.model, "lower")
    values = honest.copy()
    values[start // 2 : start], values[start:, lower] = np.nan, values[start:, lower] + 1.5
    verdicts = judge(detector, values)
    assert verdicts[start + 12].suspects == verdicts[start + DAY // 2].suspects == ("lower",)
    assert beyond_bound(verdicts, honest) < 0.002


@pytest.mark.parametrize("seed", [16, 17])
def test_a_frozen_level_that_fools_its_pump_is_the_only_suspect_and_is_followed_to_its_brim(detector, seed):
    honest, (upper,) = waterworks.town(5 * DAY, seed, fooled_from=DAY), columns(detector.model, "upper")
    values = honest.copy()
    values[DAY:, upper] = values[DAY - 1, upper]
    verdicts = judge(detector, values)[DAY + 12 :]
    assert np.abs(honest[-1, upper] - 3) > 2.9
    assert {verdict.suspects for verdict in verdicts} == {("upper",)}
    assert np.abs([verdict.corrected[upper] for verdict in verdicts] - honest[DAY + 12 :, upper]).max() < 1


def test_a_level_that_nothing_sees_any_more_stays_in_its_range_until_it_is_unknown(bundle):
    detector = load_detector(replace(bundle, model=replace(bundle.model, ranges={"upper": (0, 6)})))
    values, (upper, ph) = waterworks.town(LENGTH, 18, fooled_from=DAY), columns(bundle.model, "upper ph")
    values[DAY:, :ph] = np.nan
    verdicts = judge(detector, values)
    assert not any(verdict.corrected[upper] < 0 or verdict.corrected[upper] > 6 for verdict in verdicts)
    assert np.isfinite(verdicts[DAY + 12].corrected[upper])
    assert np.isnan(verdicts[-1].corrected[upper])
    assert verdicts[-1].sensor_qualities[upper] == Quality.UNAVAILABLE


def test_a_standing_alarm_does_not_hide_an_attack_elsewhere(detector):
    values = waterworks.town(END, 19, stuck=range(DAY, END))
    values[ONSET:, columns(detector.model, "outlet")] += 1.5
    verdicts = judge(detector, values)
    assert kinds(verdicts[ONSET - 1 : ONSET]) == {AlarmKind.PROCESS_MISMATCH}
    events = [each for before, now in pairwise(verdicts[ONSET - 1 :]) for each in changes(before.alarms, now.alarms)]
    assert ("raised", ("outlet",)) in [(event, alarm.tags) for event, alarm in events]


def test_a_lie_that_is_slow_enough_to_be_followed_is_not_good_once_it_is_large(detector):
    values, (suction,) = waterworks.town(14 * DAY, 21), columns(detector.model, "suction")
    values[:, suction] += np.linspace(0, 0.16, 14 * DAY) * detector.model.spans[suction]
    verdicts = judge(detector, values)
    assert not kinds(verdicts)
    assert [verdicts[t].sensor_qualities[suction] for t in (3 * DAY, -1)] == [Quality.GOOD, Quality.DEGRADED]


def test_a_flow_that_stays_at_zero_when_its_pump_starts_is_not_good(detector):
    honest, (booster,) = waterworks.town(ONSET, 22), columns(detector.model, "booster")
    values, stopped = honest.copy(), DAY + np.flatnonzero(honest[DAY:, booster] == 0)[0]
    values[stopped:, booster] = 0
    assert honest[stopped:, booster].any()
    assert beyond_bound(judge(detector, values), honest) < 0.002


def test_a_missing_reading_is_estimated_from_the_others(detector):
    honest, (lower,) = waterworks.town(END, 11), columns(detector.model, "lower")
    values = np.where(np.random.default_rng(0).random(honest.shape) < 0.03, np.nan, honest)
    values[ONSET:, lower] = np.nan
    verdicts = judge(detector, values)
    errors, sds = np.array(
        [(v.corrected[lower] - row[lower], v.sd[lower]) for v, row in zip(verdicts, honest, strict=True)]
    )[ONSET:].T
    assert not any(verdict.attack_alarm for verdict in verdicts)
    assert np.abs(errors).mean() < 0.1
    assert np.mean(np.abs(errors) < 3 * sds) > 0.97


def test_a_status_with_a_third_value_is_an_instrument_fault(detector):
    values = waterworks.town(ONSET, 12)
    values[DAY:, -1] = 255
    assert {(alarm.kind, alarm.tags) for v in judge(detector, values) for alarm in v.alarms} == {
        (AlarmKind.INSTRUMENT_FAULT, ("booster_on",))
    }


def test_a_stored_memory_goes_on_exactly_as_the_original(detector, bundle):
    values = waterworks.town(END, 13)
    values[DAY:, 0] += 1
    values[ONSET - 3 : ONSET + 3, 4] = np.nan
    judge(detector, values[:ONSET])
    twin = load_detector(bundle)
    twin.resume(parse_recording(recording_json(Recording("", Rule.RISK, (), detector.snapshot(), []))).memory)
    for ours, theirs in zip(*(judge(each, values[ONSET:], start=ONSET) for each in (detector, twin)), strict=True):
        assert np.array_equal([ours.estimate, ours.bound], [theirs.estimate, theirs.bound], equal_nan=True)
        assert ours.alarms == theirs.alarms != ()


def test_the_report_and_the_replay_show_what_is_checked(bundle, tmp_path):
    report = (bundle.folder / "report.html").read_text()
    assert "while duty_on is 1, and 0 if not" in report
    assert "booster_on is 1 whenever upper is under" in report
    assert "<td>ph</td><td>not checked</td>" in report
    path = waterworks.export(tmp_path / "day.csv", waterworks.town(DAY, 14), waterworks.TOWN, 900)
    assert stillwell("replay", bundle.folder, path, "--out", tmp_path / "out").exit_code == 0
    last = list(csv.DictReader((tmp_path / "out/day.csv").read_text().splitlines()))[-1]
    assert [last[key] for key in ("quality.upper", "quality.ph", "bound.ph", "safe.ph")] == ["good", "degraded", "", ""]
    assert float(last["safe.upper"]) > 0.99
    assert abs(float(last["expected.upper"]) - float(last["corrected.upper"])) < float(last["bound.upper"]) < 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [({"spans": [1.0]}, "spans: is 1, but must be 11"), ({"brims": [(9, 1.0, 1)]}, "a tag that it does not list")],
)
def test_relations_survive_their_file_and_parts_that_do_not_fit_are_refused(bundle, change, message):
    text = (bundle.folder / "relations.json").read_text()
    assert relations_json(bundle.model) == text
    with pytest.raises(ValueError, match=message):
        learned_model(json.dumps(json.loads(text) | change).encode())


def test_a_bundle_without_a_generator_says_how_to_get_one(bundle):
    with pytest.raises(BadInput, match="train --history"):
        bundle.generator()


@pytest.mark.slow
def test_a_totalizer_is_learned_as_a_rate_with_its_unit_and_vouches_for_its_tank(tmp_path):
    def export(name, values):
        rows = np.column_stack([values[:, 0], (5e4 + 0.25 * values[:, 2].cumsum()).round(1) % 1e4, values[:, 1]])
        table = waterworks.export(tmp_path / name, rows, ("level", "outflow", "inflow"), 900)
        table.write_text(table.read_text().replace("\n", "\n,m,m3,m3/h\n", 1))
        return table

    def tank(seed, length):
        rng = np.random.default_rng(seed)
        inflow, outflow = 60 + 15 * np.sin(np.arange(length) / 9), 60 + rng.normal(0, 8, length)
        outflow -= (outflow - 60).mean()
        level = 3 + (inflow - outflow).cumsum() / 400
        return np.column_stack(
            [level + rng.normal(0, 0.003, length), inflow + rng.normal(0, 0.2, length), outflow]
        ).round(3)

    said = stillwell("learn", export("history.csv", tank(0, 1200)), "--out", tmp_path / "bundle").stdout
    model = read_bundle(tmp_path / "bundle").model
    assert (model.totalizers, model.units) == (("outflow",), {"level": "m", "outflow": "m3/h", "inflow": "m3/h"})
    assert "1,200 samples, one every 900 s" in said
    assert 1 in model.witnesses(0)
    later = tank(1, 200)
    later[120:, 0] += 0.3
    stillwell("replay", tmp_path / "bundle", export("later.csv", later), "--out", tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out/later.csv").read_text().splitlines()))
    assert [row["alarm"] for row in rows].index("1") in range(120, 126)
    assert float(rows[50]["corrected.outflow"]) == pytest.approx(later[50, 2], abs=0.5)

    (tmp_path / "site.toml").write_text(
        'name = "n"\nbundle = "bundle"\nmqtt.host = "h"\n[tags]\n'
        + "".join(f'{tag}.topic = "t"\n' for tag in model.tags)
    )
    assert "add totalizer = true" in refusal("run", tmp_path / "site.toml")
