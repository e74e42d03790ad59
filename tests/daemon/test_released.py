"""What the first release stored opens whole."""

import csv
import gzip
import hashlib
import io
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import waterworks
from helpers import judge, stillwell
from stillwell.outputs.archive import Archive
from stillwell.outputs.incident_pages import incident_page
from stillwell.outputs.journal import Journal
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell.storage.model_file import model_json, read_model
from stillwell.storage.register_map import read_register_map, write_csv

RELEASED = Path(__file__).parents[1] / "released"


def unpacked(name, folder):
    (folder / name).write_bytes(gzip.decompress((RELEASED / f"{name}.gz").read_bytes()))
    return folder / name


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("name", ["tanks", "waterworks"])
def test_a_bundle_keeps_its_hash_its_model_and_its_generator(name):
    folder = RELEASED / name
    bundle = read_bundle(folder)
    assert bundle.sha256 == hashlib.sha256((folder / "manifest.json").read_bytes()).hexdigest()
    assert json.loads(model_json(bundle.model)) == json.loads((folder / "model.json").read_text())
    assert bundle.generator() == (folder / "generator.onnx").read_bytes()


def test_a_learned_bundle_names_and_corrects_a_lie():
    values = waterworks.history(230, 2)
    truth = values[-1, 2]
    values[200:, 2] += 3
    verdicts = judge(load_detector(read_bundle(RELEASED / "waterworks")), values)
    assert not any(verdict.attack_alarm for verdict in verdicts[:200])
    assert verdicts[-1].suspects == ("pressure",)
    assert verdicts[-1].corrected[2] == pytest.approx(truth, abs=0.3)


def test_a_model_file_opens_unchanged():
    path = RELEASED / "platoon-model.json"
    assert json.loads(model_json(read_model(path))) == json.loads(path.read_text())


def test_a_journal_lists_and_exports_its_incidents(tmp_path):
    unpacked("journal.sqlite", tmp_path)
    ended, active = stillwell("alarms", tmp_path).stdout.splitlines()[1:]
    assert ended.endswith("L2, P5_6")
    assert active.split()[-2:] == ["ACTIVE", "L7"]
    assert len(stillwell("alarms", tmp_path, "--export", 6, "--out", tmp_path / "out").stdout.split()) == 3


def test_a_journal_is_taken_over_and_its_incidents_get_pages(tmp_path, bundle):
    unpacked("journal.sqlite", tmp_path)
    (journal := Journal(tmp_path, 1e8)).load()
    assert journal.add({"event": "raised", "alarm": "blind"})["id"] == journal.recent[-2]["id"] + 1
    site = SimpleNamespace(name="n", speed=1)
    board = SimpleNamespace(site=site, model=bundle.model, journal=journal, archive=Archive(tmp_path, 1, 20))
    assert re.search(r"<h3>L2.*It read 0.*<h3>P5_6", incident_page(board, 1, saved=True), re.DOTALL)
    journal.stop()


def test_a_journal_takes_findings_and_keeps_its_events(tmp_path):
    unpacked("journal.sqlite", tmp_path)
    before = json.loads(stillwell("alarms", tmp_path, "--json").stdout)
    assert stillwell("mark", tmp_path, 6, "fault").exit_code == 0
    after = json.loads(stillwell("alarms", tmp_path, "--json").stdout)
    assert {event["incident"] for event in after if event.pop("finding", None)} == {6}
    assert after == before


def test_a_recording_replays_under_its_policy_and_names_the_same_sensors(tmp_path):
    recording, policy = unpacked("incident-1.json", tmp_path), RELEASED / "policy.json"
    assert stillwell("replay", RELEASED / "tanks", recording, "--policy", policy, "--out", tmp_path).exit_code == 0
    result = rows((tmp_path / "incident-1.csv").read_text())
    assert {tag for row in result for tag in row["suspects"].split("|") if tag} == {"L2", "P5_6"}
    assert {row["advice"] for row in result if row["suspects"]} == {"fallback"}


def test_every_register_keeps_its_address(tmp_path):
    shutil.copy(RELEASED / "registers.json", tmp_path)
    model = read_bundle(RELEASED / "tanks").model
    write_csv(read_register_map(tmp_path).covering(model), model, text := io.StringIO())
    then, now = (
        {(row["name"], row["address"], row["type"]) for row in rows(each)}
        for each in ((RELEASED / "registers.csv").read_text(), text.getvalue())
    )
    assert then <= now
