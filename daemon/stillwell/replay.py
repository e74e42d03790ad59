"""Runs the detector over recorded files."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from stillwell.core.detector import Detector
from stillwell.core.values import Sample, Verdict
from stillwell.errors import BadInput, listing
from stillwell.formats.files import staging
from stillwell.formats.history.grid import History, read_history
from stillwell.formats.history.options import Options
from stillwell.formats.results import write_result
from stillwell.reports.incidents import Incidents


def judge(detector: Detector, history: History) -> Iterator[Verdict]:
    """From a fresh start."""
    detector.restart()
    variance = history.resolution**2 / 12
    variance[len(detector.model.sensors) :] = 0  # a status is exact, not a rounded number
    for time, values in zip(history.times.tolist(), history.values, strict=True):
        yield detector.step(Sample.of(time, values, variance))


def _check_targets(paths: Sequence[Path], out: Path) -> None:
    stems: dict[str, Path] = {}
    inputs = {path.resolve() for path in paths}
    for path in paths:
        if (other := stems.setdefault(path.stem, path)) is not path:
            raise BadInput(f"{path}: its result would overwrite that of {other}; rename one of them")
        if (out / f"{path.stem}.csv").resolve() in inputs:
            raise BadInput(f"{path}: its result would overwrite an input; give --out another folder")


def replay(
    detector: Detector,
    paths: Sequence[Path],
    out: Path,
    options: Options,
    report: bool,
    say: Callable[[str], None],
) -> None:
    """Write a result for every file, or for none."""
    model = detector.model
    _check_targets(paths, out)
    with staging(out) as scratch, threadpool_limits(1):
        for path in paths:
            history = read_history([path], options, model.tags, model.period_s)
            empty = [
                tag
                for tag, gone in zip(model.tags, np.isnan(history.values).all(axis=0), strict=True)
                if gone
            ]
            for note in (*history.notes, *([f"no number for {listing(empty)}"] if empty else [])):
                say(f"{path}: {note}")
            incidents = Incidents(model)
            write_result(scratch / f"{path.stem}.csv", model, map(incidents.watch, judge(detector, history)))
            say(f"{path}: {len(history.values)} samples, {incidents.summary}")
            if report:
                from stillwell.reports.replay import write_replay_report

                write_replay_report(scratch / f"{path.stem}.html", path.name, incidents, history.notes)
