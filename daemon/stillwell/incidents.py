"""What `stillwell alarms` does: list the journal's incidents, or export one."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stillwell.errors import listing
from stillwell.formats.files import blaming, staging
from stillwell.formats.journal import JOURNAL, JournalFile
from stillwell.formats.messages import Message
from stillwell.formats.recording import parse_recording
from stillwell.formats.tables import aligned, write_readings


@contextmanager
def _reading(state_dir: Path) -> Iterator[JournalFile]:
    with blaming(path := state_dir / JOURNAL):
        if not path.exists():
            raise ValueError("does not exist; the daemon makes it when it first runs")
        try:
            with closing(JournalFile(path)) as file:
                yield file
        except sqlite3.Error as error:
            raise ValueError(f"cannot be read: {error}") from error


def list_incidents(state_dir: Path, as_json: bool) -> str:
    with _reading(state_dir) as file:
        events = file.events()
    if as_json:
        return json.dumps(events, indent=1)
    incidents: dict[int, list[Message]] = {}
    for event in events:
        incidents.setdefault(event["incident"], []).append(event)
    rows = [("incident", "alarm", "onset", "raised", "cleared", "tags")]
    for number, its in incidents.items():
        first, last = its[0], its[-1]
        tags = list(dict.fromkeys(tag["name"] for event in its for tag in event["tags"]))
        near = list(dict.fromkeys(tag for event in its for tag in event.get("near", ())))
        cleared = last["time"] if last["event"] == "cleared" else "ACTIVE"
        rows.append(
            (
                str(number),
                first["alarm"],
                first["onset"],
                first["time"],
                cleared,
                "near " * bool(near) + listing(tags + near),
            )
        )
    return aligned(rows) if incidents else "No alarms."


def export_incident(state_dir: Path, incident: int, out: Path) -> list[str]:
    """Gives the names of the files written."""
    with _reading(state_dir) as file:
        events, content = file.events(incident), file.recording(incident)
        if not events:
            raise ValueError(f"has no incident {incident}")
        recording = parse_recording(content) if content else None
    with staging(out) as scratch:
        (scratch / f"incident-{incident}-events.json").write_text(json.dumps(events, indent=1), encoding="utf-8")
        if content and recording:
            (scratch / f"incident-{incident}.json").write_bytes(content)
            rows = ((sample.time, sample.values) for sample in recording.samples)
            write_readings(scratch / f"incident-{incident}-readings.csv", recording.tags, rows)
        return sorted(path.name for path in scratch.iterdir())
