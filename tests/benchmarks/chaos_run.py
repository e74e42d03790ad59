"""Faults at random, against the real daemon: chaos_run.py MINUTES [SEED]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import waterworks
from chaos import Chaos
from helpers import stillwell
from stillwell.storage.bundle import read_bundle


def main(seconds, seed):
    folder = Path(tempfile.mkdtemp(prefix="stillwell-chaos-"))
    print(f"The daemon's log and state are in {folder}", flush=True)
    history = waterworks.export(folder / "town.csv", waterworks.town(42 * 96), waterworks.TOWN, 900)
    stillwell("learn", history, "--out", folder / "learned")
    with Chaos(folder, read_bundle(folder / "learned"), seed, seconds + 300) as chaos:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            chaos.suffer(chaos.rng.choice(Chaos.FAULTS))
            time.sleep(chaos.rng.uniform(0, 12))
        chaos.finish()
    for name, taken in sorted(chaos.recoveries.items()):
        print(f"{name}: {len(taken)} times; watching after {np.median(taken):.1f} s, and {max(taken):.1f} at the worst")
    print(", ".join(f"{name}: {count:,}" for name, count in chaos.counts.items()))
    return bool(chaos.counts["good and wrong"])


if __name__ == "__main__":
    sys.exit(main(60 * float(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0))
