"""What `stillwell learn` does, and the part of `train` that needs no torch: from a plan to a bundle and its report."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import JsonValue
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

from stillwell.config.tag_list import read_meanings
from stillwell.core.model import Floats, Model
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import BadInput
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell.exports.periods import parse_period
from stillwell.files.access import blaming, staging
from stillwell.files.own import FileKind, check_free, is_own
from stillwell.storage.bundle import MANIFEST, write_bundle
from stillwell.storage.detectors import shipped_networks
from stillwell.storage.learned_from import HISTORY, LearnedFrom
from stillwell.storage.logbook import Period
from stillwell.storage.model_file import MOST_STATES
from stillwell.storage.plan import PLAN
from stillwell_sim.plants.epanet.drawing import plan_of
from stillwell_sim.plants.epanet.engine import Engine
from stillwell_training.commands.report import REPORT, gist, write_report
from stillwell_training.fit.informing import disagreements
from stillwell_training.fit.large import learn_large
from stillwell_training.fit.plans import Plan, learned_plan
from stillwell_training.history.cleaning import MOST_WHOLE, Cleaned, clean, within
from stillwell_training.history.modelled import network_meanings, with_model
from stillwell_training.history.screening import learn_screened
from stillwell_training.lessons.rehearsal import rehearse, try_plan
from stillwell_training.lessons.trials import Job, affordable, usual_bounds
from stillwell_training.workers import workers

BOUND_SAMPLES = 1000
Train = Callable[[Plan, Executor, Progress], tuple[dict[str, bytes], dict[str, JsonValue]]]


def check_target(out: Path) -> None:
    """Before the minutes of training, and not after."""
    with blaming(out):
        if out.exists() and not is_own(out / MANIFEST, FileKind.MANIFEST) and any(out.iterdir()):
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


def progress_bars() -> Progress:
    return Progress(TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), console=Console(stderr=True))


def _learn_whole(
    plant: Cleaned | LinearModel, alarms_a_month: float, seed: int, train: Train | None, effort: float, pool: Executor,
    progress: Progress,
) -> tuple[Cleaned | LinearModel, Model, Tuning, dict[str, bytes], dict[str, JsonValue], list[str]]:  # fmt: skip
    """The plant as screened, with its model, tuning, networks, figures and notes."""
    networks, measured, findings, trial = shipped_networks(), dict[str, JsonValue](), list[str](), None
    if isinstance(plant, Cleaned):
        task = progress.add_task("Learning the plant", total=2)
        trial = None if train else pool.submit(rehearse, plant, alarms_a_month, networks, seed)
        plant, model, findings = learn_screened(plant)
        if findings and not train:  # the first trial was on other data
            trial = pool.submit(rehearse, plant, alarms_a_month, networks, seed)
        progress.advance(task)
        plan = learned_plan(plant, alarms_a_month, model)
        progress.advance(task)
    else:
        plan = Plan.simulated(plant, alarms_a_month)
    plan = replace(plan, seed=seed, effort=effort)
    if train:
        networks, measured = train(plan, pool, progress)
    if isinstance(plant, LinearModel):
        trial = pool.submit(try_plan, plan, networks, 4 * effort, 2)
    elif not trial:
        trial = pool.submit(rehearse, plant, alarms_a_month, networks, seed)
    task = progress.add_task("Trying it on held-out data", total=1)
    run = plan.held_out.run(affordable(plan.model, BOUND_SAMPLES), np.random.default_rng(seed))
    measured["protection"] = usual_bounds(Job(plan.model, plan.tuning, networks, plan.held_out, 0, seed), run)
    confidence, figures = trial.result()
    progress.advance(task)
    return plant, plan.model, replace(plan.tuning, confidence=confidence), networks, measured | figures, findings


def make_bundle(
    plant: Cleaned | LinearModel, name: str, out: Path, notes: Sequence[str], alarms_a_month: float, seed: int,
    train: Train | None = None, effort: float = 1, carried: Mapping[str, bytes] = {},
) -> list[str]:  # fmt: skip
    """Without `train`, the bundle gets the package's networks. It also gets the `carried` files. Gives what to say."""
    if train and isinstance(plant, Cleaned) and len(plant.sensors) > MOST_STATES:
        raise BadInput(f"train takes a history of up to {MOST_STATES} sensors; `stillwell learn` takes a larger one")
    model: Model
    with staging(out) as scratch, workers() as pool, progress_bars() as progress, threadpool_limits(1):
        if isinstance(plant, Cleaned) and len(plant.tags) > MOST_WHOLE and not train:
            model, tuning, measured, findings = learn_large(plant, alarms_a_month, seed, pool, progress)
            files = shipped_networks()
        else:
            plant, model, tuning, files, measured, findings = _learn_whole(
                plant, alarms_a_month, seed, train, effort, pool, progress
            )
        if history := plant if isinstance(plant, Cleaned) else None:
            if history.modelled and isinstance(model, LearnedModel):
                findings = [*findings, *disagreements(model, history)]
            kept = history.times, history.values, history.resolution, np.array(history.changes), history.seconds
            files[HISTORY] = LearnedFrom(history.tags, *kept).content()
        write_bundle(scratch, model, tuning, files | dict(carried), seed, measured)
        write_report(scratch, name, model, measured, history, [*notes, *findings])
    return [*findings, *gist(model, measured, history)]
