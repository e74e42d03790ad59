"""Times `audit` on 100 tags at one minute, with an offset somewhere every two days: audit_year.py DAYS...

The memory is the most that the command and its workers held together.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing import Process
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

import waterworks

DAY = 1440


def write(path, days):
    (tags, values), rng = waterworks.utility(10, days * DAY, 7), np.random.default_rng(0)
    for k in rng.choice([k for k, tag in enumerate(tags) if not tag.startswith("pump")], days // 2):
        start, size = rng.integers(len(values)), values[:5000, k].std() * rng.uniform(0.5, 3) * rng.choice([-1, 1])
        values[start : start + int(10 ** rng.uniform(0, 3.3)), k] += round(size, 3)
    waterworks.export(path, values, tags, 60)


def measure(command):
    start, most, process = time.monotonic(), 0, psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            most = max(most, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        time.sleep(0.2)
    assert process.returncode == 0
    return time.monotonic() - start, most / 2**30


if __name__ == "__main__":
    for days in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            writer = Process(target=write, args=(path := Path(scratch, "readings.csv"), days))
            writer.start()
            writer.join()
            seconds, gigabytes = measure([sys.executable, "-m", "stillwell", "audit", path, "--out", f"{scratch}/out"])
            faults = len(Path(scratch, "out/faults.csv").read_text().splitlines()) - 1
        print(f"{days} days took {seconds:.0f} s and {gigabytes:.1f} GB. {faults} faults, of {days // 2} put in.")
