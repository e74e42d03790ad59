"""What it costs to acquire 2,000 OPC UA tags that all change once a second, signed and encrypted."""

import asyncio
import logging
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import uvloop

sys.path.insert(0, str(Path(__file__).parents[1]))

from fieldwork import acquiring
from plc import Plc

NAMES, SECONDS = [f"tag{k}" for k in range(2000)], 30


async def serve(plc):
    async with plc:
        while True:
            await asyncio.sleep(1 - (time.time() - 0.3) % 1)
            for name in NAMES:
                await plc.set(name, time.time())


async def measure(plc, folder):
    tags = {name: {"device": "plc", "node": f"ns=2;s={name}"} for name in NAMES}
    async with acquiring(tags, period_s=1, opcua={"plc": plc.keys}, state_dir=folder) as samples:
        await samples.until(lambda sample: sample.values.min() > 1)
        first, used = len(samples), time.process_time()
        await asyncio.sleep(SECONDS)
        share, values = (time.process_time() - used) / SECONDS, np.array([each.values for each in samples[first:]])
    print(
        f"{share:.1%} of a core; {len(values)} samples, with {np.mean(np.diff(values, axis=0) > 0):.1%} of values new"
    )


if __name__ == "__main__":
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as scratch:
        plc = Plc(Path(scratch), NAMES)
        multiprocessing.Process(target=lambda: uvloop.run(serve(plc)), daemon=True).start()
        uvloop.run(measure(plc, Path(scratch)))
