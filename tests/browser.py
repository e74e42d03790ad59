import base64
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver

from helpers import program

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)
AXE = Path(sys.prefix, "axe/node_modules/axe-core/axe.min.js")


class Browser(webdriver.Chrome):
    def shown(self, selector):
        found = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        script = f"return {found}.map(e => e.innerText ?? e.textContent)"
        return " ".join(self.execute_script(script, selector))

    def width(self, pixels):
        size = {"width": pixels, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def screenshot(self, path):
        size = self.execute_cdp_cmd("Page.getLayoutMetrics", {})["cssContentSize"] | {"scale": 1}
        image = self.execute_cdp_cmd("Page.captureScreenshot", {"captureBeyondViewport": True, "clip": size})
        Path(path).write_bytes(base64.b64decode(image["data"]))

    def faults(self):
        """What axe-core finds serious, and anything that makes the page wider than its window."""
        if not AXE.exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` installs axe-core, if there is npm")
        self.execute_script(f"if (!window.axe) {{{AXE.read_text()}}}")
        found = self.execute_async_script(
            "axe.run({resultTypes: ['violations']}).then(r => arguments[0](r.violations))"
        )
        serious = [
            (each["id"], each["nodes"][0]["html"]) for each in found if each["impact"] in ("serious", "critical")
        ]
        return serious + ["too wide"] * self.execute_script("return document.documentElement.scrollWidth > innerWidth")


@contextmanager
def chromium(size="1400,1000"):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    # Chromium will not start as root with its sandbox.
    for flag in (*FLAGS.split(), f"window-size={size}", *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    with Browser(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser
