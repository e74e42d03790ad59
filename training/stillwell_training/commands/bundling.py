"""What `stillwell learn` does, and the part of `train` that needs no torch: from a plan to a bundle and its report."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from stillwell.config.tag_list import read_meanings
from stillwell.core.model import Floats, Model
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.calibration import Calibration
from stillwell.errors import BadInput
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell.exports.periods import parse_period
from stillwell.files.access import SCRATCH, blaming, staging
from stillwell.files.own import FileKind, check_free, is_own
from stillwell.storage.bundle import DIAGNOSER, GENERATOR, HISTORY, LOCALIZER, MANIFEST, write_bundle
from stillwell.storage.detectors import make_detector, shipped_networks
from stillwell.storage.learned_from import LearnedFrom
from stillwell.storage.logbook import Period
from stillwell.storage.model_file import MOST_STATES
from stillwell.storage.plan import PLAN
from stillwell_sim.plants.epanet.drawing import plan_of
from stillwell_sim.plants.epanet.engine import Engine
from stillwell_training.commands.report import REPORT, gist, write_report
from stillwell_training.fit.calibrating import Fitted, calibrate
from stillwell_training.fit.informing import disagreements
from stillwell_training.fit.learning import fit_whole, learn_zones, part_of
from stillwell_training.fit.plans import Plan
from stillwell_training.fit.zoning import find_zones
from stillwell_training.history.cleaning import MOST_WHOLE, Cleaned, clean, within
from stillwell_training.history.modelled import network_meanings, with_model
from stillwell_training.history.screening import learn_screened
from stillwell_training.lessons.concealed import generated
from stillwell_training.lessons.rehearsal import for_all_zones, protection, rehearse
from stillwell_training.lessons.trials import Job, affordable, try_out, usual_bounds
from stillwell_training.workers import progress_bars, workers

QUIET_SAMPLES, ATTACKED_SAMPLES, BOUND_SAMPLES = 24_000, 9600, 1000  # on which a given model is tried
REHEARSED = 4  # zones of a large plant
Trained = tuple[dict[str, bytes], dict[str, JsonValue]]


class Training(NamedTuple):
    """What `train` adds. Its two functions need torch, and give networks with their figures."""

    given: Callable[[Plan, Executor, Progress], Trained]
    learned: Callable[[Fitted, int, float, Executor, Progress], Trained]
    effort: float
    use_generator: bool


class Made(NamedTuple):
    model: Model
    tuning: Tuning | Calibration
    files: dict[str, bytes]
    measured: dict[str, JsonValue]
    findings: list[str]
    history: Cleaned | None  # as screened


def check_target(out: Path) -> None:
    """Before the minutes of training, and not after."""
    with blaming(out):
        others = out.exists() and any(not each.name.startswith(SCRATCH) for each in out.iterdir())
        if others and not is_own(out / MANIFEST, FileKind.MANIFEST):
            raise ValueError("holds other files; give --out a new folder, or an old bundle to replace")
    check_free(out / REPORT, FileKind.PAGE)


def periods_of(option: str, texts: Sequence[str], options: Options, times: Floats | None = None) -> list[Period]:
    """Each is START..END, or one date for that whole day. It must hold one of the `times`, if they are given."""
    periods = []
    for text in texts:
        with blaming(f"{option} {text}"):
            first, _, last = text.partition("..")
            periods.append(parse_period(first or " ", last or first, options.timezone))
            if times is not None and not within(times, periods[-1:]).any():
                raise ValueError("the history has no sample in that period")
    return periods


def read_cleaned(
    paths: Sequence[Path], options: Options, tags: Path | None, exclude: Sequence[str], period_s: float | None,
    normal: Sequence[str] = (), network: Path | None = None, seed: int = 0,
) -> tuple[Cleaned, list[str], dict[str, bytes]]:  # fmt: skip
    """With notes, and the files that a `network` gives the bundle."""
    meanings, history = read_meanings(tags) if tags else {}, read_history(paths, options, None, period_s)
    excluded, kept = (periods_of(*x, options, history.times) for x in (("--exclude", exclude), ("--normal", normal)))
    if network:
        with Engine(network) as engine, blaming(tags or network):
            meters, meanings = network_meanings(engine.network, history.tags, meanings, history.units)
    with blaming(", ".join(map(str, paths[:3]))):
        cleaned, notes = clean(history, meanings, excluded, kept)
    if not network:
        return cleaned, notes, {}
    plan = plan_of(engine.network, meters := [each for each in meters if each.tag in cleaned.tags])
    cleaned, note = with_model(cleaned, network, meters, seed)
    return cleaned, [*notes, note], {PLAN: plan.model_dump_json().encode()} if plan else {}


def _given(
    model: LinearModel, alarms_a_month: float, seed: int, training: Training, pool: Executor, progress: Progress
) -> Made:
    plan = replace(Plan.simulated(model, alarms_a_month), seed=seed, effort=training.effort)
    networks, measured = training.given(plan, pool, progress)
    quiet, attacked = (
        affordable(model, max(count * training.effort, 240)) for count in (QUIET_SAMPLES, ATTACKED_SAMPLES)
    )
    job = Job(model, plan.tuning, networks, plan.held_out, attacked, seed)
    trial = pool.submit(try_out, job, plan.held_out.quiet(quiet, np.random.default_rng(seed)))
    task = progress.add_task("Trying it on held-out data", total=1)
    run = plan.held_out.run(affordable(model, BOUND_SAMPLES), np.random.default_rng(seed))
    measured["protection"] = usual_bounds(make_detector(model, plan.tuning, networks), run)
    confidence, figures = trial.result()
    progress.advance(task)
    return Made(model, replace(plan.tuning, confidence=confidence), networks, measured | figures, [], None)


def _learned(
    history: Cleaned, alarms_a_month: float, seed: int, training: Training | None, pool: Executor, progress: Progress
) -> Made:
    """A small plant is tried out in a worker meanwhile. A large one needs them all, and only some zones are tried."""
    networks, measured, concealing = {DIAGNOSER: shipped_networks()[DIAGNOSER]}, dict[str, JsonValue](), None
    pools = find_zones(history) if len(history.tags) > MOST_WHOLE else []
    advance = partial(progress.advance, progress.add_task("Learning the plant", total=len(pools) + 1))
    if pools:
        fitted, findings = learn_zones(history, pools, pool.map, advance)
        tried = np.random.default_rng(seed).permutation(len(pools))[:REHEARSED]
        parts = [part_of(history, pools[k].tags[pools[k].turn == 0]) for k in tried]
    else:
        history, model, findings = learn_screened(history)
        parts = [history]
    trials = [pool.submit(rehearse, each, alarms_a_month * len(each.tags) / len(history.tags), seed) for each in parts]
    if not pools:
        fitted = fit_whole(history, model)
    advance()
    if training:
        networks, measured = training.learned(fitted, seed, training.effort, pool, progress)
        concealing = partial(generated, fitted.model, networks[GENERATOR]) if training.use_generator else None

    advance = partial(progress.advance, progress.add_task("Teaching it lies, and trying it out", total=2))
    calibration, networks[LOCALIZER] = calibrate(fitted, alarms_a_month, seed, pool.map if pools else map, concealing)
    measured["protection"] = protection(fitted, calibration, networks[LOCALIZER])
    advance()
    figures = [each.result() for each in trials]
    measured |= for_all_zones(figures, len(pools)) if pools else figures[0]
    advance()
    findings += disagreements(fitted.model, history) if history.modelled else []
    kept = history.times, history.values, history.resolution, np.array(history.changes), history.seconds
    files = networks | {HISTORY: LearnedFrom(history.tags, *kept, history.first_until).content()}
    return Made(fitted.model, calibration, files, measured, findings, history)


def make_bundle(
    plant: Cleaned | LinearModel, name: str, out: Path, notes: Sequence[str], alarms_a_month: float, seed: int,
    training: Training | None = None, carried: Mapping[str, bytes] = {},
) -> list[str]:  # fmt: skip
    """A given model needs `training`. The bundle also gets the `carried` files. Gives what to say."""
    if training and isinstance(plant, Cleaned) and len(plant.sensors) > MOST_STATES:
        raise BadInput(f"train takes a history of up to {MOST_STATES} sensors; `stillwell learn` takes a larger one")
    with staging(out) as scratch, workers() as pool, progress_bars() as progress, threadpool_limits(1):
        if isinstance(plant, Cleaned):
            made = _learned(plant, alarms_a_month, seed, training, pool, progress)
        else:
            assert training
            made = _given(plant, alarms_a_month, seed, training, pool, progress)
        write_bundle(scratch, made.model, made.tuning, made.files | dict(carried), seed, made.measured)
        write_report(scratch, name, made.model, made.measured, made.history, [*notes, *made.findings])
    return [*made.findings, *gist(made.model, made.measured, made.history)]
