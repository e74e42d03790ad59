"""What a live daemon costs with ten RTUs, at 100 Hz and at 1 Hz, and how soon it publishes."""

import asyncio
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from stillwell.storage.bundle import read_bundle, write_bundle
from stillwell_sim.bench.rig import rigged
from stillwell_sim.field.emulator import Emulator
from stillwell_sim.field.layout import built_in_site, write_site
from stillwell_sim.field.rtus import Gateway
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_sim.plants.process import Process
from stillwell_sim.scenario import Scenario

SECONDS, WARM_UP = 40, 4


async def measure(period_s, folder):
    tanks = read_bundle(BUNDLES / "tanks")
    model = replace(tanks.model, period_s=period_s)
    write_bundle(folder, model, tanks.tuning, tanks.networks, 0, {})
    write_site(folder / "site.toml", built_in_site("benchmark", model, "modbus"))
    attack = {"kind": "bias", "sensors": ["L2", "L5", "P7_9"], "start_s": SECONDS / 2}
    emulator = Emulator(Process(Scenario(site=folder / "site.toml", seconds=SECONDS, attack=[attack])))
    last_read, delays, whole, first, answer = {}, [], [], round(WARM_UP / period_s), Gateway.answer

    async def timed(gateway, *request):
        last_read[emulator.process.falsifier.scan - 1] = time.perf_counter()
        return await answer(gateway, *request)

    def heard(kind, message):
        if kind == "estimate" and last_read and (scan := emulator.scan_at(message["time"])) >= first:
            whole.append(not message["missing"])
            delays.append(time.perf_counter() - last_read.get(scan, np.nan))

    Gateway.answer, emulator.on_message = timed, heard
    async with rigged(emulator) as rig:
        daemon = psutil.Process(rig.daemon.process.pid)
        await rig.run(lambda scan: scan.number == first and daemon.cpu_percent())
        share, memory = daemon.cpu_percent(), daemon.memory_info().rss / 2**20
    Gateway.answer = answer
    p50, p99 = 1000 * np.nanquantile(delays, [0.5, 0.99])
    print(f"{1 / period_s:g} Hz: {share:.1f}% of a core and {memory:.0f} MB; {1 - np.mean(whole):.2%} of scans late")
    print(f"  from the last reading to the estimate's arrival through Mosquitto: p50 {p50:.1f} ms, p99 {p99:.1f} ms")


if __name__ == "__main__":
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
    for period in (0.01, 1):
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(measure(period, Path(scratch)))
