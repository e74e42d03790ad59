"""An audit's page: the instruments, worst first, each with its plots and the job to do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from stillwell.core.model import Floats, Indices
from stillwell.errors import listing
from stillwell.reports.page import COLOURS, Row, Section, write_page
from stillwell.wire.messages import duration, minute
from stillwell_training.audit.instruments import Instrument, burden, faults_by_tag, in_words, seconds_of
from stillwell_training.audit.values import Audit, Fault, Kind

MOST_INSTRUMENTS, MOST_DRAWN, MOST_LISTED, MOST_WITNESSES = 20, 3, 10, 3
MOST_POINTS, MOST_ROWS = 600, 40  # of a line; tags in the overview
GOOD, BAD, ESTIMATE, WITNESSES = COLOURS[0], COLOURS[1], "#000", (COLOURS[2], COLOURS[3], COLOURS[6])
STATES = {
    "doubtful": "Compare it with a reference: it is often at odds with its witnesses",
    "unchecked": "Not known: nothing checks it",
    "well": "Nothing",
}


def _dates(times: Floats) -> Any:
    return (1000 * times).astype("datetime64[ms]")


def _thinned(values: Floats) -> Indices:
    """The places of the lowest and the highest of each few, so that no spike is lost."""
    stride = -(-2 * len(values) // MOST_POINTS)
    if stride <= 2:
        return np.arange(len(values))
    groups = np.pad(values, (0, -len(values) % stride), "edge").reshape(-1, stride)
    picks = [np.nan_to_num(side * groups, nan=np.inf).argmin(axis=1) for side in (1, -1)]
    return np.asarray(np.unique(picks + stride * np.arange(len(groups))).clip(max=len(values) - 1))


def _line(axes: Any, times: Floats, values: Floats, colour: str, **style: Any) -> None:
    kept = _thinned(values)
    if np.isnan(values).mean() > 0.5 and "marker" not in style:  # a slow tag's readings have no neighbours to join
        kept = kept[~np.isnan(values[kept])]
    axes.plot(_dates(times[kept]), values[kept], color=colour, **{"linewidth": 0.9} | style)


def _draw(audit: Audit, fault: Fault, top: Any, bottom: Any) -> None:
    evidence, (tag, start, end) = audit.evidence, fault.stretch[:3]
    margin = max((end - start) // 2, 30)
    rows = slice(max(start - margin, 0), end + margin)
    times, readings = audit.times[rows], evidence.values[rows, tag]
    is_inside = (np.arange(rows.start, rows.start + len(times)) - start) // (end - start) == 0
    estimate = np.where(is_inside, audit.estimates.value[rows, tag], np.nan)
    size = 3 if end - start < 30 else 0
    _line(top, times, np.where(is_inside, np.nan, readings), GOOD, marker="", label="sound")
    if fault.kind is not Kind.CODE:  # which would dwarf the rest
        _line(top, times, np.where(is_inside, readings, np.nan), BAD, marker="o", markersize=size, label="faulty")
    _line(top, times, estimate, ESTIMATE, marker="x", markersize=size, linestyle="--", label="estimate")
    top.set_title(f"{fault.kind.capitalize()}, {minute(audit.times[start])}", loc="left")
    for witness, colour in zip(fault.witnesses, WITNESSES, strict=False):
        its = evidence.values[rows, witness]
        if not np.isnan(its).all():
            span = np.fmax(evidence.spans[witness], np.ptp(its[~np.isnan(its)]) * np.isnan(evidence.spans[witness]))
            _line(bottom, times, (its - np.nanmedian(its)) / (span or 1), colour, label=f" {evidence.tags[witness]}")
    if bottom.lines:
        bottom.legend(fontsize=7, frameon=True, edgecolor="none")
    else:
        bottom.text(0.5, 0.5, "No witness", ha="center", transform=bottom.transAxes)
    for axes in (top, bottom):
        axes.axvspan(*_dates(audit.times[[start, end - 1]]), color=BAD, alpha=0.1)
        axes.tick_params(labelsize=7)
    ticks = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    bottom.xaxis.set_major_locator(ticks)
    bottom.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
    bottom.xaxis.get_offset_text().set_visible(False)  # the title has the date


def _instrument(audit: Audit, instrument: Instrument, faults: Sequence[Fault]) -> Section:
    tags, worst = audit.evidence.tags, sorted(faults, key=lambda each: -burden(audit, each))
    rows: list[Row] = [
        (
            minute(audit.times[each.stretch.start]),
            duration(seconds_of(audit, [each])),
            f"{each.kind.capitalize()}: {in_words(audit, each)}",
            f"{min(each.stretch.chance, 0.99):.0%}",
            listing([tags[k] for k in each.witnesses], MOST_WITNESSES) or "None",
        )
        for each in worst[:MOST_LISTED]
    ]
    more = [f"These are the worst {MOST_LISTED} of its {len(worst)} faults."] * (len(worst) > MOST_LISTED)
    header = "From", "For", "What happened", "Chance", "Witnesses"
    section, drawn = Section(instrument.tag, [instrument.action, *more], header, rows), worst[:MOST_DRAWN]
    with section.plot(2, len(drawn), height=3.4, sharex="col", height_ratios=[2, 1]) as axes:
        for fault, top, bottom in zip(drawn, axes, axes[len(drawn) :], strict=False):
            _draw(audit, fault, top, bottom)
        axes[0].set_ylabel(instrument.unit)
        axes[0].legend(fontsize=7, frameon=True, edgecolor="none")
        axes[len(drawn)].set_ylabel("witnesses,\nin their spans", fontsize=7)
    return section


def _overview(section: Section, audit: Audit, faults: dict[str, list[Fault]]) -> None:
    """When each instrument was faulty."""
    shown, least = [*faults.items()][:MOST_ROWS], np.ptp(audit.times) / 600
    with section.plot(height=0.6 + 0.22 * len(shown)) as (axes,):
        for place, (_, its) in enumerate(shown):
            firsts, lasts = audit.times[np.array([(each.stretch.start, each.stretch.end - 1) for each in its])].T
            ends = _dates(np.maximum(lasts, firsts + least))
            axes.hlines(np.full(len(its), place), _dates(firsts), ends, BAD, linewidth=9, rasterized=len(its) > 200)
        axes.set_yticks(range(len(shown)), [tag[:40] for tag, _ in shown])
        axes.set(xlim=_dates(audit.times[[0, -1]] + [0, least]), ylim=(len(shown) - 0.5, -0.5))
        axes.set_title("When each was faulty (UTC)", loc="left")


def _share(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"


def write_report(
    path: Path, title: str, audit: Audit, instruments: Sequence[Instrument], first: Sequence[str], notes: Sequence[str]
) -> None:
    by_tag = dict(zip(audit.evidence.tags, faults_by_tag(audit), strict=True))
    faults = {each.tag: by_tag[each.tag] for each in instruments if by_tag[each.tag]}
    summary = Section("First", first)
    if faults:
        _overview(summary, audit, faults)
    needy = [each for each in instruments if each.action and each.tag in faults][:MOST_INSTRUMENTS]
    rows: list[Row] = [
        (
            f"{each.tag} ({each.unit})" if each.unit else each.tag,
            each.action or STATES[each.state],
            str(len(by_tag[each.tag])),
            _share(each.named),
            _share(each.gaps),
            each.drift,
            round(each.noise_over_usual, 1),
            each.bound,
        )
        for each in instruments
    ]
    header = "Tag", "To do", "Faults", "Faulty", "Missing", "Off by now", "Noise over its usual", "Smallest seen"
    text = (
        "Faulty and missing are shares of the time. The last column is the smallest steady error that its witnesses "
        "would show. It is empty where they would show none, so that only sudden faults can be found."
    )
    sections = [summary, *(_instrument(audit, each, faults[each.tag]) for each in needy)]
    sections.append(Section("Every instrument, neediest first", [text], header, rows))
    write_page(path, title, sections + [Section("The data", notes)] * bool(notes))
