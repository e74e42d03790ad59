"""What `stillwell learn` does, and the part of `train` that needs no torch: from a plan to a bundle and its report."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import JsonValue
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

from stillwell.core.linear import LinearModel
from stillwell.core.model import Floats, Mask
from stillwell.errors import BadInput
from stillwell.formats.bundle import MANIFEST, write_bundle
from stillwell.formats.files import blaming, staging
from stillwell.formats.history.grid import History, read_history
from stillwell.formats.history.options import Options
from stillwell.formats.history.times import DAY, SECOND, parse_times, to_utc
from stillwell.formats.tag_list import read_meanings
from stillwell.localizer import shipped_networks
from stillwell_training.learning.history import Cleaned, clean
from stillwell_training.learning.plans import Plan, learned_plan
from stillwell_training.learning.report import gist, write_report
from stillwell_training.learning.sources import split
from stillwell_training.learning.trials import Job, affordable, try_out, usual_bounds
from stillwell_training.learning.workers import workers

QUIET_SAMPLES, ATTACKED_SAMPLES, BOUND_SAMPLES = 6000, 2400, 1000
Trial = tuple[Floats, dict[str, JsonValue]]
Train = Callable[[Plan, Executor, Progress], tuple[dict[str, bytes], dict[str, JsonValue]]]


def check_target(out: Path) -> None:
    """Before the minutes of training, and not after."""
    with blaming(out):
        if out.exists() and not (out / MANIFEST).is_file() and any(out.iterdir()):
            raise ValueError("holds other files; give --out a new folder, or an old bundle to replace")


def _excluded(history: History, periods: Sequence[str], options: Options) -> Mask:
    """A period is START..END. A date alone means that whole day."""
    rows, iso_only = np.zeros(len(history.values), bool), Options(date_order="ymd")
    for period in periods:
        ends = [end.strip() for end in (period.split("..") if ".." in period else [period] * 2)]
        times = [parse_times(pl.Series([end]), iso_only).row(0) for end in ends if end[:4].isdecimal()]
        if len(times) != 2 or len(ends) != 2 or any(at is None for _, at, _ in times):
            raise BadInput(f"--exclude {period}: write it as 2026-03-01..2026-03-04, with or without times")
        micros = [at + (DAY - 1) * (k and len(text) <= 10) for k, (text, at, _) in enumerate(times)]
        for k, (_, _, zoned) in enumerate(times):
            if options.timezone and not zoned:
                micros[k] = to_utc(pl.Series([micros[k]]), options.timezone)[0] or micros[k]
        inside = (history.times >= micros[0] / SECOND) & (history.times <= micros[1] / SECOND)
        if not inside.any():
            raise BadInput(f"--exclude {period}: the history has no sample in that period")
        rows |= inside
    return rows


def read_cleaned(
    paths: Sequence[Path], options: Options, tags: Path | None, periods: Sequence[str], period_s: float | None
) -> tuple[Cleaned, list[str]]:
    meanings = read_meanings(tags) if tags else {}
    history = read_history(paths, options, None, period_s)
    excluded = _excluded(history, periods, options)
    with blaming(", ".join(map(str, paths[:3]))):
        return clean(history, meanings, excluded)


def progress_bars() -> Progress:
    return Progress(TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), console=Console(stderr=True))


def _try_out(plan: Plan, networks: Mapping[str, bytes], effort: float) -> Trial:
    quiet, attacked = (affordable(plan.model, max(count * effort, 240)) for count in (QUIET_SAMPLES, ATTACKED_SAMPLES))
    job = Job(plan.model, plan.tuning, networks, plan.held_out, attacked, plan.seed)
    return try_out(job, plan.held_out.quiet(quiet, np.random.default_rng(plan.seed)))


def _rehearse(history: Cleaned, alarms_a_month: float, networks: Mapping[str, bytes], seed: int) -> Trial:
    """Learn from the earlier part alone and try the result on the rest, as the bundle will be tried on the future."""
    earlier, later = split(history.values, history.resolution[: len(history.sensors)])
    seconds = history.seconds * len(earlier.values) / len(history.values)
    plan = learned_plan(replace(history, values=earlier.values, seconds=seconds), alarms_a_month)
    return _try_out(replace(plan, held_out=later, seed=seed), networks, 1)


def make_bundle(
    plant: Cleaned | LinearModel, out: Path, notes: Sequence[str], alarms_a_month: float, seed: int,
    train: Train | None = None, effort: float = 1,
) -> list[str]:  # fmt: skip
    """Without `train`, the bundle gets the package's networks. Gives the report's gist."""
    networks, measured = shipped_networks(), dict[str, JsonValue]()
    with staging(out) as scratch, workers() as pool, progress_bars() as progress, threadpool_limits(1):
        trial = (
            None
            if train or isinstance(plant, LinearModel)
            else pool.submit(_rehearse, plant, alarms_a_month, networks, seed)
        )
        task = progress.add_task("Learning the plant", total=1, visible=isinstance(plant, Cleaned))
        plan = (
            learned_plan(plant, alarms_a_month) if isinstance(plant, Cleaned) else Plan.simulated(plant, alarms_a_month)
        )
        plan = replace(plan, seed=seed, effort=effort)
        progress.advance(task)
        if train:
            networks, measured = train(plan, pool, progress)
        if isinstance(plant, LinearModel):
            trial = pool.submit(_try_out, plan, networks, 4 * effort)
        elif not trial:
            trial = pool.submit(_rehearse, plant, alarms_a_month, networks, seed)
        task = progress.add_task("Trying it on held-out data", total=1)
        run = plan.held_out.run(affordable(plan.model, BOUND_SAMPLES), np.random.default_rng(seed))
        measured["protection"] = usual_bounds(Job(plan.model, plan.tuning, networks, plan.held_out, 0, seed), run)
        confidence, figures = trial.result()
        progress.advance(task)
        measured |= figures
        write_bundle(scratch, plan.model, replace(plan.tuning, confidence=confidence), networks, seed, measured)
        write_report(scratch, plan.model, measured, notes)
    return gist(plan.model, measured)
