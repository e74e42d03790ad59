"""What every experiment shares: its data, its workers and its report."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

from rich.progress import Progress

from stillwell.detectors.given.linear import LinearModel
from stillwell.errors import BadInput
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell.files.access import blaming, staging
from stillwell.files.own import FileKind, check_free
from stillwell.files.tables import aligned
from stillwell.reports.html import cell_text
from stillwell.reports.page import Section, write_page
from stillwell.storage.bundle import Bundle
from stillwell_training.history.cleaning import usable
from stillwell_training.lessons.sources import Simulation, Source, split
from stillwell_training.workers import progress_bars, workers


class Runs(NamedTuple):
    """Where an experiment on a bundle gets its honest runs."""

    learning: Source
    held_out: Source
    seed: int
    effort: float


def runs_for(bundle: Bundle, paths: Sequence[Path], options: Options, seed: int, effort: float) -> Runs:
    """Given the files that it was trained on, the held-out part is their last quarter."""
    model = bundle.model
    if paths:
        history = read_history(paths, options, model.tags, model.period_s).with_rates(model.totalizers)
        with blaming(paths[0]):
            values = usable(history.values, history.times)[0]
        return Runs(*split(values, history.resolution[: len(model.sensors)]), seed, effort)
    if isinstance(model, LinearModel) and not model.fitted:
        return Runs(Simulation(model), Simulation(model), seed, effort)
    raise BadInput(f"{bundle.folder}: was learned from history, so add --history with attack-free files")


def report(path: Path, title: str, experiment: Callable[[Executor, Progress], list[Section]]) -> str:
    """Run it and write its page. Gives its text and tables."""
    check_free(path, FileKind.PAGE)
    with staging(path.parent) as scratch, workers() as pool, progress_bars() as progress:
        sections = experiment(pool, progress)
        write_page(scratch / path.name, title, sections)
    lines = []
    for section in sections:
        table = [aligned([section.header, *([*map(cell_text, row)] for row in section.rows)])] if section.rows else []
        lines += [section.title, *section.text, *table, ""]
    return "\n".join([*lines, f"The report is {path}"])
