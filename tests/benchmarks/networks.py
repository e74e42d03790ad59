"""What a hydraulic model is worth: networks.py knowledge|place [FILE.inp] [SEED]

`knowledge` learns from eight weeks, from one, and from one with a model whose roughness and demands are 20% off.
`place` learns with no more instruments, with the one that `stillwell place` advises, and with ten at random.
Each bundle then meets the same biases and ramps, in later weeks of the same network.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from epanet import toolkit as en

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import judge
from stillwell.storage.bundle import LOCALIZER
from stillwell.storage.detectors import make_detector
from stillwell_sim.plants.epanet.engine import Engine, Orders
from stillwell_sim.plants.epanet.meters import Instruments, usual_meters
from stillwell_sim.plants.epanet.project import numbers, open_project
from stillwell_sim.scenario import TOWN
from stillwell_training.commands.placing import candidates, cleaned, ranked
from stillwell_training.fit.calibrating import calibrate
from stillwell_training.fit.learning import fit_whole
from stillwell_training.history.modelled import with_model
from stillwell_training.workers import workers

DAY, PERIOD_S, LIES = 96, 900, 24


def miscalibrated(path, folder):
    """Too rough and too thirsty by 20% on average, and each pipe and junction by a share of its own."""
    project, rng = open_project(path.read_text(), folder), np.random.default_rng(0)
    for k in numbers(project, en.LINKCOUNT):
        if en.getlinktype(project, k) <= en.PIPE:
            en.setlinkvalue(project, k, en.ROUGHNESS, rng.uniform(0.6, 1) * en.getlinkvalue(project, k, en.ROUGHNESS))
    for k in (k for k in numbers(project, en.NODECOUNT) if en.getnodetype(project, k) == en.JUNCTION):
        en.setnodevalue(project, k, en.BASEDEMAND, rng.uniform(1, 1.4) * en.getnodevalue(project, k, en.BASEDEMAND))
    en.saveinpfile(project, str(folder / "off.inp"))
    return folder / "off.inp"


def lived(path, meters, seed):
    """Eight weeks; the weeks after; and four days, in the third of which every idle pump runs for six hours."""
    with Engine(path) as engine:
        engine.start(meters, PERIOD_S, [seed, 9])
        past, later, days = (engine.run(count * DAY, Orders()) for count in (56, 2 * LIES + 1, 2))
        pumps = [
            (k, x.index)
            for k, x in enumerate(meters)
            if x.measures == "status" and engine.network.links[x.index].kind == "pump"
        ]
        idle = {link: True for k, link in pumps if not past[:, k].any()}
        days = np.vstack([days, engine.run(DAY // 4, Orders(forced=idle)), engine.run(DAY, Orders())])
    return [*map(Instruments(meters, np.random.default_rng(seed)).read, (past, later, days))]


def scored(targets, spans, case):
    name, history, tags, later, standby = case
    fitted, rng, named, blamed = fit_whole(history), np.random.default_rng(0), [], []
    calibration, localizer = calibrate(fitted, 1, 0)
    detector, order = (
        make_detector(fitted.model, calibration, {LOCALIZER: localizer}),
        [tags.index(tag) for tag in fitted.model.tags],
    )
    quiet = judge(detector, later[: 28 * DAY, order])
    for k in range(LIES):
        values, tag = later[2 * k * DAY :][: 2 * DAY].copy(), targets[k % len(targets)]
        lie = (
            rng.choice([-1, 1])
            * rng.uniform(0.1, 0.4)
            * spans[tag]
            * (np.linspace(0, 2, DAY) if k % 5 < 2 else np.ones(DAY))
        )
        values[DAY:, tags.index(tag)] += lie
        detector.restart()
        verdicts = [
            x
            for x, size in zip(judge(detector, values[:, order])[DAY:], lie, strict=True)
            if abs(size) > 0.05 * spans[tag]
        ]
        named.append(np.mean([tag in each.suspects for each in verdicts]))
        blamed.append(np.mean([bool(set(each.suspects) - {tag}) for each in verdicts]))
    detector.restart()
    first_run = {tag for verdict in judge(detector, standby[:, order]) for tag in verdict.suspects}
    bounds = np.array([each.bound for each in quiet])[:, [fitted.model.tags.index(tag) for tag in targets]]
    bound = np.exp(np.log(np.median(np.fmin(bounds, [spans[tag] for tag in targets]), axis=0)).mean())
    alarms = np.count_nonzero(np.diff([0, *(int(each.attack_alarm) for each in quiet)]) > 0)
    figures = f"named {np.mean(named):.2f}  blamed {np.mean(blamed):.3f}  bound {bound:.3f}"
    return f"{name:24} {figures}  alarms in 4 weeks {alarms}  accused when idle pumps run {len(first_run)}"


def main(what, path=TOWN, seed=0):
    path, seed = Path(path), int(seed)
    with Engine(path) as engine:
        meters, more = usual_meters(engine.network), []
    if what == "place":
        critical, _, places = ranked(path, None, PERIOD_S, 10, seed)
        free = candidates(engine.network, meters, critical)
        more = [places[0][0], *(free[k] for k in np.random.default_rng(seed).choice(len(free), 10, replace=False))]
    past, *tests = lived(path, meters + more, seed)
    tags, count = [each.tag for each in meters + more], len(meters)
    spans = dict(zip(tags, np.ptp(np.quantile(past, [0.05, 0.95], axis=0), axis=0), strict=True))
    histories = {"eight weeks": cleaned(meters, past[:, :count], PERIOD_S)}
    for k, each in enumerate(more):
        histories[f"{'at random' if k else 'advised'}: {each.tag}"] = cleaned(
            [*meters, each], past[:, [*range(count), count + k]], PERIOD_S
        )
    if not more:
        histories["one week"] = week = cleaned(meters, past[-7 * DAY :], PERIOD_S)
        with tempfile.TemporaryDirectory() as scratch:
            histories["one week and the model"] = with_model(week, miscalibrated(path, Path(scratch)), meters, seed)[0]
    targets = [x.tag for x in (critical if more else meters) if x.measures != "status" and spans[x.tag] > 0.2]
    with workers() as pool:
        for line in pool.map(partial(scored, targets, spans), [(*each, tags, *tests) for each in histories.items()]):
            print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
