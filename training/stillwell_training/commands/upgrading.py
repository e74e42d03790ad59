"""What `stillwell calibrate` does: it gives a learned bundle at format 2 what it lacks, from the history in it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import BadInput
from stillwell.files.access import staging
from stillwell.storage.bundle import DIAGNOSER, GENERATOR, LOCALIZER, read_bundle, write_bundle
from stillwell.storage.learned_from import read_learned_from
from stillwell.storage.plan import PLAN
from stillwell_training.commands.comparing import FIRST
from stillwell_training.fit.calibrating import calibrate
from stillwell_training.fit.learning import fit_whole, learn_zones
from stillwell_training.fit.zoning import find_zones
from stillwell_training.history.cleaning import MOST_WHOLE, Cleaned, coarsened
from stillwell_training.workers import workers

CARRIED = DIAGNOSER, GENERATOR, PLAN, FIRST


def write_calibrated(folder: Path, out: Path) -> None:
    """With the bundle's own relations and rules, and none of its readings."""
    bundle = read_bundle(folder)
    model, manifest, kept = bundle.model, bundle.manifest, read_learned_from(bundle)
    if not (isinstance(model, LearnedModel) and kept):
        raise BadInput(f"{folder}: was not learned from history")
    # Format 2 gave a step of 1 to a tag that moves only in its decimals.
    ranges = np.nanmax(kept.values, axis=0) - np.nanmin(kept.values, axis=0)
    resolution = np.where((ranges > 0) & (kept.resolution > 2 * ranges), 0, kept.resolution)
    history = Cleaned(
        model.period_s, model.sensors, model.inputs, kept.values, resolution, kept.seconds, model.critical,
        model.statuses, model.units, model.ranges, kept.times, tuple(np.ravel(kept.changes).tolist()),
    )  # fmt: skip
    history = coarsened(history)
    with staging(out) as scratch, workers() as pool, threadpool_limits(1):
        if len(model.tags) > MOST_WHOLE:
            # Its history was stored before the zones were screened.
            fitted = replace(learn_zones(history, find_zones(history), pool.map, lambda: None)[0], model=model)
        else:
            fitted = fit_whole(history, model)
        calibration, localizer = calibrate(fitted, 1, manifest.seed, pool.map if len(model.tags) > MOST_WHOLE else map)
        names = [name for name in CARRIED if name in manifest.sha256 and (folder / name).exists()]
        files = {name: bundle.file(name) or b"" for name in names} | {LOCALIZER: localizer}
        write_bundle(
            scratch, model, replace(calibration, rule=manifest.pruning), files, manifest.seed, manifest.measured
        )
