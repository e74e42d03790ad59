"""The incident list and each incident's page. Any thread may build them: the archive has a lock."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import islice
from urllib.parse import urlencode

import numpy as np

from stillwell.errors import BadInput
from stillwell.outputs.board import Board
from stillwell.reports.account import account, drawn_tags
from stillwell.reports.html import render
from stillwell.storage.archive import ArchiveFile, Trace
from stillwell.storage.database import opened
from stillwell.storage.incident import Filter, Incident, latest_incidents
from stillwell.storage.journal import JournalFile
from stillwell.storage.logbook import Period
from stillwell.units import DAY_S
from stillwell.wire.messages import seconds_of

PAGE = 50  # incidents
MARGIN = 48  # samples, at the least, before the onset and after the end


def _day(text: str) -> float:
    return datetime.combine(date.fromisoformat(text), datetime.min.time(), UTC).timestamp()


def list_page(board: Board, query: Mapping[str, str]) -> str:
    """Raises ValueError for a query that the page's form would not make."""
    given = {key: query[key].strip() for key in ("tag", "kind", "finding", "from", "to") if query.get(key, "").strip()}
    period = Period(
        _day(given["from"]) if "from" in given else -math.inf, _day(given["to"]) + DAY_S if "to" in given else math.inf
    )
    wanted = Filter(period, (), *([given[key]] if key in given else [] for key in ("kind", "finding")))
    word, page = given.get("tag", "").casefold(), min(max(int(query.get("page", "0")), 0), 10**6)
    with opened(JournalFile, board.journal.path) as file:
        passing = filter(wanted.passes, latest_incidents(file, word))
        named = (each for each in passing if not word or any(word in tag.casefold() for tag in each.tags + each.near))
        found = list(islice(named, page * PAGE, (page + 1) * PAGE + 1))
    newer, older = (urlencode(given | {"page": page + step}) for step in (-1, 1))
    return render(
        "incidents.html", title=f"Incidents at {board.site.name}", root="./", query=given, incidents=found[:PAGE],
        newer=page > 0 and newer, older=len(found) > PAGE and older,
    )  # fmt: skip


def _trace(board: Board, incident: Incident) -> Trace:
    onsets = [seconds_of(tag["onset"]) for event in incident.events for tag in event["tags"] if "onset" in tag]
    start, end = min([incident.period.start, *onsets]), min(incident.period.end, time.time())
    margin = max((end - start) / 4, MARGIN * board.model.period_s / board.site.speed)
    board.archive.flush()
    with suppress(BadInput), opened(ArchiveFile, board.archive.path) as file:  # the page says that it has no plots
        return file.trace(drawn_tags(incident), start - margin, end + margin)
    nothing = np.empty(0)
    return Trace((), nothing, nothing, nothing, nothing)


def incident_page(board: Board, number: int, saved: bool) -> str | None:
    """One that is `saved` needs nothing else."""
    with opened(JournalFile, board.journal.path) as file:
        events, finding, (before, after) = file.events(number), file.findings().get(number), file.beside(number)
    # The journal may not have written the latest yet, or be unable to.
    last = events[-1]["id"] if events else 0
    if not (events := events + [x for x in list(board.journal.recent) if x["incident"] == number and x["id"] > last]):
        return None
    incident = Incident.of(number, events, finding)
    title, told = (
        f"Incident {number} at {board.site.name}",
        account(incident, _trace(board, incident), dict(board.model.units)),
    )
    root = None if saved else "../"
    return render("incident.html", title=title, root=root, now=time.time(), account=told, before=before, after=after)
