"""The page that `replay --report` writes."""

from collections.abc import Sequence
from pathlib import Path

from stillwell.reports.account import account
from stillwell.reports.html import render
from stillwell.reports.stretches import MOST_DRAWN, Stretches
from stillwell.storage.incident import Incident

MOST_LISTED, MOST_ALARMS = 2000, 12  # stretches in the table; alarms told of one


def write_replay_report(path: Path, name: str, stretches: Stretches, notes: Sequence[str]) -> None:
    model, found, total = stretches.detector.model, stretches.found, stretches.qualities.total()
    shares = ", ".join(f"{word} {count / total:.1%}" for word, count in stretches.qualities.most_common())
    text = [f"{total:,} samples, {stretches.summary}. The estimate's quality: {shares}.", *notes]
    if len(found) > MOST_DRAWN:
        text.append(f"The first {MOST_DRAWN} are drawn, and up to {MOST_LISTED} listed. The CSV result has them all.")
    drawn = [
        [account(Incident.of(number, events), trace, dict(model.units)) for events in each.alarms[:MOST_ALARMS]]
        for number, each in enumerate(found[:MOST_DRAWN], 1)
        for trace in [each.trace(model.tags)]
    ]
    page = render("replay.html", title=f"Replay of {name}", text=text, listed=found[:MOST_LISTED], drawn=drawn)
    path.write_text(page, encoding="utf-8")
