"""The parts of a learned plant's detector, and what must hold of the whole however it is fed."""

import csv
import hashlib
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import waterworks
from ailments import neglected
from helpers import columns, judge, refusal, run, stillwell
from stillwell.core.pruning import Rule, foremost
from stillwell.core.values import AlarmKind, Quality, Status
from stillwell.detectors.learned.detector import LearnedDetector
from stillwell.detectors.learned.drift import relation_errors
from stillwell.detectors.learned.memory import Memory
from stillwell.detectors.learned.plausibility import Plausibility
from stillwell.storage.bundle import LOCALIZER
from stillwell.storage.detectors import load_detector
from stillwell.storage.networks import as_localizer
from stillwell_training.fit import mlp
from stillwell_training.fit.calibrating import shipped
from stillwell_training.fit.expectations import fit_expectations, folds_of, scales_of, select
from stillwell_training.history.cleaning import simulated
from stillwell_training.lessons.examples import GRAIN

DAY = 96


@pytest.fixture(scope="module")
def bundle(town_bundle):
    return town_bundle


def eventful(model, seed):
    values, rng = waterworks.town(4 * DAY, seed), np.random.default_rng(seed)
    upper, outlet, street = columns(model, "upper outlet street")
    values[60:150, upper] += 1
    values[120:260, outlet] += np.linspace(0, 3, 140)
    values[300:, street] = values[299, street]
    values[rng.random(values.shape) < 0.003] = values[200:206] = np.nan
    values[40, upper] = 7999
    return values


@pytest.mark.parametrize("seed", range(2))
def test_a_file_gives_the_same_verdicts_whole_in_pieces_and_sample_by_sample(bundle, seed):
    values, detector = eventful(bundle.model, seed), load_detector(bundle)
    whole = run(detector, values)
    detector.restart()
    cuts = np.unique([0, *np.random.default_rng(seed).integers(len(values), size=20)])
    pieces = [
        x for start, part in zip(cuts, np.split(values, cuts[1:]), strict=True) for x in run(detector, part, start)
    ]
    detector.restart()
    assert {tag for verdict in whole for tag in verdict.suspects} >= {"upper", "outlet", "street"}
    for others in (pieces, judge(detector, values)):
        assert [(x.alarms, x.quality) for x in others] == [(x.alarms, x.quality) for x in whole]
        for field in ("corrected", "sd", "expected", "bound", "safe", "sensor_qualities", "fit"):
            ours, theirs = ([getattr(x, field) for x in each] for each in (whole, others))
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, err_msg=field)


@pytest.mark.parametrize("seed", range(3))
def test_the_recursions_are_their_closed_forms_however_they_are_cut(seed):
    rng, memory, found = np.random.default_rng(seed), Memory(), []
    values = rng.standard_normal((200, 3)).astype(np.float32)
    for part in np.split(values, np.unique(rng.integers(1, 200, 12))):
        sums = memory.leaky("sums", part.copy(), np.full((1, 1), 0.9, np.float32))
        held = memory.latest("held", part, part > 0)
        found.append(np.stack([sums, memory.previous("last", part), held, memory.streak("run", part > 0)], axis=1))
    sums, previous, held, streaks = np.concatenate(found).swapaxes(0, 1)
    np.testing.assert_allclose(sums, lfilter([1], [1, -0.9], values, axis=0), atol=1e-4)
    np.testing.assert_array_equal(previous[1:], values[:-1])
    for t, k in np.ndindex(values.shape):
        assert held[t, k] == [0, *values[: t + 1, k][values[: t + 1, k] > 0]][-1]
        assert streaks[t, k] == t - max([-1, *np.flatnonzero(values[: t + 1, k] <= 0)])


@pytest.mark.parametrize("seed", range(3))
def test_selection_finds_a_pair_that_helps_only_together(seed):
    rng = np.random.default_rng(seed)
    terms = rng.standard_normal((2000, 12))
    terms[:, 0] = 1
    target = rng.standard_normal(2000)
    terms[:, 3] = 0.3 * target + terms[:, 7] + 0.01 * terms[:, 3]
    both = np.column_stack([terms, target])
    grams = np.array([both[rows].T @ both[rows] for rows in folds_of(2000)])
    assert sorted(select(grams, [0], np.arange(1, 12), 12, 0.08)) == [0, 3, 7]


def test_a_relations_slopes_are_those_of_its_errors(bundle):
    model, rng = bundle.model, np.random.default_rng(0)
    for row in waterworks.town(200, 1)[::17]:
        nudges = 1e-6 * rng.standard_normal((2, len(row))) * (np.arange(len(row)) < (m := len(model.sensors)))
        change = (relation_errors(model, row + nudges) - relation_errors(model, row + 0 * nudges))[1]
        now, before = model.slopes(row)
        running = ~np.isnan(change)
        assert change[running] == pytest.approx((now @ nudges[1, :m] + before @ nudges[0, :m])[running], abs=1e-9)


def test_the_onnx_graph_is_the_network_that_was_trained():
    layers, examples = shipped()
    some = examples.taken(np.arange(0, len(examples.lying), 100))
    odds = as_localizer(mlp.graph_of(layers))((some.features * GRAIN).T[None].copy())[0, 0]
    np.testing.assert_allclose(odds, mlp.log_odds(layers, some), atol=1e-3)
    assert odds[some.lying].mean() > odds[~some.lying].mean() + 4


def test_of_neighbours_only_the_worst_is_dropped_at_once():
    margins, neighbours = np.array([[3.0, 2, -1, 1]]), np.array([[1, 0, 3, 2]])
    assert foremost(margins, neighbours).tolist() == [[True, False, False, True]]


def test_the_localizer_decides_and_the_insurance_alarms_when_it_is_fooled(bundle):
    values = waterworks.town(2 * DAY, 3)
    values[DAY:, columns(bundle.model, "outlet")] += 1.5
    fooled = LearnedDetector(bundle.model, bundle.tuning, lambda features: 0 * features[:, :1] - 20, None)
    assert [(x.kind, x.tags) for x in run(load_detector(bundle), values)[-1].alarms] == [
        (AlarmKind.SENSOR_INCONSISTENT, ("outlet",))
    ]
    (alarm,) = run(fooled, values)[DAY + 8].alarms
    assert (alarm.kind, "outlet" in alarm.near) == (AlarmKind.PROCESS_MISMATCH, True)


@pytest.mark.parametrize("rule", Rule)
def test_a_sensor_of_little_confidence_needs_more_evidence(bundle, rule):
    confidence = np.full(len(bundle.model.tags), 0.99)
    confidence[columns(bundle.model, "ph")] = 1e-4
    everyone = replace(bundle.tuning, confidence=confidence, rule=rule, odds=np.array([1.0, 0]))

    def suspicious(features):
        return np.where(np.isin(bundle.model.tags, ["ph", "hill"]), 4, -20) + 0 * features[:, :1]

    assert run(LearnedDetector(bundle.model, everyone, suspicious, None), waterworks.town(8, 4))[-1].suspects == (
        "hill",
    )


@pytest.mark.parametrize("reading", [0, 80, 7999, -9999])
def test_a_plain_fault_is_listed_as_faulty_and_is_never_published(bundle, tmp_path, reading):
    values = waterworks.town(2 * DAY, 5)
    values[DAY:, waterworks.TOWN.index("ph")] = reading
    path = waterworks.export(tmp_path / "day.csv", values, waterworks.TOWN, 900)
    assert stillwell("replay", bundle.folder, path, "--out", tmp_path / "out").exit_code == 0
    rows = list(csv.DictReader((tmp_path / "out/day.csv").read_text().splitlines()))
    assert {(row["faulty"], row["suspects"]) for row in rows[DAY + 1 :]} == {("ph", "")}
    assert all(abs(float(row["corrected.ph"] or 7.2) - 7.2) < 0.5 for row in rows)


def test_an_estimate_grows_less_sure_for_as_long_as_its_witnesses_are_gone(detector):
    honest, (upper, ph) = waterworks.town(8 * DAY, 6), columns(detector.model, "upper ph")
    values = honest.copy()
    values[DAY:, :ph] = values[DAY:, ph + 1 :] = np.nan
    verdicts = run(detector, values)[DAY:]
    sds = np.array([verdict.sd[upper] for verdict in verdicts])
    errors = np.abs([verdict.corrected[upper] for verdict in verdicts] - honest[DAY:, upper])
    assert np.nanmax(sds[:2]) < 0.3 < np.nanmin([np.inf, *sds[DAY:]])
    assert not (errors > 5 * sds).any()
    assert {verdict.sensor_qualities[upper] for verdict in verdicts[DAY:]} <= {Quality.DEGRADED, Quality.UNAVAILABLE}


@pytest.mark.parametrize("tag", ["upper", "outlet", "hill"])
def test_losing_its_witnesses_does_not_clear_a_liar(detector, tag):
    values, (column,) = waterworks.town(3 * DAY, 7), columns(detector.model, tag)
    values[150:, column] += 0.4 * np.ptp(values[:, column])
    values[180:, np.arange(values.shape[1]) != column] = np.nan
    assert all(tag in verdict.suspects for verdict in run(detector, values)[179:])


@pytest.mark.parametrize("tag", ["upper", "street", "hill"])
def test_a_lie_that_is_there_at_the_start_is_not_published_as_good_with_a_tight_bound(detector, tag):
    honest, (column,) = waterworks.town(2 * DAY, 8), columns(detector.model, tag)
    values = honest.copy()
    values[:, column] += 0.3 * np.ptp(values[:, column])
    wrong = [
        verdict.sensor_qualities[column] == Quality.GOOD
        and abs(verdict.corrected[column] - true) > verdict.bound[column]
        for verdict, true in zip(run(detector, values), honest[:, column], strict=True)
    ]
    assert sum(wrong) <= 2


def test_an_estimate_allows_for_the_lie_that_was_followed_before_it_was_named(bundle):
    honest, (street,) = waterworks.town(10 * DAY, 9), columns(bundle.model, "street")
    values = honest.copy()
    values[DAY:, street] += 1.5
    values[8 * DAY :, street] = np.nan
    fooled = LearnedDetector(bundle.model, bundle.tuning, lambda features: 0 * features[:, :1] - 20, None)
    corrected, sd = np.array([(x.corrected[street], x.sd[street]) for x in run(fooled, values)[9 * DAY :]]).T
    assert np.mean(np.abs(corrected - honest[9 * DAY :, street]) > 3.3 * sd) < 0.05


def test_an_estimate_that_has_grown_vague_does_not_clear_a_gross_liar(detector):
    values, _ = neglected(6, detector.model.spans, 8)
    assert all("street" in verdict.suspects for verdict in run(detector, values)[5 * DAY :])


def test_a_mismatch_clears_once_its_faulty_tag_is_set_aside(bundle):
    values, outlet = waterworks.town(4 * DAY, 3), columns(bundle.model, "outlet")
    values[DAY:, outlet] += 1.5
    values[2 * DAY :, outlet] = np.nan
    fooled = LearnedDetector(bundle.model, bundle.tuning, lambda features: 0 * features[:, :1] - 20, None)
    assert AlarmKind.PROCESS_MISMATCH in {alarm.kind for alarm in run(fooled, values[: 3 * DAY])[-1].alarms}
    fooled.release(["outlet"])
    assert AlarmKind.PROCESS_MISMATCH not in {x.kind for x in run(fooled, values[3 * DAY :], 3 * DAY)[-1].alarms}


def test_registers_that_are_coarser_than_the_history_are_no_attack(detector):
    model, values = detector.model, waterworks.town(6 * DAY, 9)
    steps = np.where(np.arange(len(model.tags)) < len(model.sensors), model.spans / 20, 0)
    steps[columns(model, "ph")] *= 40
    coarse = np.where(steps > 0, np.round(values / (steps + 1e-300)) * steps, values)
    assert not any(verdict.suspects for verdict in detector.run(900.0 * np.arange(len(values)), coarse, steps**2 / 12))


@pytest.mark.parametrize("first", [0, 1])
def test_tags_that_are_seldom_read_or_seldom_move_are_learned_as_they_are(first):
    rng = np.random.default_rng(first)
    values = np.column_stack([rng.standard_normal((5000, 2)), np.zeros(5000)])
    values[first::2, 1], values[100:104, 2] = np.nan, 30 + rng.random(4)
    expectations = fit_expectations(simulated(values, 900, 0, np.zeros(3)))[0]
    scales = expectations.scales
    assert scales.noise[1] == pytest.approx(scales.noise[0], rel=0.1)
    assert (expectations.usual[..., 1] > expectations.usual[..., 0] / 3).all()
    plausibility = Plausibility(scales, np.array([[-np.inf], [np.inf]]))
    assert not plausibility.judge(Memory(), values, scales.scaled(values))[:, 2].any()


@pytest.mark.parametrize("stops", [0, 2])
def test_a_flow_of_zero_is_a_dropout_unless_a_pump_that_always_ran_has_stopped(stops):
    values = np.column_stack([np.random.default_rng(0).normal(300, 5, 5000), np.ones(5000)])
    values[100 : 100 + stops] = 0
    scales = scales_of(simulated(values, 900, 1, np.zeros(2)))
    later = np.array([[300, 1], [0, 1], [300, 1], [0, 0], [0, 0], [300, 1]], float)
    plausibility = Plausibility(scales, np.array([[-np.inf], [np.inf]]))
    faulty = plausibility.judge(Memory(), later, scales.scaled(later)) == Status.FAULT
    assert np.flatnonzero(faulty.any(axis=1)).tolist() == [1]
    assert not scales.moves[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"confidence": np.ones(3)}, "confidence: must be (11,)"),
        ({"neighbours": np.full((8, 11), 11)}, "a tag that the relations do not list"),
        ({"usual": None}, "not a calibration"),
    ],
)
def test_a_calibration_that_is_not_the_plants_is_refused(bundle, tmp_path, change, message):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    with np.load(folder / "calibration.npz") as stored:
        np.savez(content := io.BytesIO(), **{k: x for k, x in (dict(stored) | change).items() if x is not None})
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["sha256"]["calibration.npz"] = hashlib.sha256(content.getvalue()).hexdigest()
    (folder / "calibration.npz").write_bytes(content.getvalue())
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert message in refusal("replay", folder, "none.csv", "--out", tmp_path / "out")


def test_the_bundles_localizer_was_tuned_on_its_own_history(bundle):
    assert bundle.networks[LOCALIZER] != mlp.graph_of(shipped()[0])


def test_a_third_state_within_a_statuss_range_is_not_used_and_is_no_fault():
    values = np.column_stack([300 + np.random.default_rng(0).normal(0, 3, 2000), np.arange(2000) // 50 % 2])
    scales = scales_of(simulated(values, 900, 1, np.zeros(2)))
    later = np.array([[300, 1], [300, 2], [300, 3], [300, 0.5]])
    plausibility = Plausibility(scales, np.array([[-np.inf, 0], [np.inf, 2]]))
    statuses = plausibility.judge(Memory(), later, scales.scaled(later))[:, 1]
    assert statuses.tolist() == [Status.OK, Status.UNCERTAIN, Status.FAULT, Status.FAULT]
