"""What an EPANET model adds to a history."""

import numpy as np
import pytest

from helpers import judge, stillwell
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.units import DAY_S
from stillwell_sim.bench.harm import harms
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import TOWN, Scenario
from stillwell_training.commands.decision import critical_tags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """From one week, with a model whose booster's curve is wrong."""
    folder = tmp_path_factory.mktemp("network")
    stillwell("sim", "--plant", "town", "--seconds", 7 * DAY_S, "--seed", 4, "--record", folder / "week.csv")
    (folder / "off.inp").write_text(TOWN.read_text().replace("Lifting   28   36", "Lifting   28   44"))
    (folder / "tags.csv").write_text("tag,critical\nl_ridge,yes\n")
    given = "--network", folder / "off.inp", "--tags", folder / "tags.csv"
    done = stillwell("learn", folder / "week.csv", *given, "--out", folder / "bundle")
    assert done.exit_code == 0, done.output
    return folder / "bundle"


def test_the_report_says_where_the_model_is_wrong(learned):
    report = next(learned.glob("report.*")).read_text()
    assert "Booster" in report.partition("The model disagrees with the history")[2].partition("Check its")[0]
    assert "Only the model has shown S_Standby running" in report


def test_the_tag_list_counts_in_any_letter_case(learned):
    assert critical_tags(read_bundle(learned).model) == {"L_Ridge"}


def test_a_standby_pumps_first_run_accuses_nobody(learned):
    trip = {"kind": "trip", "at": "Duty", "start_s": DAY_S}
    process = Process(Scenario(network=TOWN, bundle=learned, seconds=3 * DAY_S, seed=5, event=[trip]))
    values = np.array([scan.values for scan in process.scans()])
    assert values[:, process.model.tags.index("S_Standby")].sum() > 20
    assert not any(verdict.suspects for verdict in judge(load_detector(read_bundle(learned)), values))


def test_corrected_values_spare_the_town_most_of_the_harm(learned):
    lie = {"kind": "bias", "sensors": ["L_Ridge"], "size": -1.5, "start_s": DAY_S, "duration_s": DAY_S}
    (harm,) = harms(Scenario(network=TOWN, bundle=learned, seconds=2.5 * DAY_S, seed=5, attack=[lie]))
    assert harm.unprotected[0] > 500
    assert harm.protected[0] < 0.1 * harm.unprotected[0]


def test_place_finds_the_inlet_meter_that_a_tank_lacks(tmp_path):
    (tmp_path / "tags.csv").write_text("tag,critical\nL_Beacon,yes\nL_Ridge,\nF_Duty,\nS_Duty,\n")
    done = stillwell("place", TOWN, "--tags", tmp_path / "tags.csv", "--top", 1)
    first = done.stdout.splitlines()[2]
    assert any(place in first for place in ("Stem", "Heights")), done.output
