"""What `stillwell health` does: rank a site's instruments by their drift, noise, stuck time and gaps."""

import csv
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stillwell.config.site import Site
from stillwell.core.model import Floats
from stillwell.detectors.learned.drift import Drift, Residuals, drifting, medians
from stillwell.detectors.learned.equations import amount
from stillwell.errors import BadInput, listing
from stillwell.files.access import staging
from stillwell.files.own import FileKind, as_file, check_free
from stillwell.files.tables import as_text, held_runs
from stillwell.reports.page import Row, Section, write_page
from stillwell.storage.archived import Past, last_time, read_past
from stillwell.storage.bundle import HISTORY, Bundle
from stillwell.storage.chunks import MAINTAINED, SUSPECT
from stillwell.storage.learned_from import read_learned_from
from stillwell.storage.logbook import Period
from stillwell.storage.upgrade import calibrated
from stillwell.units import WEEK_S
from stillwell.wire.messages import duration, minute

USUAL_S = 4 * WEEK_S
# What calls for attention. An instrument's need is its largest figure over the one here.
DRIFT, NOISE, STUCK, GAPS = 0.02, 2.0, 0.02, 0.05  # share of its span; times its usual; shares of the time
MOST_DRAWN = 4


class Health(NamedTuple):
    """The CSV's columns. An unknown number is NaN."""

    tag: str
    unit: str
    need: float
    action: str
    drift: float
    drift_of_span: float
    drift_of_span_a_week: float
    noise: float
    noise_over_usual: float
    stuck: float
    gaps: float
    named: float
    bound: float


def _noise(readings: Floats) -> Floats:
    """From the second differences of readings that move, so that neither the process nor a stopped pump counts."""
    bends = np.abs(np.diff(readings, 2, axis=0))
    moving = np.where((readings[2:] == readings[1:-1]) & (bends == 0), np.nan, bends)
    return medians(moving) * 1.483 / 6**0.5


def _stuck(column: Floats, patience: float) -> float:
    """The share of readings in runs that are longer than honest ones. A stopped flow honestly rests at zero."""
    held, runs = held_runs(column)
    return float(runs[(runs > patience + 1) & (held != 0)].sum() / runs.sum()) if len(runs) else np.nan


def _calibrate(bundle: Bundle, drift: Drift) -> str:
    model, tag = bundle.model, bundle.model.sensors[drift.sensor]
    others = drift.others(model)
    doubt = f" If it is right, look at {listing(others)}." if others else ""
    return f"Calibrate: it reads {amount(model, tag, abs(drift.size))} {'high' if drift.size > 0 else 'low'}.{doubt}"


def _instruments(bundle: Bundle, past: Past, drifted: list[Drift], resting: tuple[str, ...]) -> list[Health]:
    model, m = bundle.model, len(bundle.model.sensors)
    earlier = read_learned_from(bundle) if os.access(bundle.folder / HISTORY, os.R_OK) else None
    noise, by_sensor = (_noise(past.readings[:, :m]), {each.sensor: each for each in drifted})
    steps, tuning = past.resolution, calibrated(bundle).tuning
    assert tuning
    patience = tuning.patience
    usual = _noise(earlier.columns(model.sensors)) if earlier else model.reading_noise
    weeks, bounds, found = len(past.times) * model.period_s / WEEK_S, medians(np.nan_to_num(past.bound, nan=np.inf)), []
    for k, tag in enumerate(past.tags):
        watched = (past.flags[:, k] & MAINTAINED == 0) & (tag not in resting)
        gaps = float(np.isnan(past.readings[watched, k]).mean()) if watched.any() else np.nan
        needs, drift, figures = (
            {f"Check its link and range: {gaps:.0%} of its readings are missing.": gaps / GAPS},
            by_sensor.get(k),
            [np.nan] * 6,
        )
        if k < m:
            span, ratio = (model.span[k] or np.nan, noise[k] / max(usual[k], steps[k] / 2, 1e-300))
            stuck = _stuck(past.readings[:, k], max(patience[0, k], 8))
            needs[f"Check its wiring and line: it is {ratio:.1f} times as noisy as it was."] = (
                ratio / NOISE * (ratio > NOISE)
            )
            needs[f"Check it for a blockage or a held value: it was stuck for {stuck:.0%} of the time."] = stuck / STUCK
            size, change = (drift.size, drift.change) if drift else (0 if np.isfinite(bounds[k]) else np.nan,) * 2
            needs |= (
                {_calibrate(bundle, drift): abs(size) / span / DRIFT * min(drift.witnesses, 2) / 2} if drift else {}
            )
            figures = [size, size / span, change / span / weeks, noise[k], ratio, stuck]
        action, need = max(needs.items(), key=lambda item: np.nan_to_num(item[1]))
        need, named = float(np.nan_to_num(need)), float((past.flags[:, k] & SUSPECT != 0).mean())
        bound = bounds[k] if np.isfinite(bounds[k]) else np.nan
        numbers = map(float, (*figures, gaps, named, bound))
        found.append(Health(tag, model.units.get(tag, ""), need, action if need >= 0.5 else "", *numbers))
    return sorted(found, key=lambda each: -each.need)


def _share(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"


def _trends(bundle: Bundle, past: Past, drifted: list[tuple[Drift, Residuals]]) -> Section:
    section = Section(
        "Drift", ["How far each reads from what its witnesses say, by the relations that the bundle learned."]
    )
    with section.plot(len(drifted), height=1.7 * len(drifted), sharex=True) as axes:
        parts = np.array_split(np.arange(len(past.times)), min(56, len(past.times)))
        dates = np.array([1000 * past.course[rows].mean() for rows in parts]).astype("datetime64[ms]")
        for each, (drift, found) in zip(axes, drifted, strict=True):
            errors = np.array([medians(found.values[rows]) for rows in parts]) / found.slack
            effect, tag = found.slopes / found.slack, bundle.model.sensors[drift.sensor]
            information = ~np.isnan(errors) @ effect**2
            each.plot(
                dates,
                np.nan_to_num(errors) @ effect / np.where(information > effect @ effect / 4, information, np.nan),
                ".-",
            )
            each.axhline(0, color="#888", linewidth=0.8)
            each.set_title(f"{tag} {bundle.model.units.get(tag, '')}", loc="left")
    return section


def write_health(site: Site, bundle: Bundle, period: Period, out: Path) -> list[str]:
    """Writes the page `out`, and a CSV beside it. Gives what to tell the user."""
    model, table = bundle.model, as_file(out).with_suffix(".csv")
    if out == table:
        raise BadInput(f"{out}: give --out the page's name, such as health.html; the CSV is written beside it")
    check_free(out, FileKind.PAGE, (table, FileKind.HEALTH))
    if period.start == -np.inf:
        period = period._replace(start=last_time(site.state_dir, period) - USUAL_S / site.speed)
    past = read_past(site.state_dir, period, site.order(model))
    past.readings[past.flags & MAINTAINED != 0] = np.nan
    honest = np.where((past.flags & SUSPECT != 0) | (past.steps > 1.5)[:, None], np.nan, past.readings)
    drifted = list(drifting(model, honest))
    instruments = _instruments(bundle, past, [drift for drift, _ in drifted], site.out_of_service)

    start, end = (minute(past.course[row]) for row in (0, -1))
    span = f"{duration(len(past.times) * model.period_s)} of readings, from {start} to {end}."
    first = [f"{each.tag}: {each.action}" for each in instruments if each.action][:5] or [
        "No instrument needs attention."
    ]
    header = (
        "Tag",
        "Drift",
        "Of its span",
        "A week",
        "Noise over its usual",
        "Stuck",
        "Missing",
        "Named",
        "Bound",
        "To do",
    )
    rows: list[Row] = [
        (f"{x.tag} ({x.unit})" if x.unit else x.tag, x.drift, _share(x.drift_of_span), _share(x.drift_of_span_a_week),
         round(x.noise_over_usual, 1), _share(x.stuck), _share(x.gaps), _share(x.named), x.bound, x.action)
        for x in instruments
    ]  # fmt: skip
    text = (
        "Drift is since the bundle was learned, and is 0 where none stands out. It is empty, like the bound, where "
        "nothing checks the sensor. Stuck, missing and named are shares of the time."
    )
    sections = [
        Section("First", [span, *past.skipped, *first]),
        Section("Every instrument, neediest first", [text], header, rows),
    ]
    sections += [_trends(bundle, past, drifted[:MOST_DRAWN])] if drifted else []
    with staging(out.parent) as scratch:
        write_page(scratch / out.name, f"The instruments of {site.name}", sections)
        with (scratch / table.name).open("w", newline="", encoding="utf-8") as file:
            cells = [
                [as_text(x) if isinstance(x, str) else "" if np.isnan(x) else f"{x:.3g}" for x in row]
                for row in instruments
            ]
            csv.writer(file).writerows([Health._fields, *cells])
    return [span, *past.skipped, *first, f"The page is {out}, and its table is {table}"]
