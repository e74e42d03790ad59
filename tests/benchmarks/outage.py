"""Long outages with few tags left: outage.py BUNDLE [READINGS.csv] [--seed N]

Without readings the bundle must be the ten tanks'. In each outage a few tags stay, and half way through the daemon is
down for a while. A value is wrong if it is off by more than its bound, 5 sd and 5% of its span.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from outages import outage
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell_sim.plants.tanks import tanks_plant

OUTAGES, LONGEST = 12, 4000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle", type=Path)
parser.add_argument("readings", type=Path, nargs="?")
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()
detector, rng = load_detector(read_bundle(given.bundle)), np.random.default_rng(given.seed)
model, totals = detector.model, np.zeros(4, int)
for number in range(OUTAGES):
    if given.readings:
        values = read_history([given.readings], Options(), model.tags, model.period_s).values[-LONGEST:]
    else:
        values = tanks_plant(rng).run(LONGEST)[1]
    left = rng.choice(len(model.sensors), (1, 2, 4, len(model.sensors) // 2)[number % 4], replace=False)
    inputs = range(len(model.sensors), len(model.tags)) if number % 3 == 0 else ()
    found = outage(detector, values, [*left, *inputs], 300 * (number % 2))
    totals += (counts := [found.wrong.any(axis=1).sum(), len(found.wrong), found.wrong.sum(), found.good.sum()])
    print(f"{len(left)} sensors and {len(inputs)} inputs left: {counts[0]} samples, {counts[2]} of {counts[3]} values")
print("{:,} of {:,} samples have a value that is good and wrong: {:,} of {:,} good values.".format(*totals))
