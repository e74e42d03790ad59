"""Scores the learned detector on some cases, and plots its worst misses and false accusations.

    cases.py CACHE CASE... [--redo fit|lessons] [--without mlp|confidence|pruning|insurance]

A case is a folder: history.csv and tags.csv to learn from; honest quiet-*.csv; lies-*.csv, with what each should have
read in honest/; lies.json, which lists each file's lies with their `tags` and their `start` and `end` rows; and perhaps
evident.csv, with the periods in which a `tag` has a `verdict` of fault or doubtful. What is learned is kept in CACHE,
which also gets the plots. docs/figures.md defines the figures.
"""

import argparse
import json
import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.ndimage import find_objects, label

from stillwell.commands.replay import judge
from stillwell.core.values import AlarmKind, Quality
from stillwell.detectors.learned.detector import LearnedDetector
from stillwell.detectors.learned.expectations import RIVALS
from stillwell.detectors.learned.signals import Signal
from stillwell.exports.grid import read_history
from stillwell.exports.options import Options
from stillwell.files.tables import aligned
from stillwell.storage.networks import as_localizer
from stillwell_training.commands.bundling import read_cleaned
from stillwell_training.fit.calibrating import calibrate
from stillwell_training.fit.learning import fit_whole
from stillwell_training.history.screening import learn_screened
from stillwell_training.workers import workers

MATERIAL, PLAIN_SCORE = 0.05, 3.0  # of a tag's span; times the error that 1% pass, which stands in for the MLP
LIE_FIGURES = "named", "blamed", "left", "misled", "lingers"
QUIET_FIGURES = "alarms", "accused", "wronged", "altered", "found", "good", "checked"


class Result(NamedTuple):
    """Each has a row for each of the file's own rows, and a column for each tag."""

    times: np.ndarray
    told: np.ndarray
    corrected: np.ndarray
    vouched: np.ndarray  # the error within which the corrected value is vouched for
    safe: np.ndarray
    named: np.ndarray
    faulty: np.ndarray
    alarm: np.ndarray
    good: np.ndarray


def cached(path, redo, make):
    if redo or not path.exists():
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def fit(case):
    tags = case / "tags.csv" if len((case / "tags.csv").read_text().splitlines()) > 1 else None
    return fit_whole(*learn_screened(read_cleaned([case / "history.csv"], Options(), tags, [], None)[0])[:2])


def detector_of(fitted, calibration, network, without):
    model, localizer = fitted.model, as_localizer(network)
    if without == "mlp":

        def localizer(features):
            largest = np.abs(features[:, Signal.COUNT :][:, Signal.SCORES][:, ::RIVALS]).max(axis=1, keepdims=True)
            return calibration.threshold + 6 * (largest - np.arcsinh(2 * PLAIN_SCORE))

    if without == "confidence":
        calibration = replace(calibration, confidence=0 * calibration.confidence + np.median(calibration.confidence))
    if without == "insurance":
        model, calibration = (
            replace(model, switches=(), bands=()),
            replace(calibration, tolerance=np.inf + calibration.tolerance),
        )
    detector = LearnedDetector(model, calibration, localizer, None)
    if without == "pruning":
        look = detector._lookout.look

        def unpruned(*given):
            outlook = look(*given[:-1], np.zeros_like(given[-1]))
            margins = np.where(outlook.kept & fitted.history.judged, outlook.odds - calibration.threshold, np.nan)
            return outlook._replace(accused=margins > 0, absolved=margins < np.where(given[-1], -3, 0))

        detector._lookout.look = unpruned
    return detector


def read(path, model):
    """On the model's grid, with the rows of that which the file has."""
    history = read_history([path], Options(), model.tags, model.period_s)
    times = pl.read_csv(path, columns=[0], try_parse_dates=True).to_series().cast(pl.Int64).to_numpy() / 1e6
    return history, np.searchsorted(history.times, times - model.period_s / 2).clip(max=len(history.times) - 1)


def replayed(detector, history, rows):
    model, verdicts = detector.model, list(judge(detector, history))
    verdicts = [verdicts[k] for k in rows]

    def each(field):
        values = np.array([getattr(verdict, field) for verdict in verdicts], float)
        return np.pad(values, [(0, 0), (0, len(model.inputs))], constant_values=np.nan)

    def listed(kind):
        names = [tuple(tag for x in verdict.alarms if x.kind is kind for tag in x.tags) for verdict in verdicts]
        masks = {its: np.isin(model.tags, its) for its in set(names)}
        return np.array([masks[its] for its in names])

    vouched = np.where(each("sensor_qualities") == Quality.GOOD, np.fmax(5 * each("sd"), each("bound")), np.inf)
    return Result(
        history.times[rows], history.values[rows], each("corrected"), vouched, each("safe"),
        listed(AlarmKind.SENSOR_INCONSISTENT), listed(AlarmKind.INSTRUMENT_FAULT),
        np.array([x.attack_alarm for x in verdicts]), np.array([x.quality is Quality.GOOD for x in verdicts]),
    )  # fmt: skip


def evident(case, tags, times):
    """The readings that are plainly faulty; and those that may be named, which go on a little longer."""
    faulty, excused = np.zeros((2, len(times), len(tags)), bool)
    for row in pl.read_csv(case / "evident.csv").iter_rows(named=True) if (case / "evident.csv").exists() else ():
        start, end = (np.datetime64(row[key], "s").astype(float) for key in ("start", "end"))
        start, end = np.searchsorted(times, [start - 0.5, end + 0.5])
        which = slice(None) if row["tag"] == "*" else tags.index(row["tag"])
        excused[start : end + 15, which] = True
        faulty[start:end, which] |= row["verdict"] == "fault"
    return faulty, excused


def quiet_figures(result, spans, faulty, excused):
    sensors, wrongly = spans > 0, result.named & ~excused
    alarm = result.alarm & (wrongly.any(axis=1) | ~result.named.any(axis=1)) & ~excused.all(axis=1)
    passed = np.abs(result.corrected - result.told) <= MATERIAL * spans
    held = ~np.isnan(result.told) & (~passed | result.named | result.faulty)
    found = [held[rows, k].mean() for k, rows in enumerate(faulty.T) if rows.any()]
    return {
        "alarms": np.count_nonzero(np.diff(alarm, prepend=False) & alarm),
        "accused": wrongly.any(axis=1).mean(),
        "wronged": wrongly.sum(axis=1).mean() / sensors.sum(),
        "altered": (held & ~excused)[:, sensors].mean(),
        "found": np.mean(found) if found else np.nan,
        "good": result.good.mean(),
        "checked": (result.vouched < 0.4 * spans)[:, sensors].mean(),
    }


def lie_figures(result, honest, lie, liars, span, anyway):
    rows, length, k = slice(lie["start"], lie["end"]), lie["end"] - lie["start"], liars[0]
    size = np.abs(result.told - honest)[rows, k]
    if (material := size > MATERIAL * span).mean() < 0.25:
        return None
    flagged = (result.named | result.faulty) & ~anyway
    during, corrected = flagged[rows][material], result.corrected[rows, k]
    error = np.abs(np.where(np.isnan(corrected), result.told[rows, k], corrected) - honest[rows, k])[material]
    return (
        during[:, liars].any(axis=1).mean(),
        np.delete(during, liars, axis=1).any(axis=1).mean(),
        error.mean() / size[material].mean(),
        np.mean((error > result.vouched[rows, k][material]) & (error > MATERIAL * span)),
        flagged[lie["end"] + length // 4 : lie["end"] + length].any(axis=1).mean(),
    )


def plot(path, panels):
    figure = Figure((24, 12), layout="constrained")
    for axes, (title, result, honest, rows, k) in zip(figure.subplots(4, 5).ravel(), panels, strict=False):
        margin = max((rows.stop - rows.start) // 2, 50)
        rows = slice(max(rows.start - margin, 0), rows.stop + margin)
        for values, colour in ((result.told, "red"), (honest, "blue"), (result.corrected, "green")):
            axes.plot(values[rows, k], colour, linewidth=0.9)
        named = result.named[rows, k]
        axes.fill_between(range(len(named)), 0, 1, named, alpha=0.15, transform=axes.get_xaxis_transform())
        axes.set_title(title[:60])
    figure.savefig(path, dpi=65)


def score(cache, redo, without, case):
    fitted = cached(cache / f"{case.name}.fit", redo == "fit", partial(fit, case))
    detector = detector_of(
        fitted, *cached(cache / f"{case.name}.lessons", redo, lambda: calibrate(fitted, 1, 0)), without
    )
    model, tags = fitted.model, list(fitted.model.tags)
    spans, quiet, accusations = model.spans * np.isin(tags, model.sensors), {}, []
    for path in sorted(case.glob("quiet-*.csv")):
        result = replayed(detector, *read(path, model))
        faulty, excused = evident(case, tags, result.times)
        quiet[path.stem[6:]] = quiet_figures(result, spans, faulty, excused)
        for k, column in enumerate((result.named & ~excused).T):
            for (rows,) in find_objects(label(column)[0]):
                accusations.append((f"{path.stem} {tags[k]} {rows.start}", result, result.told, rows, k))
    # A real plant's lies are put into copies of its one quiet file. What is named there counts neither way.
    anyway = result.named | result.faulty | excused if len(quiet) == 1 else np.False_
    marks, misses, chances = [], [], []
    for name, lies in json.loads((case / "lies.json").read_text()).items():
        result, (honest, rows) = replayed(detector, *read(case / name, model)), read(case / "honest" / name, model)
        honest = honest.values[rows]
        for lie in lies:
            liars, rows = [tags.index(tag) for tag in lie["tags"]], slice(lie["start"], lie["end"])
            if len(quiet) == 1 and excused[rows, liars[0]].any():
                continue
            if figures := lie_figures(result, honest, lie, liars, spans[liars[0]], anyway):
                blamed = np.array(tags)[(result.named & ~anyway)[rows].any(axis=0)]
                marks.append(figures)
                misses.append((f"{lie['kind']} {lie['tags'][0]}: {' '.join(blamed)}", result, honest, rows, liars[0]))
        size = np.abs(result.told - honest)
        counted = (
            np.isfinite(result.safe)
            & ((size == 0) | (size > MATERIAL * spans))
            & ~(excused if len(quiet) == 1 else np.False_)
        )
        chances.append(np.column_stack([result.safe[counted], size[counted] == 0]))
    marks = np.array(marks)
    worst = [misses[k] for k in np.argsort(marks[:, 0] - marks[:, 1] - marks[:, 3] - marks[:, 4])[:15]]
    plot(cache / f"{case.name}.png", worst + sorted(accusations, key=lambda each: each[3].start - each[3].stop))
    figures = dict(zip(LIE_FIGURES, marks.mean(axis=0), strict=True)) | {"left": np.median(marks[:, 2])}
    return figures, quiet, np.vstack(chances)


def plot_reliability(path, groups):
    figure, edges = Figure((5.5, 5), layout="constrained"), [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.01]
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999", linewidth=0.8)
    for name, (safe, honest) in groups.items():
        bins = np.digitize(safe, edges)
        axes.plot(*([each[bins == k].mean() for k in np.unique(bins)] for each in (safe, honest)), "o-", label=name)
    axes.set(xlabel="safe, as published", ylabel="share of those readings that were honest")
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--redo", choices=["fit", "lessons"])
    parser.add_argument("--without", choices=["mlp", "confidence", "pruning", "insurance"])
    given = parser.parse_args()
    given.cache.mkdir(parents=True, exist_ok=True)
    with workers() as pool:
        found = list(pool.map(partial(score, given.cache, given.redo, given.without), given.cases))
    rows, groups = [], {"recordings": [], "towns": []}
    for case, (lies, quiet, chances) in zip(given.cases, found, strict=True):
        figures = lies | quiet.get("ordinary", next(iter(quiet.values())))
        changed = " ".join(f"{name} {x['alarms']}, {x['accused']:.1%};" for name, x in quiet.items() if len(quiet) > 1)
        rows.append((case.name, [figures[key] for key in LIE_FIGURES + QUIET_FIGURES], changed))
        groups["towns" if changed else "recordings"].append(chances)
    if real := [figures for _, figures, changed in rows if not changed]:
        rows += [("mean", np.nanmean(real, axis=0), ""), ("median", np.nanmedian(real, axis=0), "")]
    cells = [(name, *(f"{x:.4f}".rstrip("0") for x in figures), changed) for name, figures, changed in rows]
    print(aligned([("", *LIE_FIGURES, *QUIET_FIGURES, "alarms and accused in each file"), *cells]))
    plot_reliability(given.cache / "reliability.png", {name: np.vstack(x).T for name, x in groups.items() if x})


if __name__ == "__main__":
    main()
