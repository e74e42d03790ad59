"""The page that `replay --report` writes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stillwell.core.model import Model
from stillwell.core.values import Lie
from stillwell.errors import listing
from stillwell.formats.messages import WHAT_TO_CHECK, iso
from stillwell.reports.incidents import MOST_DRAWN, Incident, Incidents
from stillwell.reports.page import Row, Section, duration, write_page

MOST_TAGS, MOST_LISTED = 4, 2000  # drawn for one incident, and incidents in the table


def _when(time: float) -> str:
    return iso(time).replace("T", " ").removesuffix("Z").removesuffix(".000")


def _row(number: int, incident: Incident) -> Row:
    lasted = "to the end" if incident.end is None else duration(incident.end - incident.start)
    names = [tag for tag, _ in incident.tags.most_common()]
    return number, _when(incident.start), lasted, ", ".join(incident.kinds), listing(names)


def _section(number: int, incident: Incident, model: Model) -> Section:
    trace, unit = np.array(incident.trace), model.unit
    times, (measured, expected) = trace[:, 0], np.split(trace[:, 1:], 2, axis=1)
    text = [f"{kind}: {WHAT_TO_CHECK[kind]}" for kind in incident.kinds]
    if incident.near:
        text.append(f"The mismatch is near {listing(list(incident.near))}.")
    shown = [model.tags.index(tag) for tag, _ in incident.tags.most_common(MOST_TAGS)]
    if not shown:
        text.append("No tag is named. These are the ones furthest from their expected values, shown as the difference.")
        shown = np.argsort(-np.nansum(((measured - expected)[:, : len(unit)] / unit) ** 2, axis=0))[:2].tolist()
        measured, expected = measured - expected, 0 * expected
    section = Section(f"Incident {number}: from {_when(incident.onset)}", text)
    dates = (1000 * np.append(times, [incident.start, incident.end or times[-1]])).astype("datetime64[ms]")
    with section.plot(len(shown), height=0.6 + 1.3 * len(shown), sharex=True) as axes:
        for plot, i in zip(axes, shown, strict=True):
            tag = model.tags[i]
            plot.axvspan(*dates[-2:], color="#fbeadb", label="alarm")
            plot.plot(dates[:-2], measured[:, i], color="#d55e00", label="measured")
            plot.plot(dates[:-2], expected[:, i], color="#333", linestyle="--", label="expected")
            title = tag + (f" ({model.units[tag]})" if tag in model.units else "")
            lie = incident.lies.get(tag, Lie.UNKNOWN)
            plot.set_title(title if lie is Lie.UNKNOWN else f"{title}: {lie}", loc="left")
        axes[0].legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98))
    return section


def write_replay_report(path: Path, name: str, incidents: Incidents, notes: Sequence[str]) -> None:
    model, found, total = incidents.model, incidents.found, incidents.qualities.total()
    shares = ", ".join(f"{word} {count / total:.1%}" for word, count in incidents.qualities.most_common())
    text = [f"{total:,} samples, {incidents.summary}. The estimate's quality: {shares}. Times are UTC.", *notes]
    if len(found) > MOST_DRAWN:
        text.append(f"The first {MOST_DRAWN} are drawn, and up to {MOST_LISTED} listed. The CSV result has them all.")
    rows = [_row(*each) for each in enumerate(found[:MOST_LISTED], 1)]
    drawn = [_section(number, incident, model) for number, incident in enumerate(found[:MOST_DRAWN], 1)]
    overview = Section("Incidents", text, ("", "Raised", "Lasted", "Alarms", "Named, longest first"), rows)
    write_page(path, f"Replay of {name}", [overview, *drawn])
