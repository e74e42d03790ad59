"""Counts the alarms in a million clean samples of the ten tanks."""

import numpy as np
from threadpoolctl import threadpool_limits

from stillwell.core.values import Quality, Sample
from stillwell.storage.bundle import read_bundle
from stillwell.storage.detectors import load_detector
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_sim.plants.tanks import tanks_plant

SAMPLES, PART = 1_000_000, 10_000

if __name__ == "__main__":
    threadpool_limits(1)
    detector, plant = load_detector(read_bundle(BUNDLES / "tanks")), tanks_plant(np.random.default_rng(2026))
    raised, good, alarms = 0, 0, ()
    for first in range(0, SAMPLES, PART):
        for t, row in enumerate(plant.run(PART)[1], first):
            verdict = detector.step(Sample.of(t / 100, row))
            raised, alarms = raised + (len(verdict.alarms) > len(alarms)), verdict.alarms
            good += verdict.quality is Quality.GOOD
    print(f"{raised} alarms in {SAMPLES:,} samples, of which {good / SAMPLES:.3%} were marked good")
