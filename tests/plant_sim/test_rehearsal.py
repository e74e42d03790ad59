"""What the emulator says of a history that it plays."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest
import tomli_w

import waterworks
from helpers import stillwell
from stillwell_sim.bench.referee import Referee
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import read_scenario


@pytest.fixture
def scenario(tmp_path, town_bundle):
    """The street's pressure is 2 m high from the tenth sample."""
    waterworks.export(tmp_path / "history.csv", waterworks.town(30), waterworks.TOWN, 900)
    site = {"name": "town", "bundle": str(town_bundle.folder), "mqtt": {"host": "127.0.0.1"}}
    (tmp_path / "site.toml").write_text(tomli_w.dumps(site | {"tags": {x: {"topic": x} for x in waterworks.TOWN}}))
    attack = {"kind": "bias", "sensors": ["street"], "size": 2, "start_s": 9000}
    settings = {"site": "site.toml", "history": ["history.csv"], "attack": [attack]}
    (path := tmp_path / "scenario.toml").write_text(tomli_w.dumps(settings))
    return path


def test_the_truth_of_a_history_is_its_honest_readings(scenario, tmp_path):
    assert stillwell("sim", scenario, "--record", tmp_path / "run.csv").exit_code == 0
    told, true = (list(csv.DictReader((tmp_path / x).read_text().splitlines())) for x in ("run.csv", "run.truth.csv"))
    lies = [float(row["street"]) - float(its["true.street"]) for row, its in zip(told, true, strict=True)]
    assert lies == pytest.approx(2 * (np.arange(30) >= 10))


@pytest.mark.parametrize(
    ("events", "told"),
    [
        ([(3, "raised", "hill"), (14, "updated", "street")], "alarm after 3600 s, all named after 3600 s"),
        ([(3, "raised", "hill")], "an alarm stood already; not named: street"),
        ([(3, "raised", "street")], "all were named already"),
    ],
)
def test_an_alarm_that_stood_before_an_attack_is_not_its_alarm(scenario, events, told):
    process = Process(read_scenario(scenario))
    emulator = SimpleNamespace(process=process, model=process.model, timeline=SimpleNamespace(period_s=1), scan_at=int)
    (referee := Referee(emulator)).scanned(next(process.scans()))
    for scan, change, tag in events:
        event = {"id": scan, "time": scan, "event": change, "alarm": "sensor_inconsistent", "tags": [{"name": tag}]}
        referee.heard("alarm", event)
    assert referee.checks()[1].detail == told
