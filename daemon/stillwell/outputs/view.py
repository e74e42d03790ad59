"""What the live page asks for, as JSON."""

import time
from collections.abc import Sequence

import numpy as np

from stillwell.core.values import Quality, Status, Verdict
from stillwell.formats.messages import Message, iso, known
from stillwell.outputs.board import Board

MOST_TRENDS, MOST_EVENTS, MOST_FAULTS = 4, 15, 10
ABSENCES = {
    Status.MISSING: "no reading",
    Status.FAULT: "fault",
    Status.LOST: "link lost",
    Status.UNCERTAIN: "uncertain",
}


def _trust(board: Board, verdict: Verdict | None, i: int) -> str:
    name = board.model.tags[i]
    if name in board.suspects:
        return "inconsistent"
    if name in board.site.out_of_service:
        return "out of service"
    if name in board.maintenance:
        return "maintenance"
    if status := verdict.sample.status[i] if verdict else Status.MISSING:
        return ABSENCES[Status(status)]
    return "trusted" if verdict and (i >= len(verdict.kept) or verdict.kept[i]) else "set aside"


def _check(verdict: Verdict | None, i: int) -> Message:
    quality = Quality(verdict.sensor_qualities[i]) if verdict else Quality.UNAVAILABLE
    return {"bound": verdict and known(verdict.bound[i]), "quality": quality.word}


def _trend(board: Board, i: int) -> Message:
    """The band ignores that errors in states may cancel, so for a difference it is on the wide side."""
    model, past = board.model, board.trend
    (seen,) = model.sight[i].nonzero()
    sd = np.sqrt(
        np.array([verdict.sd[seen] for verdict in past]).reshape(len(past), len(seen)) ** 2 @ model.sight[i, seen] ** 2
    )
    return {
        "name": model.sensors[i],
        "measured": [known(verdict.sample.values[i]) for verdict in past],
        "estimated": [known(verdict.expected[i]) for verdict in past],
        "sd": list(map(known, sd)),
    }


def view(board: Board, chosen: Sequence[str]) -> Message:
    """The trends are of the `chosen` sensors, then the suspects, then the first in the model."""
    model, verdict = board.model, board.live
    wanted = dict.fromkeys(name for name in (*chosen, *board.suspects, *model.sensors) if name in model.sensors)
    expected = dict(zip(model.tags, [*verdict.expected, *verdict.inputs], strict=True)) if verdict else {}
    faults = [
        board.journal.fault and f"The journal cannot be written: {board.journal.fault}.",
        board.archive.fault and f"The archive cannot be written: {board.archive.fault}.",
        board.reload_failed and "The last reload failed, so the settings before it are in use. See the log.",
        *(f"{subject}: {fault}." for subject, fault in list(board.source.faults().items())[:MOST_FAULTS]),
    ]
    return {
        "site": board.site.name,
        "healthy": board.healthy,
        "now": iso(time.time()),
        "time": verdict and iso(verdict.sample.time),
        "quality": (verdict.quality if verdict else Quality.UNAVAILABLE).word,
        "advice": board.advice,
        "faults": list(filter(None, faults)),
        "maintenance": [work.message() for work in board.maintenance.values()],
        "shown": {tag: [known(board.readings[tag]), known(value)] for tag, value in board.shown.items()},
        "units": dict(model.units),
        "alarms": list(board.journal.standing.values()),
        "events": list(board.journal.recent)[: -MOST_EVENTS - 1 : -1],
        "tags": [
            {
                "name": name,
                "input": i >= len(model.sensors),
                "trust": _trust(board, verdict, i),
                "measured": verdict and known(verdict.sample.values[i]),
                "expected": known(expected.get(name, np.nan)),
            }
            | _check(verdict if i < len(model.sensors) else None, i)
            for i, name in enumerate(model.tags)
        ],
        "states": [
            {
                "name": name,
                "value": verdict and known(verdict.estimate[i]),
                "sd": verdict and known(verdict.sd[i]),
                "quality": Quality(verdict.qualities[i] if verdict else Quality.UNAVAILABLE).word,
            }
            for i, name in enumerate(model.states)
        ],
        "times": [past.sample.time for past in board.trend],
        "trends": [_trend(board, model.sensors.index(name)) for name in list(wanted)[:MOST_TRENDS]],
    }
