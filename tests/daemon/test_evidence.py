"""Why an alarm was raised, as the journal, the pages and a replay's report tell it."""

import re

import numpy as np
import pytest

import waterworks
from helpers import TANKS, stillwell, tanks_run
from shifts import DAY, Daemon
from stillwell.files.tables import write_readings
from stillwell.outputs.incident_pages import PAGE, incident_page, list_page
from stillwell.outputs.view import view
from stillwell.wire.messages import iso, plain, seconds_of

STREET, SUCTION = map(waterworks.TOWN.index, ("street", "suction"))


def test_each_tag_has_its_own_onset_and_kind_at_any_speed_and_after_a_restart(tmp_path, town_bundle):
    values, found = waterworks.town(170, 1), []
    values[60:, STREET] += 1.2
    values[100:, SUCTION] += 0.02 * np.arange(70)
    for speed in (1, 900):
        (folder := tmp_path / str(speed)).mkdir()
        with Daemon(folder, town_bundle.folder) as daemon:
            daemon.reload(speed=speed)
            daemon.live(values, 160)
            daemon.stop(killed=True)
            daemon.run()
            daemon.live(values, 170)
            tags = view(daemon.board, [])["alarms"][0]["tags"]
            found.append(
                {x["name"]: (x["lie"], round((seconds_of(x["onset"]) - daemon.start) * speed / 900)) for x in tags}
            )
    assert found[0] == found[1]
    assert found[0]["street"] == ("offset", 60)
    assert 90 < found[0]["suction"][1] < 130


@pytest.mark.parametrize(
    ("event", "broken"),
    [({"leak_from": DAY}, r"change\(lower\) = "), ({"shift": 1.0}, "_on is 1 whenever .* is under")],
)
def test_a_mismatch_says_what_broke(tmp_path, town_bundle, event, broken):
    with Daemon(tmp_path, town_bundle.folder) as daemon:
        daemon.live(waterworks.town(DAY + 40, 2, **event), DAY + 40)
        number = next(each["incident"] for each in daemon.events() if each["alarm"] == "process_mismatch")
        page = incident_page(daemon.board, number, saved=True)
    assert re.search(f"What broke.*{broken}", page)
    assert page.count("<svg") >= 2


def test_the_list_pages_and_a_flapping_link_hides_nothing(tmp_path, town_bundle):
    with Daemon(tmp_path, town_bundle.folder) as daemon:
        for k, name in enumerate(["Höhe", *["radio"] * 150]):
            for change in ("raised", "cleared"):
                times = dict.fromkeys(("time", "onset"), iso(k))
                daemon.board.journal.add({"event": change, "alarm": "link_lost", "tags": [{"name": name}]} | times)
        daemon.events()
        pages = [re.findall(r"incident/(\d+)", list_page(daemon.board, {"page": str(k)})) for k in range(5)]
        assert ([len(page) for page in pages], pages[3]) == ([PAGE, PAGE, PAGE, 1, 0], ["1"])
        assert re.findall(r"incident/(\d+)", list_page(daemon.board, {"tag": "HÖ"})) == ["1"]
        assert "no readings were kept" in incident_page(daemon.board, 1, saved=False)
        assert incident_page(daemon.board, 2, saved=False) is None


def test_a_replay_report_tells_every_sensor_of_a_wide_attack_and_links_its_incidents(tmp_path, bundle):
    _, values = tanks_run(520)
    values[60:130, :10] += np.linspace(0.3, 0.5, 10)
    values[380:, 12] += 0.3
    write_readings(tmp_path / "run.csv", bundle.model.tags, (), zip(1.8e9 + 0.01 * np.arange(520), values, strict=True))
    assert stillwell("replay", TANKS, tmp_path / "run.csv", "--out", tmp_path / "out", "--report").exit_code == 0
    first, second = (tmp_path / "out/run.html").read_text().split("<section")[1:]
    assert set(re.findall(r'aria-label="(\w+), measured', first)) == {f"L{k}" for k in range(1, 11)}
    assert re.search(r'Cleared</dt><dd><time.*href="#incident-2"', first, re.DOTALL)
    assert "not by the file" in second


@pytest.mark.parametrize(
    ("number", "text"), [(99.999, "100"), (1234567.8, "1234568"), (1.2344e-7, "0.000000123"), (-0.0, "0")]
)
def test_numbers_are_plain(number, text):
    assert plain(number, 3) == text
