"""Times `replay` on a year of 100 tags at one minute, learned from its first two weeks: replay_year.py [DAYS]"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import waterworks

DAY = 1440

if __name__ == "__main__":
    days, stillwell = int(sys.argv[1]) if sys.argv[1:] else 365, [sys.executable, "-m", "stillwell"]
    tags, values = waterworks.utility(10, max(days, 14) * DAY)
    with tempfile.TemporaryDirectory() as scratch:
        first = waterworks.export(Path(scratch, "first.csv"), values[: 14 * DAY], tags, 60)
        year = waterworks.export(Path(scratch, "year.csv"), values[: days * DAY], tags, 60)
        subprocess.run([*stillwell, "learn", first, "--out", f"{scratch}/bundle"], check=True, capture_output=True)
        start = time.monotonic()
        subprocess.run([*stillwell, "replay", f"{scratch}/bundle", year, "--out", f"{scratch}/out"], check=True)
        gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        print(f"{days} days took {(time.monotonic() - start) / 60:.1f} minutes and {gigabytes:.1f} GB.")
