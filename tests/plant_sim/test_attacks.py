import numpy as np
import pytest

from helpers import columns, refusal
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import Scenario


def readings(*attacks, seed=1):
    process = Process(Scenario.model_validate({"seed": seed, "seconds": 3, "attack": attacks}))
    return process.model, np.array([scan.values for scan in process.scans()])


def test_a_seed_fixes_the_run():
    assert np.array_equal(readings()[1], readings()[1])
    assert not np.array_equal(readings()[1], readings(seed=2)[1])


AGE = np.arange(1, 101)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kind": "bias", "size": 0.3}, lambda y: y[100:200] + 0.3),
        ({"kind": "ramp", "size": 0.3, "span_s": 0.5}, lambda y: y[100:200] + 0.3 * np.minimum(AGE / 50, 1)),
        ({"kind": "scale", "size": 0.5}, lambda y: y[100:200] * 1.5),
        ({"kind": "freeze"}, lambda y: np.full(100, y[100])),
        ({"kind": "replay", "span_s": 0.5}, lambda y: np.tile(y[50:100], 2)),
        ({"kind": "oscillation", "size": 0.3, "span_s": 0.2}, lambda y: y[100:200] + 0.3 * np.sin(AGE * np.pi / 10)),
    ],
)
def test_an_attack_changes_its_own_sensor_for_its_own_time(settings, expected):
    _, honest = readings()
    _, forged = readings(settings | {"sensors": ["L3"], "start_s": 1, "duration_s": 1})
    honest[100:200, 2] = expected(honest[:, 2])
    assert forged == pytest.approx(honest)


def test_the_emulator_does_not_write_over_a_real_site_file(tmp_path):
    (tmp_path / "site.toml").write_text('name = "mine"')
    assert "is not an earlier output" in refusal("sim", "--write-site", tmp_path / "site.toml")


def test_noise_has_the_size_asked_for():
    lie = readings({"kind": "noise", "sensors": ["L3"], "size": 0.3})[1] - readings()[1]
    assert lie[:, 2].std() == pytest.approx(0.3, rel=0.15)


def test_a_coordinated_attack_is_consistent_with_a_false_level():
    model, forged = readings({"kind": "coordinated", "states": ["h4"], "size": 0.2})
    assert (forged - readings()[1])[-1, :40] == pytest.approx(0.2 * model.C[:, 3])


def test_a_generated_attack_keeps_to_its_sensors():
    model, forged = readings({"kind": "generated", "sensors": ["L1", "L2", "P1_2"]})
    assert np.flatnonzero((forged != readings()[1]).any(axis=0)).tolist() == columns(model, "L1 L2 P1_2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[attack]]\nkind = "bias"\nsensors = ["L11"]', "attack 1: there is no tag L11"),
        ('[[attack]]\nkind = "coordinated"\nsensors = ["L1"]', "names the states"),
        ('[[fault]]\nkind = "dead"\ndevice = "rtu11"', "fault 1: a dead fault cannot strike rtu11"),
        ("secnods = 1", "secnods: unknown key"),
    ],
)
def test_a_bad_scenario_is_refused(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    assert message in refusal("sim", tmp_path / "s.toml")
