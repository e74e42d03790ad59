"""What `stillwell place` does: it tries each new instrument in a simulated history, and learns the best in full."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter1d

from stillwell.config.tag_list import Meaning, read_meanings
from stillwell.core.model import Floats
from stillwell.errors import BadInput, listing
from stillwell.exports.grid import History
from stillwell.files.tables import aligned
from stillwell.wire.messages import plain
from stillwell_sim.plants.epanet.engine import Engine, Orders
from stillwell_sim.plants.epanet.meters import Instruments, Meter, meter
from stillwell_sim.plants.epanet.network import Network
from stillwell_sim.plants.epanet.town import meters_of
from stillwell_training.fit.calibrating import calibrate
from stillwell_training.fit.learning import fit_whole
from stillwell_training.history.cleaning import Cleaned, clean
from stillwell_training.lessons.rehearsal import protection
from stillwell_training.workers import progress_bars, workers

SAMPLES, MOST_CANDIDATES = 4000, 1500
SLOW = 8  # samples over which a lie shows


def candidates(network: Network, meters: Sequence[Meter], critical: Sequence[Meter]) -> list[Meter]:
    """Every place that has no instrument; in a large network, those nearest to the critical tags."""
    hops = network.hops(x.node(network) for x in critical)
    found = [
        meter(network, "level" if network.nodes[k].kind == "tank" else "pressure", k)
        for k in hops
        if network.nodes[k].kind != "reservoir"
    ]
    found += [meter(network, "flow", k) for k, link in enumerate(network.links) if link.start in hops]
    taken, names = {each[1:3] for each in meters}, {each.tag for each in meters}
    free = [each for each in found if each[1:3] not in taken and each.tag not in names]
    return sorted(free, key=lambda x: hops[x.node(network)])[:MOST_CANDIDATES]


def cleaned(meters: Sequence[Meter], values: Floats, period_s: float) -> Cleaned:
    tags = tuple(each.tag for each in meters)
    history = History(
        tags,
        np.arange(len(values), dtype=float) * period_s,
        period_s,
        values.copy(),
        0.01 / np.array([x.scale for x in meters]),
        (),
        (),
    )
    return clean(history, {x.tag: Meaning(role=x.role) for x in meters}, [])[0]


def _promise(present: Floats, others: Floats, critical: Sequence[int]) -> Floats:
    """For each of the `others`: how much of the critical tags' slow error it would explain, by linear regression.

    A tag is foretold by its level or, as a tank is by its flows, by its change.
    """
    gains = np.zeros(others.shape[1])
    for k in critical:
        errors = []
        for target, rows in ((present[1:, k], slice(1, None)), (SLOW * np.diff(present[:, k]), slice(-1))):
            rest = np.delete(present[rows], k, axis=1)
            X, Z = (
                uniform_filter1d(each, SLOW, axis=0)
                for each in (
                    np.column_stack([np.ones(len(rest)), rest, rest * np.abs(rest)]),
                    np.column_stack([target, others[rows]]),
                )
            )
            X /= X.std(axis=0) + 1
            left = Z - X @ np.linalg.lstsq(X, Z, rcond=1e-9)[0]
            errors.append(
                left[:, 0] @ left[:, 0] - (left[:, 0] @ left[:, 1:]) ** 2 / ((left[:, 1:] ** 2).sum(axis=0) + 1e-9)
            )
        gains -= np.log(np.min(errors, axis=0) + 1e-9)
    return gains


def _bounds(history: Cleaned, tags: Sequence[str]) -> Floats:
    """NaN for one that is not checked."""
    fitted = fit_whole(history)
    found = protection(fitted, *calibrate(fitted, 1, 0))
    return np.array([found.get(tag) for tag in tags], float)


def ranked(
    path: Path, tags: Path | None, period_s: float, top: int, seed: int
) -> tuple[list[Meter], Floats, list[tuple[Meter, float, Floats]]]:
    """The critical meters and their bounds; and the best places, each with its gain and those bounds."""
    with Engine(path) as engine:
        meters, marked = meters_of(engine.network, tags), read_meanings(tags) if tags else {}
        sensors = [each for each in meters if each.measures != "status"]
        critical = (
            [x for x in sensors if x.tag in marked and marked[x.tag].critical]
            or [x for x in sensors if x.measures == "level"]
            or sensors
        )
        if not (free := candidates(engine.network, meters, critical)):
            raise BadInput(f"{tags or path}: there is no sensor to protect, or no place left for another")
        engine.start([*meters, *free], period_s, [seed, 5])
        values = Instruments([*meters, *free], np.random.default_rng(seed)).read(engine.run(SAMPLES, Orders()))
    present, others, names = values[:, : len(meters)], values[:, len(meters) :], [each.tag for each in critical]
    best = np.argsort(-_promise(present, others, [meters.index(each) for each in critical]))[:top].tolist()
    histories = [cleaned(meters, present, period_s)]
    histories += [cleaned([*meters, free[k]], np.column_stack([present, others[:, k]]), period_s) for k in best]
    with workers() as pool, progress_bars() as progress:
        tried = pool.map(_bounds, histories, [names] * len(histories))
        before, *after = progress.track(tried, len(histories), description="Learning with each")
    # An unchecked tag could be off by all of its range.
    ranges = np.ptp(present[:, [meters.index(each) for each in critical]], axis=0) + 1e-9
    gains = [1 - float(np.exp(np.log(np.fmin(each, ranges) / np.fmin(before, ranges)).mean())) for each in after]
    return critical, before, sorted(zip([free[k] for k in best], gains, after, strict=True), key=lambda each: -each[1])


def place(path: Path, tags: Path | None, period_s: float, top: int, seed: int) -> str:
    critical, before, places = ranked(path, tags, period_s, top, seed)

    def told(k: int, bound: float) -> str:
        return "not checked" if np.isnan(bound) else f"{plain(bound, 2)} {critical[k].unit}"

    rows = [("", "instrument", "at", "bounds fall by", "most of all")]
    for rank, (each, gain, after) in enumerate(places, 1):
        k = int((np.nan_to_num(before, nan=1e9) / np.nan_to_num(after, nan=1e9)).argmax())
        at = f"{'link' if each.on_link else 'node'} {each.tag[2:]}"
        rows.append(
            (
                str(rank),
                each.measures,
                at,
                f"{gain:.0%}",
                f"{critical[k].tag}: from {told(k, before[k])} to {told(k, after[k])}",
            )
        )
    now = listing([f"{each.tag} {told(k, before[k])}" for k, each in enumerate(critical)], 20)
    last = "The fall is their geometric mean, in the model's own simulated history."
    return f"The critical tags' bounds now: {now}.\n{aligned(rows)}\n{last}"
