"""The journal's events, grouped into incidents."""

import heapq
import math
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from stillwell.storage.database import checked
from stillwell.storage.journal import JOURNAL, JournalFile
from stillwell.storage.logbook import MAINTENANCE, UNMARKED, Finding, Period
from stillwell.wire.messages import Message, iso, seconds_of


class Incident(NamedTuple):
    """One alarm from its raising to its clearing, or one job of maintenance, which has no number."""

    number: int | None
    kind: str
    period: Period  # from its onset; it has no end while it stands
    events: list[Message]
    finding: Finding | None = None

    @classmethod
    def of(cls, number: int, events: list[Message], finding: Finding | None = None) -> "Incident":
        end = seconds_of(events[-1]["time"]) if events[-1]["event"] == "cleared" else math.inf
        return cls(number, events[0]["alarm"], Period(seconds_of(events[0]["onset"]), end), events, finding)

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(tag["name"] for event in self.events for tag in event["tags"]))

    @property
    def near(self) -> list[str]:
        return list(dict.fromkeys(tag for event in self.events for tag in event.get("near", ())))

    @property
    def found(self) -> str:
        return self.finding.finding if self.finding else UNMARKED


class Filter(NamedTuple):
    """An empty collection lets everything through."""

    period: Period
    tags: Collection[str]
    kinds: Collection[str]
    findings: Collection[str]

    def passes(self, incident: Incident) -> bool:
        involved = {tag.casefold() for tag in incident.tags + incident.near}
        return (
            incident.period.start <= self.period.end
            and incident.period.end >= self.period.start
            and (not self.tags or any(tag.casefold() in involved for tag in self.tags))
            and (not self.kinds or incident.kind in self.kinds)
            and (not self.findings or (incident.number is not None and incident.found in self.findings))
        )


def _jobs(file: JournalFile) -> Iterator[Incident]:
    for (start, end, note, user), works in groupby(file.maintenance(), lambda work: work[1:]):
        job: Message = {"id": None, "incident": None, "event": MAINTENANCE, "alarm": MAINTENANCE, "time": iso(start)}
        job |= {"onset": iso(start), "end": iso(end), "tags": [{"name": work.tag} for work in works]}
        yield Incident(None, MAINTENANCE, Period(start, end), [job | {"note": note, "user": user}])


def latest_incidents(file: JournalFile, mentioning: str = "") -> Iterator[Incident]:
    """From the last that was raised, backwards. It reads only as far as it is asked to."""
    findings = file.findings()
    alarms = (
        Incident.of(its[0]["incident"], its, findings.get(its[0]["incident"])) for its in file.incidents(mentioning)
    )
    return heapq.merge(alarms, reversed([*_jobs(file)]), key=lambda each: each.events[0]["time"], reverse=True)


def read_incidents(state_dir: Path) -> list[Incident]:
    """In the order in which they were raised."""
    with checked(JournalFile, state_dir / JOURNAL) as file:
        return [*latest_incidents(file)][::-1]
