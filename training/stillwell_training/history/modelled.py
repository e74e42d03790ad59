"""Runs a hydraulic model as much like a history as it can be, for weeks in which every pump runs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from stillwell.config.tag_list import Meaning
from stillwell.core.model import Floats
from stillwell.units import DAY_S
from stillwell_sim.plants.epanet.engine import Engine, Orders
from stillwell_sim.plants.epanet.meters import Instruments, Meter, listed_meters
from stillwell_sim.plants.epanet.network import Network
from stillwell_training.history.cleaning import Cleaned, respelt

MODELLED_S, MOST_ROWS = 30 * DAY_S, 9000
DEMANDS = (1, 0.85, 1.15, 0.92, 1.08, 1)  # as the seasons move it
TRIAL_S, TRIAL_PERIOD_S = 5 * DAY_S, 1800  # of each run that calibrates the model
# The factors on demand and roughness that are tried in turn, each time about the best so far.
ROUNDS = ([(1, 1), (0.8, 1), (1.25, 1), (0.64, 1)], [(1, 0.8), (1, 1.25)], [(0.9, 1), (1.11, 1)], [(1, 0.9), (1, 1.11)])
STRAYED = 0.5  # share of a level's range in the history, beyond which the model is in a state of its own
RUN_S, RUNS, MOST_GROUPS = 2 * 3600, 24, 8  # of the pumps that the history never shows; many run a few at a time


def network_meanings(
    network: Network, tags: Sequence[str], meanings: Mapping[str, Meaning], units: Mapping[str, str]
) -> tuple[list[Meter], dict[str, Meaning]]:
    """The tags that the network has. A status is an input, even if it never moved."""
    meanings = respelt(meanings, tags)
    given = {tag: meanings.get(tag, Meaning()) for tag in tags}
    given = {tag: x.model_copy(update={"unit": x.unit or units.get(tag)}) for tag, x in given.items()}
    if not (meters := listed_meters(network, given, strict=False)):
        raise ValueError(
            "no tag is named as L_TANK, P_JUNCTION, F_LINK or S_LINK; give `element` and `measures` in --tags"
        )
    roles = {x.tag: {"role": given[x.tag].role or x.role, "unit": x.unit} for x in meters}
    return meters, meanings | {tag: given[tag].model_copy(update=role) for tag, role in roles.items()}


def _calibrated(path: Path, meters: Sequence[Meter], real: Floats, seed: int) -> tuple[float, float]:
    """The factors on its demand and roughness with which the model's tags are spread most like the history's."""
    marks, misfits = [0.1, 0.5, 0.9], dict[tuple[float, float], float]()
    wanted, sd = (
        np.vstack([np.nanquantile(real, marks, axis=0), np.nanmean(real, axis=0)]),
        np.nanstd(real, axis=0) + 0.05,
    )

    def misfit(factors: tuple[float, float]) -> float:
        with Engine(path) as engine:
            engine.start(meters, TRIAL_PERIOD_S, [seed, 4], *factors)
            values = engine.run(TRIAL_S // TRIAL_PERIOD_S, Orders()) / [each.scale for each in meters]
        found = np.vstack([np.quantile(values, marks, axis=0), values.mean(axis=0)])
        return float(np.nanmean(np.log1p(((found - wanted) / sd) ** 2)))

    best = 1.0, 1.0
    with ThreadPoolExecutor(2) as pool:
        for steps in ROUNDS:
            tried = [(best[0] * demand, best[1] * roughness) for demand, roughness in steps]
            misfits |= zip(tried, pool.map(misfit, tried), strict=True)
            best = min(misfits, key=misfits.__getitem__)
    return best


def _simulated(engine: Engine, meters: Sequence[Meter], idle: Sequence[int], period_s: float, seed: int) -> Floats:
    rng, run, rows = np.random.default_rng([seed, 3]), max(round(RUN_S / period_s), 3), list[Floats]()
    for _ in range(RUNS if idle else 0):
        for group in np.array_split(rng.permutation(idle), min(len(idle), MOST_GROUPS)):
            rows.append(engine.run(run, Orders(forced=dict.fromkeys(group.tolist(), True))))
        rows.append(engine.run(int(run * rng.uniform(2, 5)), Orders()))
    count = min(round(MODELLED_S / period_s), MOST_ROWS) // len(DEMANDS)
    rows += [engine.run(count, Orders(demand=demand)) for demand in DEMANDS]
    return Instruments(meters, rng).read(np.vstack(rows))


def with_model(history: Cleaned, path: Path, meters: Sequence[Meter], seed: int) -> tuple[Cleaned, str]:
    """With a note on how the model was calibrated."""
    statuses = dict(history.statuses)
    statuses |= {
        x.tag: (0, 1) for x in meters if x.measures == "status" and x.tag in history.inputs and x.tag not in statuses
    }
    places, (low, high) = (
        [history.tags.index(x.tag) for x in meters],
        np.array([statuses.get(x.tag, (0, 1)) for x in meters]).T,
    )
    real = (history.values[:, places] - low) / (high - low)
    demand, roughness = _calibrated(path, meters, real, seed)
    with Engine(path) as engine:
        never = (x for x, column in zip(meters, real.T, strict=True) if x.tag in statuses and not np.nansum(column))
        idle = [each.index for each in never if each.on_link and engine.network.links[each.index].kind == "pump"]
        engine.start(meters, history.period_s, [seed, 4], demand, roughness)
        simulated = _simulated(engine, meters, idle, history.period_s, seed)
    ends, levels = np.nanquantile(real, [0, 1], axis=0), np.array([each.measures == "level" for each in meters])
    simulated[levels & (np.abs(simulated - ends.mean(axis=0)) > (0.5 + STRAYED) * np.ptp(ends, axis=0))] = np.nan
    note = (
        f"The model fits the history best with its demands times {demand:.2f}, and its roughness times {roughness:.2f}."
    )
    modelled = {each.tag: column for each, column in zip(meters, (low + (high - low) * simulated).T, strict=True)}
    return replace(history, statuses=statuses, modelled=modelled), note
