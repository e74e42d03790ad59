"""How soon each page opens in Chromium with 2,000 tags and a year of incidents, and how long that holds up the loop.

The verdicts are made up, since it is the pages that are measured.
"""

import asyncio
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import uvloop

sys.path.insert(0, str(Path(__file__).parents[1]))

from browser import chromium
from helpers import eventually, random_model
from stillwell.config.site import Site
from stillwell.core.values import Alarm, AlarmKind, Quality, Sample, Verdict
from stillwell.outputs.archive import Archive
from stillwell.outputs.board import Board
from stillwell.outputs.http import serve_http
from stillwell.outputs.journal import Journal
from stillwell.storage.chunks import Entry, layout_for
from stillwell.storage.register_map import RegisterMap
from stillwell.wire.messages import iso
from stillwell_sim.bench.children import free_address

TAGS, INCIDENTS, SAMPLES, PERIOD_S, YEAR_S = 2000, 5000, 8640, 300, 365 * 86_400


def verdict(model, time, rng):
    values, ones, states = rng.normal(5, 0.1, TAGS).round(2), np.ones(TAGS), np.ones(len(model.states))
    alarms = (Alarm(AlarmKind.SENSOR_INCONSISTENT, time, model.tags[:20]),)
    return Verdict(
        Sample.of(time, values), alarms, states, np.empty(0), 1, Quality.GOOD, states, states,
        0 * states.astype(np.int8), values + rng.normal(0, 0.02, TAGS), ones / 9, ones / 9, np.zeros(TAGS, np.int8),
        values, ones, ones > 0,
    )  # fmt: skip


def event(change, names, onset, time):
    why = {"witnesses": [f"y{k}" for k in range(12)], "relations": ["y0 = 1.5 + 2.5 y1 - 0.5 y2"] * 2, "lie": "offset"}
    tags = [{"name": name, "measured": 1.5, "expected": 1.0, "onset": iso(onset)} | why for name in names]
    return {"event": change, "alarm": "sensor_inconsistent", "time": iso(time), "onset": iso(onset), "tags": tags}


def filled(folder):
    """A month is in the archive, and the last incident has lasted for all of it."""
    rng, now = np.random.default_rng(0), time.time()
    model = random_model(rng, p=0, m=TAGS, period_s=PERIOD_S)
    source = SimpleNamespace(overdue_s=lambda: 0, dropped=Counter, skews=dict, faults=dict, expiries=dict)
    journal, archive = Journal(folder, 2e8), Archive(folder, 400, 600)
    board = Board(Site(name="big", bundle="."), SimpleNamespace(model=model), source, journal, archive, RegisterMap())
    journal.load()
    journal.start()
    for onset in np.linspace(now - YEAR_S, now - 86_400, INCIDENTS):
        names = rng.choice(model.tags, 3).tolist()
        for step, change in enumerate(("raised", "updated", "cleared")):
            journal.add(event(change, names, onset, onset + 3600 * step))
        time.sleep(0.001)
    last = journal.add(event("raised", model.tags[:20], now - SAMPLES * PERIOD_S, now))
    layout = layout_for(model, dict.fromkeys(model.tags, 0), (), 1, "")
    for k in range(SAMPLES):
        board.post(latest := verdict(model, now - (SAMPLES - k) * PERIOD_S, rng), 0)
        archive.add(layout, Entry(latest.sample, np.zeros(TAGS, bool), latest))
        if k % 100 == 99:
            archive.flush()
    model.faults  # noqa: B018  # as the detector has done by now
    return board, last["incident"]


def browse(address, number):
    with chromium() as browser:
        browser.get(f"http://{address}/healthz")
        for path in (
            "",
            "?find=y19",
            "incidents",
            "incidents?page=99",
            "incidents?tag=y1999&finding=attack",
            f"incident/{number}",
            f"incident/{number - 3}",
        ):
            start = time.perf_counter()
            browser.get(f"http://{address}/{path}")
            eventually(lambda: browser.shown("#tags .tile, main h1"))
            print(f"/{path}: {time.perf_counter() - start:.2f} s")


async def measure(board, number):
    async with serve_http(address := free_address(), board):
        browsing, longest = asyncio.ensure_future(asyncio.to_thread(browse, address, number)), 0
        while not browsing.done():
            start = time.perf_counter()
            await asyncio.sleep(0.005)
            longest = max(longest, time.perf_counter() - start)
        await browsing
    print(f"The loop waited {1000 * longest:.0f} ms at the most.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(measure(*filled(Path(scratch))))
