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

from stillwell.core.linear import LinearModel
from stillwell.core.model import Floats
from stillwell.core.relations import LearnedModel
from stillwell.formats.bundle import MANIFEST, write_bundle
from stillwell.formats.files import blaming, staging
from stillwell.formats.history.grid import read_history
from stillwell.formats.history.options import Options
from stillwell.formats.history.periods import parse_period
from stillwell.formats.learned_from import HISTORY, LearnedFrom
from stillwell.formats.logbook import Period
from stillwell.formats.own_files import Kind, check_free, is_own
from stillwell.formats.plan import PLAN
from stillwell.formats.tables import columns
from stillwell.formats.tag_list import read_meanings
from stillwell.localizer import shipped_networks
from stillwell_sim.epanet.drawing import plan_of
from stillwell_sim.epanet.engine import Engine
from stillwell_training.learning.history import FEWEST_SAMPLES, Cleaned, clean, within
from stillwell_training.learning.informing import disagreements
from stillwell_training.learning.modelled import network_meanings, with_model
from stillwell_training.learning.plans import Plan, learned_plan
from stillwell_training.learning.relations import learn_model
from stillwell_training.learning.report import REPORT, gist, write_report
from stillwell_training.learning.screening import screen
from stillwell_training.learning.sources import HELD_OUT, split
from stillwell_training.learning.trials import Job, affordable, try_out, usual_bounds
from stillwell_training.learning.workers import workers

QUIET_SAMPLES, ATTACKED_SAMPLES, BOUND_SAMPLES = 6000, 1200, 1000
Trial = tuple[Floats, dict[str, JsonValue]]
Train = Callable[[Plan, Executor, Progress], tuple[dict[str, bytes], dict[str, JsonValue]]]


def check_target(out: Path) -> None:
    """Before the minutes of training, and not after."""
    with blaming(out):
        if out.exists() and not is_own(out / MANIFEST, Kind.MANIFEST) and any(out.iterdir()):
            raise ValueError("holds other files; give --out a new folder, or an old bundle to replace")
    check_free(out / REPORT, Kind.PAGE)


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


def _try_out(plan: Plan, networks: Mapping[str, bytes], effort: float, attacks: int = 1) -> Trial:
    counts = QUIET_SAMPLES, ATTACKED_SAMPLES * attacks
    quiet, attacked = (affordable(plan.model, max(count * effort, 240)) for count in counts)
    job = Job(plan.model, plan.tuning, networks, plan.held_out, attacked, plan.seed)
    return try_out(job, plan.held_out.quiet(quiet, np.random.default_rng(plan.seed)))


def _rehearse(history: Cleaned, alarms_a_month: float, networks: Mapping[str, bytes], seed: int) -> Trial:
    """Learn from the earlier part alone and try the result on the rest, as the bundle will be tried on the future.

    It ends where the plant changed, if that was late: the alarm for that would be no false one.
    """
    ends = np.flatnonzero(np.diff(history.eras)).tolist()
    end = min((row for row in ends if row > (1 - HELD_OUT) * len(history.values) > FEWEST_SAMPLES), default=None)
    history = history.part(slice(end), np.ones(len(history.tags), bool))
    cut = len(split(history.values, history.resolution)[0].values)
    known = np.count_nonzero(~np.isnan(history.values[:cut]), axis=0) >= FEWEST_SAMPLES / 2  # the rest are new tags
    earlier, whole = history.part(slice(cut), known), history.part(slice(None), known)
    later = split(whole.values, whole.resolution[: len(whole.sensors)])[1]
    confidence, figures = _try_out(
        replace(learned_plan(earlier, alarms_a_month), held_out=later, seed=seed), networks, 1
    )
    return columns(confidence, earlier.sensors, history.sensors, confidence.min()), figures


def _screened(history: Cleaned) -> tuple[Cleaned, LearnedModel | None, list[str]]:
    """With the model, if it need not be learned again."""
    model = learn_model(history)
    screened, notes = screen(model, history)
    return screened, None if notes else model, notes


def make_bundle(
    plant: Cleaned | LinearModel, name: str, out: Path, notes: Sequence[str], alarms_a_month: float, seed: int,
    train: Train | None = None, effort: float = 1, carried: Mapping[str, bytes] = {},
) -> list[str]:  # fmt: skip
    """Without `train`, the bundle gets the package's networks. It also gets the `carried` files. Gives what to say."""
    networks, files, measured, findings = shipped_networks(), dict(carried), dict[str, JsonValue](), list[str]()
    with staging(out) as scratch, workers() as pool, progress_bars() as progress, threadpool_limits(1):
        trial = None
        if isinstance(plant, Cleaned):
            task = progress.add_task("Learning the plant", total=2)
            trial = None if train else pool.submit(_rehearse, plant, alarms_a_month, networks, seed)
            plant, model, findings = _screened(plant)
            if findings and not train:  # the first trial was on other data
                trial = pool.submit(_rehearse, plant, alarms_a_month, networks, seed)
            progress.advance(task)
            plan = learned_plan(plant, alarms_a_month, model)
            progress.advance(task)
            if plant.modelled and isinstance(plan.model, LearnedModel):
                findings = [*findings, *disagreements(plan.model, plant)]
            kept = plant.tags, plant.times, plant.values, plant.resolution, np.array(plant.changes), plant.seconds
            files[HISTORY] = LearnedFrom(*kept).content()
        else:
            plan = Plan.simulated(plant, alarms_a_month)
        plan = replace(plan, seed=seed, effort=effort)
        if train:
            networks, measured = train(plan, pool, progress)
        if isinstance(plant, LinearModel):
            trial = pool.submit(_try_out, plan, networks, 4 * effort, 2)
        elif not trial:
            trial = pool.submit(_rehearse, plant, alarms_a_month, networks, seed)
        task = progress.add_task("Trying it on held-out data", total=1)
        run = plan.held_out.run(affordable(plan.model, BOUND_SAMPLES), np.random.default_rng(seed))
        measured["protection"] = usual_bounds(Job(plan.model, plan.tuning, networks, plan.held_out, 0, seed), run)
        confidence, figures = trial.result()
        progress.advance(task)
        measured |= figures
        write_bundle(scratch, plan.model, replace(plan.tuning, confidence=confidence), networks | files, seed, measured)
        history = plant if isinstance(plant, Cleaned) else None
        write_report(scratch, name, plan.model, measured, history, [*notes, *findings])
    return [*findings, *gist(plan.model, measured, history)]
