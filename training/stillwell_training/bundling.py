"""What `stillwell train` does: from a model or history to a bundle and its report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from stillwell.core.model import Mask
from stillwell.errors import BadInput
from stillwell.formats.bundle import MANIFEST, write_bundle
from stillwell.formats.files import blaming, staging
from stillwell.formats.history.grid import History, read_history
from stillwell.formats.history.options import Options
from stillwell.formats.history.times import DAY, SECOND, parse_times, to_utc
from stillwell.formats.tag_list import read_meanings
from stillwell_training.history import Learned, learn
from stillwell_training.pipeline import Plan, Trainer
from stillwell_training.report import gist, write_report
from stillwell_training.rollouts import workers
from stillwell_training.survey import survey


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


def learn_from_files(
    paths: Sequence[Path],
    options: Options,
    tags: Path | None,
    periods: Sequence[str],
    period_s: float | None,
    seed: int,
) -> Learned:
    meanings = read_meanings(tags) if tags else {}
    history = read_history(paths, options, None, period_s)
    excluded = _excluded(history, periods, options)
    with blaming(", ".join(map(str, paths[:3]))):
        return learn(history, meanings, excluded, np.random.default_rng(seed))


def progress_bars() -> Progress:
    return Progress(TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), console=Console(stderr=True))


def make_bundle(plan: Plan, out: Path, notes: Sequence[str]) -> list[str]:
    """Gives the report's gist."""
    with staging(out) as scratch, workers() as pool, progress_bars() as progress:
        trained = Trainer(plan, pool, progress).train()
        task = progress.add_task("Trying a lie on each sensor", total=1)
        rng = np.random.default_rng([plan.seed, 1])
        protections = survey(plan.model, trained.tuning, trained.networks, plan.held_out, plan.trials, pool, rng)
        progress.advance(task)
        measured = trained.measured
        measured["protection"] = {each.sensor: each.level for each in protections}
        write_bundle(scratch, plan.model, trained.tuning, trained.networks, plan.seed, measured)
        write_report(scratch, plan.model, protections, measured, notes)
    return gist(plan.model, protections, measured)
