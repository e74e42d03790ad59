"""An EPANET model as the plant."""

import csv
import re

import numpy as np
import pytest
from epanet import toolkit as en

from helpers import refusal, stillwell
from stillwell.errors import BadInput
from stillwell.units import DAY_S
from stillwell_sim.plants.epanet import hydraulics
from stillwell_sim.plants.epanet.engine import Engine, Orders
from stillwell_sim.plants.epanet.meters import meter
from stillwell_sim.plants.epanet.project import open_project
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import TOWN, Scenario
from toolkit import emulated_run, toolkit_run, worst_errors

STATION = """
[JUNCTIONS]
In 0 0
In2 0 0
Out 0 0
Low 0 {draw}
[RESERVOIRS]
Well 10
[TANKS]
Tank 60 10 0 {depth} 60
[PIPES]
Suction Well In 100 {width} 120
Main In2 Tank 1000 {width} 120
Spur Tank Out 100 {width} 120
[PUMPS]
Pump In In2 {pump}
[VALVES]
Valve Out Low {width} PRV 30
[CURVES]
Curve 50 70
[PATTERNS]
Speeds 1 1.05 1.1
[OPTIONS]
Units {units}
[END]
"""


def station(folder, pump="HEAD Curve", units="LPS", draw=10, depth=20):
    width = 12 if units in ("GPM", "CFS", "MGD") else 300
    (path := folder / "station.inp").write_text(
        STATION.format(pump=pump, units=units, width=width, draw=draw, depth=depth)
    )
    return path


def lived(days=2, **keys):
    process = Process(Scenario.model_validate({"network": TOWN, "seconds": days * DAY_S} | keys))
    scans = list(process.scans())
    process.town.close()
    told, true = np.array([each.values for each in scans]), np.array([each.state for each in scans])
    return dict(zip(process.model.tags, told.T, strict=True)), dict(zip(process.model.states, true.T, strict=True))


@pytest.fixture(scope="module")
def usual():
    return lived()


def test_water_is_conserved_and_the_controls_and_rules_act(usual):
    told, true = usual
    steady = (np.diff(told["S_Booster"]) == 0) & (np.diff(told["S_Duty"]) == 0)
    inflow = true["F_Stem"][:-1] * 0.9
    np.testing.assert_allclose((np.diff(true["L_Beacon"]) * np.pi * 5.5**2)[steady], inflow[steady], atol=0.3)
    assert 2.4 < true["L_Ridge"].min() < true["L_Ridge"].max() < 4.6
    assert 1.7 < true["L_Beacon"].min() < true["L_Beacon"].max() < 3.8
    assert (set(told["S_Duty"]), set(told["S_Standby"])) == ({0, 1}, {0})


def test_a_model_in_feet_and_gallons_gives_the_same_plant(tmp_path, usual):
    project = open_project(TOWN.read_text(), tmp_path)
    en.setflowunits(project, en.GPM)
    en.saveinpfile(project, str(tmp_path / "us.inp"))
    assert re.search(r"UNITS\s+GPM", (tmp_path / "us.inp").read_text())
    ours, theirs = usual[1]["L_Beacon"], lived(network=tmp_path / "us.inp")[1]["L_Beacon"]
    np.testing.assert_allclose(theirs[:40], ours[:40], atol=0.02)  # the file's rounding later shifts a pump's start
    np.testing.assert_allclose([theirs.min(), theirs.max()], [ours.min(), ours.max()], atol=0.15)


def test_a_tag_list_gives_the_users_names_and_units(tmp_path, usual):
    (tmp_path / "tags.csv").write_text("Tag;Element;Measures;Unit\nLT-1;Ridge;Level;ft\nFT-7;Duty;flow;m³/h\nS_Duty;;;")
    arguments = ["--network", TOWN, "--tags", tmp_path / "tags.csv", "--seconds", 2 * DAY_S]
    assert stillwell("sim", *arguments, "--record", tmp_path / "run.csv").exit_code == 0
    rows = list(csv.DictReader((tmp_path / "run.csv").open()))
    assert list(rows[0]) == ["time", "LT-1", "FT-7", "S_Duty"]
    np.testing.assert_allclose([float(row["LT-1"]) * 0.3048 for row in rows], usual[1]["L_Ridge"], atol=0.05)
    np.testing.assert_allclose([float(row["FT-7"]) / 3.6 for row in rows], usual[1]["F_Duty"], atol=2)


@pytest.mark.parametrize(("tag", "size", "worst"), [("L_Ridge", -1.5, 5.5), ("L_Beacon", 2.0, 0)])
def test_controls_and_rules_act_on_a_false_level(tag, size, worst):
    _, true = lived(attack=[{"kind": "bias", "sensors": [tag], "size": size}])
    assert np.abs(true[tag] - worst).min() < 0.01


def test_honest_events_change_the_plant(usual):
    before, half = usual[1], {"start_s": DAY_S}
    told, true = lived(event=[{"kind": "trip", "at": "Duty"} | half])
    assert (told["S_Duty"][98:].max(), told["S_Standby"].max()) == (0, 1)
    np.testing.assert_array_equal(true["L_Ridge"][:96], before["L_Ridge"][:96])
    _, true = lived(
        event=[{"kind": "wear", "at": "Booster", "size": 0.05}, {"kind": "setpoints", "at": "Ridge", "size": 0.5}]
    )
    assert true["F_Booster"].max() < 0.95 * before["F_Booster"].max()
    assert 4.8 < true["L_Ridge"].max() < 5.1
    _, true = lived(event=[{"kind": "burst", "at": "Market", "size": 15}])
    lost = (true["F_Duty"] - true["F_Riser"] - true["F_Stem"]) - (
        before["F_Duty"] - before["F_Riser"] - before["F_Stem"]
    )
    assert lost[1:].mean() == pytest.approx(15, rel=0.2)


def test_a_takeover_is_concealed_by_the_day_before():
    told, true = lived(takeover=[{"link": "Booster", "open": False, "conceal": ["L_Beacon"], "start_s": DAY_S}])
    assert true["L_Beacon"][-1] < 0.01 < 1.5 < told["L_Beacon"].min()
    assert np.array_equal(told["L_Beacon"][96:192], told["L_Beacon"][:96])


def test_the_built_in_town_does_not_displace_a_network():
    with pytest.raises(ValueError, match="not both"):
        Scenario(plant="town", network=TOWN)


def test_an_outside_controller_has_the_pumps():
    process = Process(Scenario(network=TOWN, seconds=DAY_S, controller="external"))
    process.commands[process.model.inputs.index("S_Duty")] = 0
    *_, last = process.scans()
    assert last.state[process.model.states.index("L_Ridge")] < 1.2
    assert not last.values[process.model.tags.index("S_Standby")]


@pytest.mark.parametrize("units", ["LPS", "CMH", "GPM", "MGD"])
@pytest.mark.parametrize("pump", ["POWER 20", "HEAD Curve PATTERN Speeds"])
def test_flows_and_levels_are_the_toolkits_own_in_any_units(tmp_path, units, pump):
    path = station(tmp_path, pump, units, draw=0.5 if units == "MGD" else 10, depth=300)
    theirs = toolkit_run(path, tmp_path, 900, 8)
    assert np.abs(theirs[0]).max() > 1
    assert max(worst_errors(emulated_run(path, tmp_path, 900, 8), theirs)) < 0.001


@pytest.mark.parametrize("pump", ["HEAD Curve PATTERN Speeds", "HEAD Curve SPEED 1.1"])
def test_a_trip_and_wear_act_whatever_sets_a_pumps_speed(tmp_path, pump):
    town = hydraulics.Hydraulics(station(tmp_path, pump).read_text(), tmp_path)
    town.start([meter(town.network, "flow", link := town.network.number("Pump", True))], 3600, None, 1, 1)
    usual, tripped, worn, again = (
        town.run(3, orders)
        for orders in (Orders(), Orders(forced={link: False}), Orders(speeds={link: 0.95}), Orders())
    )
    assert not tripped.any()
    assert (0.5 * usual < worn).all()
    assert (worn < 0.95 * usual).all()
    assert again == pytest.approx(usual, rel=0.01)


@pytest.mark.parametrize(("command", "pressure"), [(np.nan, 30), (1, 30), (0, 0)])
def test_under_an_outside_controller_a_valve_regulates_while_it_is_on(tmp_path, command, pressure):
    (tags := tmp_path / "tags.csv").write_text("tag,unit\nP_Low,m\nS_Valve,\n")
    process = Process(Scenario(network=station(tmp_path), tags=tags, seconds=9000, controller="external"))
    process.commands[:] = command
    assert [scan.state[0] for scan in process.scans()][1:] == pytest.approx([pressure] * 9, abs=0.1)
    process.town.close()


def test_inflow_to_a_full_tank_stops_the_run_with_the_time_and_the_cause(tmp_path):
    text = "[JUNCTIONS]\nSpring 0 -20\n[TANKS]\nTank 30 4 0 5 10\n[PIPES]\nMain Spring Tank 100 300 120\n"
    (path := tmp_path / "spring.inp").write_text(text + "[OPTIONS]\nUnits LPS\n[END]\n")
    told = refusal("sim", "--network", path, "--seconds", DAY_S, "--record", tmp_path / "run.csv")
    assert "after 1.09 h of its time: the water at Spring has nowhere to go" in told


def test_a_bad_model_is_refused_with_its_line(tmp_path):
    text = TOWN.read_text().replace("P3        Mill ", "P3        Nowhere ")
    (tmp_path / "bad.inp").write_text(text)
    told = refusal("sim", "--network", tmp_path / "bad.inp", "--seconds", DAY_S, "--record", tmp_path / "run.csv")
    assert f"line {text[: text.index('Nowhere')].count(chr(10)) + 1}: undefined node Nowhere" in told
    assert not (tmp_path / "run.csv").exists()


def test_hydraulics_that_do_not_converge_are_refused_with_the_time(tmp_path):
    town = hydraulics.Hydraulics(TOWN.read_text(), tmp_path)
    town.start([], 900, [0], 1, 1)
    town.run(8, Orders())
    en.setoption(town._project, en.TRIALS, 1)
    en.setoption(town._project, en.UNBALANCED, 0)
    with pytest.raises(ValueError, match="after 2 h of its time: its hydraulics do not converge"):
        town.run(20, Orders(forced={0: False}, demand=5))


def test_a_crash_of_the_engine_is_a_message():
    with Engine(TOWN) as engine:
        engine.start([], 900, [0])
        engine._process.kill()
        with pytest.raises(BadInput, match="the EPANET engine failed"):
            engine.run(10_000, Orders())


def test_a_model_cannot_make_the_engine_write_files(tmp_path):
    text = TOWN.read_text().replace("Headloss ", f"Hydraulics SAVE {tmp_path}/a\nHeadloss ")
    (tmp_path / "town.inp").write_text(text.replace("[END]", f"[REPORT]\nFile {tmp_path}/b\n[END]"))
    lived(0.1, network=tmp_path / "town.inp")
    assert [path.name for path in tmp_path.iterdir()] == ["town.inp"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('event = [{ kind = "trip", at = "Main" }]', "Main is not a pump"),
        ('event = [{ kind = "burst", at = "Markt", size = 1 }]', "Markt"),
        ('takeover = [{ link = "Booster", open = true, conceal = ["L_9"] }]', "L_9"),
    ],
)
def test_a_scenario_that_does_not_fit_is_refused(tmp_path, text, message):
    (tmp_path / "scenario.toml").write_text(f'plant = "town"\nseconds = 9000\n{text}')
    assert message in refusal("bench", tmp_path / "scenario.toml")
