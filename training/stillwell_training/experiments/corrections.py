"""How much of a lie the corrected readings remove, on history that the model was not fitted to."""

from concurrent.futures import Executor
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from rich.progress import Progress

from stillwell.reports.page import Row, Section
from stillwell.storage.bundle import Bundle
from stillwell.storage.detectors import load_detector
from stillwell.units import DAY_S
from stillwell_sim.attacks.kinds import Attack, Kind, recording
from stillwell_training.experiments.running import Runs
from stillwell_training.lessons.episodes import character
from stillwell_training.lessons.sources import Source
from stillwell_training.lessons.trials import verdicts

KINDS, COUNTS = (Kind.BIAS, Kind.FREEZE, Kind.REPLAY), (1, 2, 3, 4)


def _removed(bundle: Bundle, source: Source, seed: int, case: tuple[Kind, int, int]) -> list[float]:
    """For each forged sensor that is checked: 1 - what is left of the lie over the lie, as RMS."""
    (kind, count, number), model = case, bundle.model
    rng, day = np.random.default_rng([seed, KINDS.index(kind), count, number]), model.samples(DAY_S, 24, 300)
    run, protection = source.run(4 * day, rng), bundle.manifest.measured["protection"]
    onset, spread = len(run.values) - day, character(run.values[:, : len(model.sensors)])[0]
    sensors = rng.permutation(np.flatnonzero(spread))[:count]
    honest, span = run.values[onset:, sensors], int(rng.integers(day, onset + 1))
    size = spread[sensors] * rng.uniform(0.5, 2, len(sensors)) * rng.choice([-1, 1], len(sensors))
    attack = Attack(kind, sensors, size, span, recording(kind, run.values[:onset, sensors], span))
    run.values[onset:, sensors] = forged = attack.forge(honest, np.arange(day), rng)
    corrected = np.array([verdict.corrected[sensors] for verdict in verdicts(load_detector(bundle), run)])[onset:]
    left, lie = (np.sqrt(np.nanmean((values - honest) ** 2, axis=0)) for values in (corrected, forged))
    levels: Any = protection
    return [
        1 - a / b for a, b, i in zip(left, lie, sensors, strict=True) if b and levels.get(model.sensors[i]) is not None
    ]


def measure_corrections(bundle: Bundle, runs: Runs, pool: Executor, progress: Progress) -> list[Section]:
    cases = list(product(KINDS, COUNTS, range(max(round(25 * runs.effort), 1))))
    results = pool.map(partial(_removed, bundle, runs.held_out, runs.seed), cases, chunksize=5)
    found = dict(zip(cases, progress.track(results, len(cases), description="Forging readings"), strict=True))

    def median(kinds: tuple[Kind, ...], counts: tuple[int, ...]) -> str:
        shares = [
            share for (kind, count, _), part in found.items() if kind in kinds and count in counts for share in part
        ]
        return f"{np.median(shares):.0%}" if shares else ""

    groups = {kind.value: (kind,) for kind in KINDS} | {"all": KINDS}
    rows: list[Row] = [
        (name, *(median(kinds, (c,)) for c in COUNTS), median(kinds, COUNTS)) for name, kinds in groups.items()
    ]
    text = (
        f"The median share removed, over {len(cases)} day-long attacks on tags that vary, for the sensors that "
        "are checked. An offset is 0.5 to 2 times the tag's own standard deviation."
    )
    return [Section("Corrected readings", [text], ("Tags forged", *map(str, COUNTS), "all"), rows)]
