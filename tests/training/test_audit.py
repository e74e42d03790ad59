"""`stillwell audit` and `stillwell health`, on a town whose instruments fail."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import waterworks
from ailments import AILMENTS, STORM, ailing, found_for, neglected, row_at
from helpers import TANKS, refusal, stillwell, table, tanks_run
from shifts import DAY, Daemon
from stillwell.files.tables import write_readings
from stillwell_training.audit.judging import judge
from stillwell_training.audit.kinds import story_of
from stillwell_training.audit.plain import is_code, plain_faults
from stillwell_training.audit.stretches import stretches_of
from stillwell_training.audit.values import Estimates, Evidence, Stretch

NAMES = {"hill": "=1+1", "street": "<script>$x$", "ph": "p,H"}
TAGS = (*(NAMES.get(tag, tag) for tag in waterworks.TOWN), "total", "note", "broken")
GAP, OUTLET, TOTAL = slice(2400, 2406), waterworks.TOWN.index("outlet"), len(waterworks.TOWN)


def cells(path):
    header, *rows = csv.reader(path.read_text().splitlines())
    return header, np.array(rows)[:, 1:]


def numbers(path):
    found = cells(path)[1]
    return np.where(found == "", "nan", found).astype(float)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder, (honest, told) = tmp_path_factory.mktemp("audit"), ailing(1)
    rare = np.where(np.arange(len(told)) % 700 == 5, 0.123456789, np.nan)
    broken = np.where(np.arange(len(told)) < 200, honest[:, 0] + honest[:, 1], -9999).round(2)
    told = np.column_stack([told, 1e6 + honest[:, 3].cumsum().round(2), rare, broken])
    told[GAP, OUTLET] = np.nan
    path = waterworks.export(folder / "town.csv", told, TAGS, 900)
    result = stillwell("audit", path, "--out", folder / "out", "--fill")
    assert result.exit_code == 0, result.output
    return folder / "out", honest, numbers(path), result.stdout


@pytest.mark.parametrize("ailment", AILMENTS, ids=lambda each: f"{each.tag}-{each.kind}")
def test_each_fault_gets_its_kind_its_ends_and_its_size(audited, ailment):
    name = "'=1+1" if ailment.tag == "hill" else NAMES.get(ailment.tag, ailment.tag)
    row = found_for(ailment._replace(tag=name), table(audited[0] / "faults.csv"))
    assert row["kind"] == ailment.kind
    # A drift begins with no error at all, and a stopped pump's flow has none.
    slack = (ailment.end - ailment.start) // 4 if ailment.kind in ("drift", "scale") else 3
    assert (row_at(row["start"]), row_at(row["end"]) + 1) == pytest.approx(ailment[1:3], abs=slack)
    assert not ailment.size or float(row["size"]) == pytest.approx(ailment.size, rel=0.25)


def test_sound_readings_come_back_exactly_and_a_storm_is_no_fault(audited):
    out, honest, told, _ = audited
    cleaned, flags = numbers(out / "cleaned.csv"), cells(out / "flags.csv")[1]
    kept, faulty = np.isin(flags, ["ok", "doubtful"]), np.isin(flags, ["replaced", "removed"])
    assert (cleaned[kept] == told[kept]).all()
    assert (np.isnan(cleaned) == np.isin(flags, ["missing", "removed"])).all()
    assert faulty[:, :TOTAL][told[:, :TOTAL] == honest].mean() < 0.002
    assert not faulty[STORM, :-1].any()
    assert kept[:, TOTAL].mean() > 0.99
    assert kept[:, -2:].sum(axis=0).tolist() == [5, 200]


def test_estimates_are_near_the_truth(audited):
    out, honest, told, _ = audited
    cleaned, flags = numbers(out / "cleaned.csv")[:, :TOTAL], cells(out / "flags.csv")[1][:, :TOTAL]
    replaced = (flags == "replaced") & (told[:, :TOTAL] != -9999)
    assert replaced.sum() > 700
    assert np.median(np.abs(cleaned - honest)[replaced] / np.abs(told[:, :TOTAL] - honest + 1e-9)[replaced]) < 0.1
    assert set(flags[GAP, OUTLET]) == {"filled"}
    assert cleaned[GAP, OUTLET] == pytest.approx(honest[GAP, OUTLET], abs=0.2)


def test_names_stay_text_and_each_instrument_gets_its_job(audited):
    out, *_, said = audited
    assert cells(out / "cleaned.csv")[0] == cells(out / "flags.csv")[0] == ["time", *TAGS[:7], "'=1+1", *TAGS[8:]]
    page = (out / "report.html").read_text()
    assert "<script>" not in page
    for job in ("Calibrate: it read 0.", "it was swapped with =1+1", "it read the code -9999", "Clean it"):
        assert job in page
    assert "note" in said.partition("Not known to be well")[2]


def test_no_input_and_no_other_file_is_overwritten(audited, tmp_path):
    assert "is an input" in refusal("audit", audited[0] / "cleaned.csv", "--out", audited[0])
    (tmp_path / "faults.csv").write_text("mine")
    assert "not an earlier output" in refusal("audit", audited[0] / "cleaned.csv", "--out", tmp_path)
    short = waterworks.export(tmp_path / "short.csv", waterworks.town(50), waterworks.TOWN, 900)
    assert "needs at least 300" in refusal("audit", short, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_tag_that_hardly_ever_worked_comes_first(audited):
    assert (
        "broken: Check its link, and its own diagnostics: it reads the code -9999, since"
        in audited[3].split("\n\n")[1].splitlines()[2]
    )


def test_a_given_models_bundle_judges_a_file_and_may_do_so_again(bundle, tmp_path):
    values, k = tanks_run(400)[1], bundle.model.tags.index("L4")
    honest, path = values[:, k].copy(), tmp_path / "tanks.csv"
    values[200:300, k] += 0.3
    write_readings(path, bundle.model.tags, (), ((1e9 + t * bundle.model.period_s, x) for t, x in enumerate(values)))
    for _ in range(2):
        assert stillwell("audit", path, "--bundle", TANKS, "--out", tmp_path / "out").exit_code == 0
    (row,) = table(tmp_path / "out/faults.csv")
    assert (row["tag"], row["kind"], float(row["size"])) == ("L4", "step", pytest.approx(0.3, rel=0.1))
    assert numbers(tmp_path / "out/cleaned.csv")[:, k] == pytest.approx(honest, abs=0.1)


def health(folder, bundle, values):
    with Daemon(folder, bundle.folder) as daemon:
        daemon.live(values, len(values))
        return daemon.command("health", "--out", folder / "health.html"), table(folder / "health.csv")


def test_health_lists_a_dead_an_offset_and_a_drifting_sensor_first(town_bundle, tmp_path):
    values, sizes = neglected(3, town_bundle.model.spans, 8)
    rows = {row["tag"]: row for row in health(tmp_path, town_bundle, values)[1] if row["action"]}
    assert {tag: float(row["drift"]) for tag, row in rows.items()} == pytest.approx(sizes, rel=0.25)
    jobs = {"suction": "Check its power and its wiring", "street": "Calibrate", "upper": "Calibrate"}
    assert {tag: row["action"].split(":")[0] for tag, row in rows.items()} == jobs


def test_health_lists_no_honest_sensor_and_calls_no_unchecked_one_well(town_bundle, tmp_path):
    said, rows = health(tmp_path, town_bundle, waterworks.town(4 * DAY, 4))
    assert not any(row["action"] for row in rows)
    assert {row["tag"]: row["state"] for row in rows if row["tag"] in ("ph", "upper")} == {
        "upper": "well",
        "ph": "unchecked",
    }
    assert "Not known to be well, as nothing would show a steady or slow error in them: ph, " in said


def judged(values, truth, stretch):
    """One tag with a witness, of which a detector has found that stretch."""

    def estimate(wanted):
        return Estimates(np.where(wanted, truth, np.nan), np.where(wanted, 0.02, np.nan))

    spans, noise, bounds = np.full((3, 2), [[2], [0.02], [0.1]])
    others = {"doubtful": np.zeros(values.shape, bool), "witnesses": [[1], [0]], "neighbours": [[1], [0]]}
    evidence = Evidence(
        ("a", "b"),
        {},
        60,
        values,
        [],
        [],
        [stretch],
        estimate=estimate,
        spans=spans,
        noise=noise,
        bounds=bounds,
        **others,
    )
    return [
        (each.kind, each.stretch.start, each.stretch.end) for each in judge(evidence, np.arange(len(values))).faults
    ]


def waves():
    return 9 + np.sin(np.arange(2000) / 9)[:, None] + np.random.default_rng(0).normal(0, 0.02, (2000, 2))


def test_a_fault_that_follows_another_at_once_is_found_too():
    values = waves()
    values[100:200, 0] = 0
    values[200:230, 0] += 70
    assert judged(values, waves(), Stretch(0, 98, 233)) == [("dropout", 100, 200), ("step", 200, 230)]


def test_a_probe_that_fades_to_zero_is_dead_whatever_its_neighbour_does():
    values = waves() * (1 - np.outer(np.interp(np.arange(2000), [100, 350, 1150, 1400], [0, 1, 1, 0]), [1, 0.5]))
    assert "dropout" in [kind for kind, _, _ in judged(values, waves(), Stretch(0, 330, 1170))]


def test_the_tail_of_the_noise_is_no_spike():
    values = waves()
    values[150, 0] += 0.1
    assert judged(values, waves(), Stretch(0, 150, 151)) == []


def test_a_stretch_that_is_dismissed_excuses_no_spike_within_it():
    values = waves()
    values[150, 0] = 50
    assert judged(values, waves(), Stretch(0, 100, 300)) == [("spike", 150, 151)]


@pytest.mark.parametrize(("share", "kinds"), [(0, ["excursion"]), (0.4, [])])
def test_a_swell_is_a_fault_only_if_no_neighbour_has_it(share, kinds):
    values = waves() + np.outer(np.interp(np.arange(2000), [100, 130, 160], [0, 9, 0]), [1, share])
    assert [kind for kind, _, _ in judged(values, waves(), Stretch(0, 102, 158))] == kinds


@given(st.integers(0, 999), st.sampled_from([-9999, 7999, 65535, 1e20]), st.floats(0.001, 0.7))
def test_a_code_is_found_however_often_it_comes_and_a_rest_at_zero_is_none(seed, code, share):
    rng = np.random.default_rng(seed)
    column = (rng.normal(55, 1, 1000) * (rng.random(1000) < 0.6)).round(2)
    coded = rng.random(1000) < share
    assert (is_code(np.where(coded, code, column)) == coded).all()


@pytest.mark.parametrize(("level", "found"), [(0.5, [(101, 300)]), (0, []), (1.5, [])])
def test_a_standstill_is_plainly_stuck_only_within_the_range(level, found):
    column = np.random.default_rng(0).uniform(0.01, 1.5, 2000).round(2)
    column[100:300] = level
    assert [each.stretch[1:3] for each in plain_faults(0, column, np.array([-np.inf, np.inf]), True)] == found


@given(st.integers(0, 999), st.sampled_from(["step", "drift", "scale"]), st.sampled_from([-1, 1]))
def test_a_story_is_told_from_rough_ends(seed, kind, side):
    rng, rows = np.random.default_rng(seed), np.arange(260)
    true = 3 + np.sin(rows / 9)
    error = {"step": 1, "drift": (rows - 100) / 150, "scale": true / 3}[kind] * side * ((rows >= 100) & (rows < 250))
    start = 140 if kind == "drift" else 100 + rng.integers(-5, 5)
    story = story_of(true + error + rng.normal(0, 0.02, 260), true, start, 250 + rng.integers(-5, 5), 2, 0.02)
    assert story[:4] == (kind, pytest.approx(100, abs=8 * (kind == "drift")), 250, pytest.approx(side, rel=0.1))


@given(st.integers(0, 999))
def test_stretches_cover_every_sure_reading_and_never_overlap(seed):
    rng = np.random.default_rng(seed)
    values, odds = rng.choice([0, 1, 1, 1, 1, 1, np.nan], (300, 2)), rng.normal(0, 1, (300, 2)).cumsum(axis=0)
    counts = np.zeros(values.shape, int)
    for each in stretches_of(values.T, odds, 1, -1):
        counts[each.place] += 1
    assert counts.max() <= 1
    assert counts[(odds > 1) & ~np.isnan(values)].all()
