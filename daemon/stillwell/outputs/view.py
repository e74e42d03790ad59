"""What the live page asks for, as JSON. Its size does not grow with the plant's."""

from collections.abc import Sequence

import numpy as np

from stillwell.core.values import Quality, Status, Verdict, misshown_in
from stillwell.outputs.board import Board
from stillwell.reports.evidence import expectations
from stillwell.wire.messages import QUALITIES, Message, iso, known

MOST_TRENDS, MOST_EVENTS, MOST_FAULTS, MOST_TAGS, MOST_WITNESSES = 4, 8, 10, 120, 16
ABSENCES = {
    Status.MISSING: "no reading", Status.FAULT: "fault", Status.LOST: "link lost", Status.UNCERTAIN: "uncertain",
}  # fmt: skip


class _Tags:
    """Each tag as one verdict has it."""

    def __init__(self, board: Board, verdict: Verdict | None) -> None:
        self._board, self._verdict, self._model = board, verdict, board.model
        self.index = {name: i for i, name in enumerate(board.model.tags)}
        self._checks = expectations(board.model, verdict) if verdict else np.full((2, len(self.index)), np.nan)
        # These last, and so may set the order.
        self.standing = dict.fromkeys(board.suspects + misshown_in(board.alarms))
        self.standing |= dict.fromkeys(tag for alarm in board.alarms for tag in alarm.near + alarm.tags)
        self._words = dict.fromkeys(board.maintenance, "maintenance") | dict.fromkeys(
            board.site.out_of_service, "out of service"
        )
        self._words |= dict.fromkeys(board.suspects, "inconsistent")
        self.standing |= dict.fromkeys(self._words)

    def trust(self, i: int) -> str:
        verdict = self._verdict
        if word := self._words.get(self._model.tags[i]):
            return word
        if status := verdict.sample.status[i] if verdict else Status.MISSING:
            return ABSENCES[Status(status)]
        return "trusted" if verdict and (i >= len(verdict.kept) or verdict.kept[i]) else "set aside"

    def told(self, name: str) -> Message:
        board, verdict, i = self._board, self._verdict, self.index.get(name)
        found: Message = {"name": name, "unit": self._model.units.get(name, "")}
        found |= {"shown": known(board.shown[name])} if name in board.shown else {}
        if i is None:
            return found | {"measured": known(board.readings.get(name, np.nan))}
        checked = verdict if i < len(self._model.sensors) else None
        return found | {
            "input": i >= len(self._model.sensors),
            "trust": self.trust(i),
            "measured": verdict and known(verdict.sample.values[i]),
            "expected": known(self._checks[0][i]),
            "margin": known(self._checks[1][i]),
            "bound": checked and known(checked.bound[i]),
            "quality": QUALITIES[checked.sensor_qualities[i] if checked else Quality.UNAVAILABLE],
        }


def _trend(board: Board, tags: _Tags, name: str) -> Message:
    model, past, i = board.model, board.trend, tags.index[name]
    expected, margin = (np.array([getattr(point, key)[i] for point in past]) for key in ("expected", "margin"))
    witnesses = model.witnesses(i).tolist()
    return tags.told(name) | {
        "past": {
            "measured": [known(point.measured[i]) for point in past],
            "expected": list(map(known, expected.clip(*model.limits[:, i]).tolist())),
            "margin": list(map(known, margin.tolist())),
        },
        "witnesses": [
            {"name": model.tags[k], "trust": tags.trust(k), "input": k >= len(model.sensors)}
            for k in witnesses[:MOST_WITNESSES]
        ],
        "more": len(witnesses[MOST_WITNESSES:]),
    }


def _alarm(event: Message, tags: _Tags) -> Message:
    """Its tags with their present values."""
    named = [tag | tags.told(tag["name"]) for tag in event["tags"][:MOST_TAGS]]
    devices = list(dict.fromkeys(tag["device"] for tag in event["tags"] if "device" in tag))
    return event | {"tags": named, "count": len(event["tags"]), "devices": devices}


def view(board: Board, chosen: Sequence[str], find: str = "") -> Message:
    """The trends are of the `chosen` sensors, then the suspects, then the first in the model."""
    model, latest, word = board.model, board.live, find.strip().casefold()
    verdict = latest and min(reversed(board.moment), key=lambda each: np.count_nonzero(each.sample.status))
    tags = _Tags(board, verdict)
    first = dict.fromkeys((*chosen, *board.suspects[:MOST_TRENDS], *model.sensors[:MOST_TRENDS]))
    trends = [name for name in first if tags.index.get(name, np.inf) < len(model.sensors)][:MOST_TRENDS]
    found = [
        name for name in dict.fromkeys([*tags.standing, *model.tags]) if name in tags.index and word in name.casefold()
    ]
    states = (
        [] if model.relates_readings else [(i, name) for i, name in enumerate(model.states) if word in name.casefold()]
    )
    faults = [
        board.journal.fault and f"The journal cannot be written: {board.journal.fault}.",
        board.archive.fault and f"The archive cannot be written: {board.archive.fault}.",
        board.reload_failed and "The last reload failed, so the settings before it are in use. See the log.",
        *(f"{subject}: {fault}." for subject, fault in list(board.source.faults().items())[:MOST_FAULTS]),
    ]
    return {
        "site": board.site.name,
        "healthy": board.healthy,
        "time": board.read_at and iso(board.read_at),
        "quality": (verdict.quality if verdict else Quality.UNAVAILABLE).word,
        "advice": board.advice,
        "faults": list(filter(None, faults)),
        "maintenance": [work.message() for work in board.maintenance.values()],
        "alarms": [_alarm(event, tags) for event in list(board.journal.standing.values())],
        "events": [
            {key: event[key] for key in ("incident", "event", "alarm", "time")}
            | {"names": [*(tag["name"] for tag in event["tags"]), *event.get("near", ())][:5]}
            for event in [each for each in list(board.journal.recent) if each["event"] == "raised"][
                : -MOST_EVENTS - 1 : -1
            ]
        ],
        "tags": list(map(tags.told, found[:MOST_TAGS])),
        "plan": board.plan and board.bundle.sha256,
        "mapped": [tags.told(name) for name in [*dict.fromkeys([*tags.standing, *model.tags])][: 3 * MOST_TAGS]]
        if board.plan
        else [],
        "found": len(found),
        "unchecked": int(np.isnan(verdict.bound).sum()) if verdict else None,
        "states": [
            {
                "name": name,
                "unit": model.units.get(name, ""),
                "value": verdict and known(verdict.estimate[i]),
                "sd": verdict and known(verdict.sd[i]),
                "quality": QUALITIES[verdict.qualities[i] if verdict else Quality.UNAVAILABLE],
            }
            for i, name in states[:MOST_TAGS]
        ],
        "times": [point.time for point in board.trend],
        "trends": [_trend(board, tags, name) for name in trends],
    }
