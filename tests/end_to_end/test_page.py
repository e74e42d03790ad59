from dataclasses import replace

from browser import chromium
from helpers import TANKS, eventually
from live import Site
from stillwell.formats.bundle import write_bundle

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_page_shows_the_attacked_sensor_as_text_and_goes_stale(tmp_path, bundle):
    model = replace(bundle.model, sensors=(MARKUP, *bundle.model.sensors[1:]))
    (tmp_path / "bundle").mkdir()
    write_bundle(tmp_path / "bundle", model, bundle.tuning, bundle.networks, 0, {})
    with Site(tmp_path) as site, chromium() as browser:

        def shown(selector):
            found = "[...document.querySelectorAll(arguments[0])]"
            script = f"return {found}.filter(e => e.checkVisibility()).map(e => e.innerText)"
            return " ".join(browser.execute_script(script, selector))

        text = site.file.read_text().replace("[tags.L1]", f'[tags."{MARKUP}"]').replace(str(TANKS), "bundle")
        site.file.write_text(text)
        site.start()
        browser.get(f"http://{site.http}/")
        eventually(lambda: "Estimate good · no active alarms" in shown("#overall"))
        assert shown("#stale, .alarm, .tile.bad") == ""

        site.inject("bias", "L1", "--size", "0.3")
        eventually(lambda: f"Sensor inconsistent: {MARKUP}" in shown(".alarm"))
        assert shown(".tile.bad b") == MARKUP
        assert shown("figcaption").startswith(f"{MARKUP} ▲ inconsistent")
        assert browser.find_elements("tag name", "img") == []
        browser.find_element("css selector", "button[title=L9]").click()
        eventually(lambda: shown("figcaption").startswith("L9"))
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert all(url.startswith(f"http://{site.http}/") for url in loaded)

        site.daemon.stop()
        eventually(lambda: "NOT LIVE" in shown("#stale"))
        assert shown("#overall") == "◆ State unknown"
