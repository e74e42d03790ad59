"""What `stillwell alarms` and `mark` do: list the journal's incidents, export one, or record what it was."""

import json
import logging
import math
import time
from pathlib import Path

from stillwell.core.values import ATTACK_ALARMS
from stillwell.errors import listing
from stillwell.files.access import staging
from stillwell.files.own import FileKind, check_free
from stillwell.files.tables import aligned, write_readings
from stillwell.storage.database import checked, opened
from stillwell.storage.incident import Filter, Incident, read_incidents
from stillwell.storage.journal import JOURNAL, JournalFile
from stillwell.storage.logbook import Finding, Found, signed
from stillwell.storage.recording import parse_recording
from stillwell.wire.messages import iso, minute

log = logging.getLogger(__name__)


def _row(incident: Incident) -> tuple[str, ...]:
    first, end, finding = incident.events[0], incident.period.end, incident.finding
    remark = ""
    if finding:
        remark = f"{finding.finding} ({finding.user}, {minute(finding.time)}) {finding.note}"
    elif incident.number is None:
        remark = f"({first['user']}) {first['note']}"
    cleared = "ACTIVE" if end == math.inf else "until " * (incident.number is None and end > time.time()) + iso(end)
    tags = "near " * bool(incident.near) + listing(incident.tags + incident.near)
    return str(incident.number or "-"), incident.kind, first["onset"], first["time"], cleared, tags, remark


def list_incidents(state_dir: Path, wanted: Filter, as_json: bool) -> str:
    every = read_incidents(state_dir)
    incidents = list(filter(wanted.passes, every))
    if as_json:
        events = [
            event | ({"finding": each.finding.message()} if each.finding else {})
            for each in incidents
            for event in each.events
        ]
        return json.dumps(sorted(events, key=lambda event: event["id"] or math.inf), indent=1)
    if not incidents:
        return f"None of the {len(every)} incidents is such a one." if every else "No alarms."
    return aligned([("incident", "alarm", "onset", "raised", "cleared", "tags", "finding"), *map(_row, incidents)])


def mark(state_dir: Path, number: int, found: Found, note: str, site: str) -> str:
    """Gives what to tell the user."""
    with opened(JournalFile, state_dir / JOURNAL) as file:
        if not (events := file.events(number)):
            raise ValueError(f"has no incident {number}; `stillwell alarms` lists them")
        file.mark(Finding(number, found.value, *signed(note), time.time()))
    kind, stands = events[0]["alarm"], events[-1]["event"] != "cleared"
    lines = [f"Incident {number}, {kind} from {events[0]['onset']}, is marked {found}."]
    if kind in ATTACK_ALARMS and found is Found.NORMAL:
        lines += [
            f"The alarm {'stands' if stands else 'can come again'} until the daemon has a bundle that knows this.",
            "Once the plant has run this way for a few days, with its pumps starting and stopping, make one:",
            f"    stillwell learn --site {site} --out NEW-BUNDLE",
        ]
    return "\n".join(lines)


def export_incident(state_dir: Path, incident: int, out: Path) -> list[str]:
    """Gives the names of the files written."""
    with checked(JournalFile, state_dir / JOURNAL) as file:
        if not (events := file.events(incident)):
            raise ValueError(f"has no incident {incident}")
        try:
            content = file.recording(incident)
        except ValueError as error:
            log.warning("incident %d has no recording: %s", incident, error)
            content = None
        recording = parse_recording(content) if content else None
    told = out / f"incident-{incident}-events.json", FileKind.EVENTS
    check_free(out / f"incident-{incident}.json", FileKind.RECORDING)
    check_free(out / f"incident-{incident}-readings.csv", FileKind.READINGS, told)
    with staging(out) as scratch:
        (scratch / f"incident-{incident}-events.json").write_text(json.dumps(events, indent=1), encoding="utf-8")
        if content and recording:
            (scratch / f"incident-{incident}.json").write_bytes(content)
            rows = ((sample.time, sample.values) for sample in recording.samples)
            write_readings(scratch / f"incident-{incident}-readings.csv", recording.tags, recording.totalizers, rows)
        return sorted(path.name for path in scratch.iterdir())
