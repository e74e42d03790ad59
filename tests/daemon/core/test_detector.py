"""Seeded runs of the ten tanks through the shipped bundle."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from helpers import columns, judge, tanks_run
from stillwell.core.values import AlarmKind, Quality
from stillwell.detectors.given.detector import GivenDetector
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_sim.plants.plant import Plant, Wander
from stillwell_training.lessons.sources import Simulation


def errors(verdicts, levels):
    return np.array([verdict.estimate for verdict in verdicts]) - levels


def kinds(verdicts):
    return {alarm.kind for verdict in verdicts for alarm in verdict.alarms}


def misled(verdicts, levels):
    """The share of samples that are marked good although a level is five standard deviations out."""
    far = np.abs(errors(verdicts, levels)) > 5 * np.array([verdict.sd for verdict in verdicts])
    return np.mean(far.any(axis=1) & [verdict.quality is Quality.GOOD for verdict in verdicts])


def test_a_clean_run_is_good_and_its_sd_is_right(detector):
    levels, values = tanks_run(2000)
    verdicts = judge(detector, values)
    assert verdicts[0].quality is Quality.UNAVAILABLE
    assert np.mean([verdict.quality is Quality.GOOD for verdict in verdicts[50:]]) > 0.98
    assert not kinds(verdicts)
    assert (errors(verdicts, levels)[50:] / verdicts[-1].sd).std() == pytest.approx(1, abs=0.1)
    assert verdicts[-1].fit == pytest.approx(1, abs=0.1)


def test_liars_are_named_in_one_alarm_and_trusted_again_afterwards(detector):
    levels, values = tanks_run(1300, 1)
    liars = columns(detector.model, "L2 L7 P3_4 P6_9")
    values[300:700, liars] += [0.1, -0.05, 0.3, 0.04]
    verdicts = judge(detector, values)
    assert verdicts[699].suspects == ("L2", "L7", "P3_4", "P6_9")
    assert verdicts[699].quality is Quality.GOOD
    assert np.abs(errors(verdicts, levels)[310:]).max() < 0.012
    assert verdicts[699].corrected[liars] == pytest.approx(detector.model.C[liars] @ levels[699], abs=0.015)
    assert len({alarm.onset for verdict in verdicts for alarm in verdict.alarms}) == 1
    assert verdicts[699].alarms[0].onset == pytest.approx(3, abs=0.1)
    assert not verdicts[-1].alarms
    assert verdicts[-1].kept.all()


@pytest.mark.parametrize("ramp", [1, 300])
def test_a_majority_that_agrees_on_a_lie_does_not_win(detector, ramp):
    levels, values = tanks_run(900, 2)
    liars = np.flatnonzero(detector.model.C[:, 4])[:7]
    values[300:, liars] += 0.2 * np.minimum(np.arange(1, 601) / ramp, 1)[:, None] * detector.model.C[liars, 4]
    last = judge(detector, values)[-1]
    assert last.suspects == tuple(detector.model.sensors[i] for i in liars)
    assert abs(last.estimate[4] - levels[-1, 4]) < 0.015 < 0.1 < abs(last.unprotected[4] - levels[-1, 4])


def test_a_majority_whose_lie_arrives_over_two_samples_is_no_jump_of_the_tank(detector):
    values, liars = tanks_run(200)[1], columns(detector.model, "L5 P4_5 P5_6 P3_5 P5_7 P2_5 P5_8")
    for i, start in zip(liars, [101, 100, 101, 100, 100, 101, 101], strict=True):
        values[start:, i] += 0.5 * detector.model.C[i, 4]
    named = {tag for verdict in judge(detector, values) for tag in verdict.suspects}
    assert named == {detector.model.sensors[i] for i in liars}


def test_a_small_lie_by_most_of_the_gauges_is_not_laid_on_the_rest(detector):
    values = tanks_run(500, 16)[1]
    values[200:, :7] += 0.02
    assert judge(detector, values)[-1].suspects == detector.model.sensors[:7]


def test_a_tank_whose_sensors_all_creep_together_is_soon_not_good(detector):
    values = tanks_run(700, 17)[1]
    values[200:, :40] += np.linspace(0, 0.15, 500)[:, None] * detector.model.C[:, 6]
    verdicts = judge(detector, values)
    assert verdicts[-1].attack_alarm
    assert not any(verdict.qualities[6] == Quality.GOOD for verdict in verdicts[380:])


def test_a_lie_that_begins_in_an_outage_is_caught(detector):
    levels, values = tanks_run(450, 18)
    values[100:, :40] += 0.3 * detector.model.C[:, 2]
    values[100:300, np.flatnonzero(detector.model.C[:, 2])] = np.nan
    verdicts = judge(detector, values)
    assert verdicts[-1].attack_alarm
    assert misled(verdicts, levels) < 0.01


def test_a_blatant_lie_does_not_hide_small_ones_on_all_the_rest(detector):
    values = tanks_run(500, 19)[1]
    values[100:, 3] += 0.5
    values[200:, :40] += 0.008 * np.random.default_rng(0).choice([-1, 1], 40)
    assert not any(
        verdict.quality is Quality.GOOD and len(verdict.suspects) < 10 for verdict in judge(detector, values)[400:]
    )


@pytest.mark.parametrize("count", [2, 5, 8])
def test_an_attack_under_way_at_start_up_is_found_or_admitted(detector, count):
    levels, values = tanks_run(600, 3)
    liars = np.flatnonzero(detector.model.C[:, 4])[:count]
    values[:, liars] += 0.2 * detector.model.C[liars, 4]
    verdicts = judge(detector, values)
    assert verdicts[-1].attack_alarm
    assert misled(verdicts, levels) < 0.02


def scattered_gaps(values, rng, model):
    values[rng.random(values.shape) < 0.1] = np.nan


def lost_rows(values, rng, model):
    values[rng.random(len(values)) < 0.1] = np.nan
    values[400:600] = np.nan


def one_tank_dark(values, rng, model):
    values[300:800, np.flatnonzero(model.C[:, 5])] = np.nan


def spikes(values, rng, model):
    values[:, :40] += (rng.random((len(values), 40)) < 0.002) * rng.normal(0, 2, (len(values), 40))


def rounding(values, rng, model):
    values[:, :40] = (values[:, :40] / 0.05).round() * 0.05
    return np.repeat([0.05**2 / 12, 0], [40, 10])


@pytest.mark.parametrize("untidy", [scattered_gaps, lost_rows, one_tank_dark, spikes, rounding])
def test_honest_but_untidy_data_raises_no_attack_alarm(detector, untidy):
    levels, values = tanks_run(1200, 4)
    verdicts = judge(detector, values, untidy(values, np.random.default_rng(4), detector.model))
    assert not any(verdict.attack_alarm for verdict in verdicts)
    assert misled(verdicts, levels) < 0.02


@pytest.mark.parametrize(
    ("rates", "valves"), [(1.03, 0.97), (1, 1.05), *1 + 0.03 * np.random.default_rng(0).choice([-1, 1], (2, 2, 10, 10))]
)
def test_a_model_a_few_percent_off_raises_no_attack_alarm(detector, rates, valves):
    model, rng = detector.model, np.random.default_rng(5)
    real = replace(model, A=np.eye(10) + (model.A - np.eye(10)) * rates, B=model.B * valves)
    _, values = Plant(real, rng, Wander.random(np.full(10, 0.15), rng)).run(1200)
    assert not kinds(judge(detector, values))


@pytest.mark.parametrize("opinion", [-8.0, 8.0])
def test_the_localizer_only_proposes_and_the_likelihood_decides(bundle, opinion):
    values = tanks_run(600, 5)[1]
    values[400:, columns(bundle.model, "L2 P5_7")] += 0.015
    verdicts = judge(GivenDetector(bundle.model, bundle.tuning, lambda *_: np.full(40, opinion)), values)
    assert not kinds(verdicts[:400])
    assert verdicts[-1].suspects == ("L2", "P5_7")


@pytest.mark.parametrize(("size", "ramp"), [(0.025, 1), (0.05, 1), (0.03, 200), (0.05, 200)])
def test_a_small_lie_that_is_named_is_no_mismatch_too(detector, size, ramp):
    values = tanks_run(550, 6)[1]
    values[300:, [4, 22]] += size * np.minimum(np.arange(1, 251) / ramp, 1)[:, None]
    assert kinds(judge(detector, values)) == {AlarmKind.SENSOR_INCONSISTENT}


def test_the_only_gauge_of_an_integrator_is_not_believed_just_because_its_lie_is_old():
    bundle = read_bundle(BUNDLES / "platoon")
    values = Simulation(bundle.model).run(2500, np.random.default_rng(0)).values
    values[100:2200, columns(bundle.model, "radar_gap2")] += 5
    verdicts = judge(load_detector(bundle), values)
    last = verdicts[2199]
    assert last.suspects == ("radar_gap2",)
    assert last.estimate[1] == pytest.approx(last.unprotected[1] - 5, abs=1)
    assert verdicts[-1].kept.all()


@pytest.mark.parametrize("lie", [0, 0.5])
def test_a_suspected_group_is_named_only_on_physical_evidence_where_a_state_is_hidden(lie):
    bundle = read_bundle(BUNDLES / "platoon")
    group = columns(bundle.model, "speed0 heard_speed1_0 heard_speed2_0 heard_speed3_0")
    values = Simulation(bundle.model).run(400, np.random.default_rng(0)).values
    values[100:, group] += lie
    suspicious = GivenDetector(
        bundle.model, bundle.tuning, lambda *_: np.where(np.isin(np.arange(20), group), -4.0, 8.0)
    )
    assert len(judge(suspicious, values)[-1].suspects) == (4 if lie else 0)


@pytest.mark.parametrize("seed", [0, 1])
def test_noise_on_half_of_the_sensors_leaves_the_filter_bounded(detector, seed):
    levels, values = tanks_run(400, seed)
    rng = np.random.default_rng(seed)
    values[100:, rng.permutation(40)[:20]] += rng.normal(0, 0.2, (300, 20))
    verdicts = judge(detector, values)
    assert all(np.abs(each.x[each.sizes.start :]).max() < 10 for each in detector.memory.beam)
    assert misled(verdicts, levels) < 0.05


def test_an_input_that_is_lost_for_a_sample_accuses_nobody(detector):
    levels, values = tanks_run(500, 14)
    values[100:, 43] = np.nan
    for t in np.argsort(-np.abs(np.diff(values[150:450, 40])))[:4] + 151:
        values[t, 40] = np.nan
    verdicts = judge(detector, values)
    assert not any(verdict.attack_alarm for verdict in verdicts)
    assert misled(verdicts, levels) < 0.02


def test_an_input_is_as_doubtful_as_it_is_lively_though_no_sample_is_ever_whole(detector):
    _, values = tanks_run(200, 14)
    values[:, 40] = np.random.default_rng(0).normal(30, 3, 200)
    values[1::2, 40] = values[::2, 41] = np.nan
    judge(detector, values[:4])
    assert detector.memory.context.inputs["doubt"][0] > 1e3
    judge(detector, values[4:], start=4)
    assert detector.memory.context.inputs["doubt"][0] == pytest.approx(2 * 3**2, rel=0.4)


@pytest.mark.parametrize("value", [9999, 1e11])
def test_a_glitch_in_an_input_leaves_no_trace(detector, value):
    levels, values = tanks_run(520, 15)
    values[200, 44] = value
    values[400:, 43] += 2.5  # a valve that no longer does what it reports
    verdicts = judge(detector, values)
    assert not any(verdict.attack_alarm for verdict in verdicts[:400])
    assert np.abs(errors(verdicts, levels)[200:400]).max() < 0.03
    assert kinds(verdicts[-1:]) == {AlarmKind.PROCESS_MISMATCH}


def test_a_tank_without_sensors_coasts_and_says_so(detector):
    _, values = tanks_run(800, 6)
    one_tank_dark(values, None, detector.model)
    verdicts = judge(detector, values)
    assert verdicts[-1].qualities[5] == verdicts[-1].quality == Quality.DEGRADED
    assert verdicts[-1].qualities[0] == Quality.GOOD
    assert verdicts[-1].sd[5] > 3 * verdicts[299].sd[5]


def test_losing_every_reading_is_blindness_and_clears_no_alarm(detector):
    _, values = tanks_run(1000, 7)
    values[200:, 0] += 0.2
    values[400:] = np.nan
    last = judge(detector, values)[-1]
    assert kinds([last]) == {AlarmKind.SENSOR_INCONSISTENT, AlarmKind.BLIND}
    assert (last.suspects, last.quality) == (("L1",), Quality.UNAVAILABLE)


@pytest.mark.parametrize("shortfall", [0.25, 1])
def test_a_valve_that_does_not_do_what_it_reports_is_a_mismatch(detector, shortfall):
    rng = np.random.default_rng(8)
    plant, rows = Plant(detector.model, rng, Wander.random(np.full(10, 0.1), rng)), []
    for t in range(900):
        u = plant.control()
        rows.append(np.append(plant.read(u), u))
        plant.advance(u * (1 - shortfall * (t > 300) * np.eye(10)[3]))
    last = judge(detector, rows)[-1]
    assert AlarmKind.PROCESS_MISMATCH in kinds([last])
    assert not last.suspects
    assert last.quality is not Quality.GOOD


def test_losing_the_tag_at_fault_does_not_clear_a_mismatch(detector):
    _, values = tanks_run(900, 12)
    values[150:, 43] += 2.5
    values[400:, 43] = np.nan
    verdicts = judge(detector, values)
    assert AlarmKind.PROCESS_MISMATCH in kinds(verdicts[399:400]) & kinds(verdicts[-1:])


def test_a_slow_plant_is_unavailable_as_soon_as_it_is_blind(bundle):
    _, values = tanks_run(22, 13)
    values[20:] = np.nan
    model = replace(bundle.model, period_s=3600)
    last = judge(GivenDetector(model, Tuning.untuned(model)), values)[-1]
    assert AlarmKind.BLIND in kinds([last])
    assert last.quality is Quality.UNAVAILABLE
    assert np.isnan(last.kept_clean)


@pytest.mark.parametrize("value", [np.inf, 1e300, 7.0])
def test_an_impossible_value_is_an_instrument_fault(bundle, value):
    detector = load_detector(replace(bundle, model=replace(bundle.model, ranges={"L3": (0, 2)})))
    _, values = tanks_run(400, 9)
    values[200:, 2] = value
    last = judge(detector, values)[-1]
    assert [(alarm.kind, alarm.tags) for alarm in last.alarms] == [(AlarmKind.INSTRUMENT_FAULT, ("L3",))]
    assert last.quality is Quality.GOOD


def test_a_copy_of_the_memory_goes_on_exactly_as_the_original(detector, bundle):
    _, values = tanks_run(500, 10)
    values[150:, :3] += np.linspace(0, 0.1, 350)[:, None]
    judge(detector, values[:250])
    twin = load_detector(bundle)
    twin.memory = deepcopy(detector.memory)
    for ours, theirs in zip(judge(detector, values[250:]), judge(twin, values[250:]), strict=True):
        assert np.array_equal(ours.estimate, theirs.estimate)
        assert ours.alarms == theirs.alarms


def test_a_slow_lie_by_the_majority_is_not_good_where_demand_could_hide_it():
    """One tank with an unknown demand. The readings cannot tell which side of the vote has crept."""
    fixed = {"offset": np.zeros(2), "critical": np.array([[1.0, 0]]), "setpoint": np.zeros(2)}
    model = LinearModel(
        0.01, ("level", "demand"), ("valve",), tuple("abcd"), A=np.array([[0.995, 1], [0, 0.998]]), B=np.zeros((2, 1)),
        B_next=np.zeros((2, 1)), C=np.tile([1.0, 0], (4, 1)), Q=np.diag([1e-6, 1e-8]), R=1e-4 * np.eye(4), **fixed,
    )  # fmt: skip
    values = np.column_stack([np.random.default_rng(0).normal(0, 0.01, (600, 4)), np.zeros(600)])
    values[200:, :3] += np.linspace(0, 0.1, 400)[:, None]
    verdicts = judge(GivenDetector(model, Tuning.untuned(model)), values)
    assert verdicts[199].quality == Quality.GOOD
    assert misled(verdicts[400:], np.zeros((200, 2))) < 0.05
