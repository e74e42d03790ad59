"""Archives the ten tanks' samples and verdicts, and scales their size to a year of 100 tags at one minute."""

import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from stillwell.core.values import Sample
from stillwell.outputs.archive import Archive
from stillwell.storage.bundle import read_bundle
from stillwell.storage.chunks import Entry, layout_for
from stillwell.storage.detectors import load_detector
from stillwell_sim.plants.built_in import BUNDLES
from stillwell_sim.plants.tanks import tanks_plant

SAMPLES, YEAR_VALUES = 4000, 100 * 365 * 1440

if __name__ == "__main__":
    threadpool_limits(1)
    bundle, exact = read_bundle(BUNDLES / "tanks"), tanks_plant(np.random.default_rng(0)).run(SAMPLES)[1]
    layout, aside = (
        layout_for(bundle.model, dict.fromkeys(bundle.model.tags, 0), (), 1, ""),
        np.zeros(exact.shape[1], bool),
    )
    for name, values in (
        ("to three decimals", exact.round(3)),
        ("as 32-bit floats", exact.astype(np.float32)),
        ("as 64-bit floats", exact),
    ):
        with tempfile.TemporaryDirectory() as folder:
            archive, detector = Archive(Path(folder), 400, 1000), load_detector(bundle)
            for t, row in enumerate(values.astype(float)):
                archive.add(layout, Entry(sample := Sample.of(60.0 * t, row), aside, detector.step(sample)))
                if t % 50 == 49:
                    archive.flush()
            archive.stop()
            print(f"Noisy readings {name}: {archive.path.stat().st_size / values.size * YEAR_VALUES / 1e6:.0f} MB")
