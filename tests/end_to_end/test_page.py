"""An operator in a browser, at a rehearsal of a learned town."""

import os
import re
import signal
import subprocess
from dataclasses import replace

import pytest

import waterworks
from browser import chromium
from helpers import eventually, stillwell
from live import STILLWELL, Site, polled
from stillwell.config.site import read_site
from stillwell.storage.bundle import write_bundle

MARKUP = "<img src=x onerror=alert(1)>_and_a_name_that_is_far_too_long_for_one_tile"


def rehearsal(folder, bundle):
    """At 20 samples a second. The first sensor gets a hostile name."""
    names = (MARKUP, *bundle.model.sensors[1:])
    model = replace(bundle.model, sensors=names, states=names, units={MARKUP: "<i>m", "street": "m"})
    (folder / "bundle").mkdir()
    write_bundle(folder / "bundle", model, bundle.tuning, bundle.networks, 0, {})
    waterworks.export(folder / "history.csv", waterworks.town(5000, 3), (MARKUP, *waterworks.TOWN[1:]), 900)
    lines = ['name = "North <b>works"', 'bundle = "bundle"', "publish.modbus = 1"]
    lines += [f'modbus.{name}.host = "{name}.example"' for name in ("station", "district")]
    for k, tag in enumerate(model.tags):
        device = "district" if tag in ("hill", "ph") else "station"
        lines += [f'tags."{tag}" = {{ device = "{device}", table = "input", address = {2 * k}, type = "float32" }}']
    (folder / "theirs.toml").write_text("\n".join(lines))
    (folder / "scenario.toml").write_text('site = "theirs.toml"\nhistory = ["history.csv"]\nspeed = 18000')
    return folder / "scenario.toml"


def test_an_incident_is_understood_while_it_lasts_and_afterwards(tmp_path, town_bundle):
    with Site(tmp_path, rehearsal(tmp_path, town_bundle)) as site, chromium() as browser:
        shown, home = browser.shown, f"http://{site.http}/"

        def check(name):
            for width in (1400, 380):
                browser.width(width)
                assert browser.faults() == []
                assert browser.find_elements("css selector", "main img, main i:not([class]), h1 b") == []
                if folder := os.environ.get("SCREENSHOTS"):
                    browser.screenshot(f"{folder}/{name}-{width}.png")

        site.start(warm=60)
        assert polled(read_site(site.file).publish.modbus.port, "3", 2) == [0]
        browser.get(home)
        eventually(lambda: "no active alarms" in shown("#overall"))
        assert (shown("#stale, .alarm, .tile.bad"), "ph 7." in shown("#tags").replace("\n", " ")) == ("", True)
        assert "not checked" in shown("[data-tag=ph]")

        site.inject("bias", "street", "--size", "1.5")
        eventually(lambda: "Sensor inconsistent: street" in shown(".alarm"))
        site.inject("freeze", MARKUP)
        eventually(
            lambda: re.search(
                r"one_tile.*frozen\s+(.*\s+)?street\t[\d.]+ m\t[\d.]+ ± [\d.]+ m\t.* UTC", shown(".alarm tbody")
            )
        )
        assert shown("#tags .tile:first-child b") == MARKUP
        check("overview")

        # On a phone, by the keyboard. The focus and the alert's text stay as they are while the page updates.
        browser.execute_script("window.spoken = document.querySelector('#spoken').firstChild")
        browser.find_element("id", "find").send_keys("HIL")
        eventually(lambda: shown("#tags b") == "hill")
        browser.switch_to.active_element.send_keys("\t")
        browser.switch_to.active_element.send_keys("\n")
        eventually(lambda: shown("figcaption").startswith("hill") and MARKUP in shown("#witnesses"))
        assert browser.execute_script("return getComputedStyle(document.activeElement).outlineStyle") == "solid"
        assert browser.execute_script("return spoken.isConnected && byId('trends').getBoundingClientRect().top >= 0")
        browser.refresh()
        eventually(lambda: shown("figcaption").startswith("hill") and shown("#tags b") == "hill")

        browser.find_element("css selector", ".alarm a").click()
        eventually(lambda: "still active" in shown("main"))
        site.inject("stop")
        eventually(lambda: not site.suspects())
        number = browser.current_url.rpartition("/")[2]
        eventually(lambda: stillwell("mark", site.file, number, "attack", "--note", MARKUP).exit_code == 0)
        browser.refresh()
        text = shown("main")
        assert all(part in text for part in ("street (m)", "street = 19", "lower", "local or manual", "Next best"))
        assert "still active" not in text
        assert text.count("Its onset") == len(browser.find_elements("tag name", "svg")) >= 2
        check("incident")
        (tmp_path / "saved.html").write_text(saved := site.get(f"/incident/{number}?save"))
        assert not re.search(r"<script|href=| src=\"", saved)
        browser.get((tmp_path / "saved.html").as_uri())
        assert "street (m)" in shown("main")

        stillwell("maintenance", site.file, "ph", "--for", "1h", "--note", MARKUP)
        for query, wanted in (
            ("tag=STR&finding=attack", "Sensor"),
            ("kind=maintenance", "Maintenance"),
            ("to=2020-01-01", ""),
        ):
            browser.get(f"{home}incidents?{query}")
            assert (wanted in shown("td:first-child"), len(browser.find_elements("css selector", "tbody tr"))) == (
                True,
                bool(wanted),
            )
        browser.get(f"{home}incidents")
        check("list")

        browser.get(home)
        site.emulator.process.send_signal(signal.SIGSTOP)
        eventually(lambda: "Link lost: station, district" in shown(".alarm") and "Maintenance: ph" in shown(".alarm"))
        last, count = shown("#clock"), site.metrics()["stillwell_samples_total"]
        eventually(lambda: site.metrics()["stillwell_samples_total"] > count + 35)
        assert shown("#clock") == last
        check("lost")
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert all(url.startswith(home) for url in loaded)
        site.emulator.process.kill()
        site.daemon.stop()
        eventually(lambda: "NOT LIVE" in shown("#stale"))
        assert shown("#overall") == "◆ State unknown"

        browser.get((town_bundle.folder / "report.html").as_uri())
        assert re.match(
            r"What is protected at town\s+The decision\s+Ready.*to 0\.\d.*false alarms.*3\. ", shown("main"), re.DOTALL
        )
        assert not re.search(r"\de[+-]\d", shown("main"))
        check("report")


@pytest.mark.slow
def test_the_demo_town_is_drawn_as_a_map_that_marks_the_liar():
    command = [*STILLWELL, "demo", "--plant", "town", "--seconds", "100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo, chromium() as browser:
        try:
            browser.get(next(found[0] for line in demo.stdout if (found := re.search(r"http://\S+/", line))))
            eventually(lambda: "Ridge" in browser.shown("#map .named"), 60)
            assert "Beacon" in browser.shown("#map")
            browser.width(1400)
            assert browser.faults() == []
            if folder := os.environ.get("SCREENSHOTS"):
                browser.screenshot(f"{folder}/map.png")
        finally:
            demo.terminate()
