import csv
import json
import shutil

import pytest

from helpers import TANKS, refusal, stillwell
from stillwell.storage.model_file import model_json, read_model
from stillwell_sim.plants import tanks


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    scenario = folder / "scenario.toml"
    scenario.write_text('seconds = 5\n[[attack]]\nkind = "bias"\nsensors = ["L2"]\nsize = 0.2\nstart_s = 2\n')
    assert stillwell("sim", scenario, "--record", folder / "run.csv").exit_code == 0
    return folder / "run.csv"


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_replay_names_the_sensor_and_follows_the_truth(recording, tmp_path):
    assert stillwell("replay", TANKS, recording, "--out", tmp_path, "--report").exit_code == 0
    result, truth = rows(tmp_path / "run.csv"), rows(recording.with_suffix(".truth.csv"))
    assert [row["time"] for row in result] == [row["time"] for row in truth]
    assert list(result[0])[:5] == ["time", "alarm", "quality", "suspects", "estimate.h1"]
    assert [result[150][key] for key in ("alarm", "quality", "suspects")] == ["0", "good", ""]
    assert [result[-1][key] for key in ("alarm", "quality", "suspects")] == ["1", "good", truth[-1]["attacked"]]
    assert float(result[-1]["corrected.L2"]) == pytest.approx(float(truth[-1]["true.h2"]), abs=0.01)
    assert "Incident 1" in (tmp_path / "run.html").read_text()


def test_one_bad_file_leaves_no_output(recording, tmp_path):
    (tmp_path / "bad.csv").write_text(recording.read_text().replace("L7", "L77", 1))
    message = refusal("replay", TANKS, recording, tmp_path / "bad.csv", "--out", tmp_path / "out")
    assert "bad.csv: has no readings for L7" in message
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


def test_replay_does_not_overwrite_its_input(recording):
    assert "is an input" in refusal("replay", TANKS, recording, "--out", recording.parent)


@pytest.mark.parametrize("name", ["model.json", "localizer.onnx", "calibration.json", "manifest.json"])
def test_a_damaged_bundle_is_refused(recording, tmp_path, name):
    copy = shutil.copytree(TANKS, tmp_path / "bundle")
    (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    assert name in refusal("replay", copy, recording, "--out", tmp_path / "out")


def test_replay_does_not_need_the_generator(recording, tmp_path):
    copy = shutil.copytree(TANKS, tmp_path / "bundle", ignore=shutil.ignore_patterns("generator.onnx"))
    assert stillwell("replay", copy, recording, "--out", tmp_path / "out").exit_code == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": [[1.0]]}, "A: is 1 x 1, but must be 10 x 10"),
        ({"R": [[0.0] * 40] * 40}, "R: must be positive definite"),
        ({"C": [[1.0] + [0.0] * 9] * 40}, "observe only 1 of the 10"),
        ({"states": ["h"] * 10}, "'h' appears 10 times"),
        ({"period_s": -1}, "period_s"),
        ({"gian": []}, "gian: unknown key"),
        ({"format": 2}, "format"),
        ({"ranges": {"L1": [2, 1]}}, "L1: the lower"),
        ({"sensors": [f"s{i}" for i in range(2001)]}, "at most 2000"),
    ],
)
def test_a_bad_model_is_refused(tmp_path, change, message):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(model_json(tanks.tanks_model())) | change))
    assert message in refusal("train", "--model", tmp_path / "m.json", "--out", tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_the_shipped_bundle_is_for_the_emulators_plant():
    shipped, plant = read_model(TANKS / "model.json"), tanks.tanks_model()
    assert shipped.tags == plant.tags
    for name in "ABCQR":
        assert getattr(shipped, name) == pytest.approx(getattr(plant, name))


SITE = f'name = "x"\nbundle = "{TANKS}"\n[modbus.a]\nhost = "127.0.0.1"\n[tags]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name = ", "site.toml: Invalid value"),
        (SITE + "[publsh]", "publsh: unknown key"),
        (SITE + 'L1 = { device = "b", modicon = "30001", type = "int16" }', "tags.L1: there is no [modbus.b]"),
        (SITE + 'L1 = { device = "a", modicon = "20001", type = "int16" }', "not a Modicon reference"),
        (SITE + 'L1 = { device = "a", table = "input", address = 1, type = "real" }', "tags.L1.type"),
        (SITE + 'L1 = { topic = "a/#" }', "wildcards"),
        (SITE + 'L1 = { topic = "a" }', "mqtt: this section is required"),
        (SITE + 'L1 = { device = "a", modicon = "30001", type = "int16" }', "also needs L2"),
        (SITE + '[mqtt]\nhost = "127.0..1"', "mqtt.host: must be a host's name"),
        (SITE + '[publish]\nhttp = "http://127.0.0.1:9410"', "no scheme"),
        ('out_of_service = ["L1"]\n' + SITE + 'L1 = { device = "a", modicon = "10001" }', "nothing to watch"),
        (SITE + '[publish]\nhttp = "here"', "publish.http"),
        ('name = "x"\nbundle = "nowhere"', "not a bundle"),
    ],
)
def test_a_bad_site_file_is_refused(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    assert message in refusal("run", tmp_path / "site.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["site.toml"]
