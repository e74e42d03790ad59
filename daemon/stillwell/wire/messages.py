"""The JSON that the daemon publishes. docs/outputs.md documents it; a breaking change raises SCHEMA."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic_core import to_json

from stillwell.core.advice import Advice
from stillwell.core.model import Model
from stillwell.core.values import Alarm, AlarmKind, Lie, Quality, Status, Verdict, misshown_in
from stillwell.units import DAY_S

SCHEMA = 1
Message = dict[str, Any]
QUALITIES = [quality.word for quality in Quality]

WHAT_TO_CHECK = {
    AlarmKind.SENSOR_INCONSISTENT: "Compare the named readings with a local gauge, then check their wiring, "
    "scaling and network path.",
    AlarmKind.PROCESS_MISMATCH: "Check that pumps and valves do what they report, and look for a leak or a "
    "change to the plant.",
    AlarmKind.INSTRUMENT_FAULT: "Check the named instruments and their RTU: they give no usable value.",
    AlarmKind.LINK_LOST: "Check power and communications to the named tags' device or broker.",
    AlarmKind.BLIND: "Nothing is being checked. Restore the readings, and do not rely on the estimates.",
    AlarmKind.DISPLAY_MISMATCH: "Do not trust the HMI for the named tags: it shows other values than the field gives. "
    "Check its server, its scaling and who has had access to it.",
}


def iso(time: float) -> str:
    return datetime.fromtimestamp(round(time, 3), UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(text: str) -> float:
    """The inverse of `iso`."""
    return datetime.fromisoformat(text).timestamp()


def minute(time: float) -> str:
    """For people."""
    return iso(time)[:16] + "Z"


def plain(number: float | None, digits: int = 4) -> str:
    """For people: so many digits, or all of its whole part, and never an exponent."""
    if number is None or not math.isfinite(number):
        return ""
    digits = max(digits, len(f"{abs(number):.0f}"))
    return str(np.format_float_positional(number + 0.0, digits, fractional=False, trim="-"))


def duration(seconds: float) -> str:
    for unit, size in (("days", DAY_S), ("h", 3600), ("min", 60)):
        if seconds >= (2 if unit == "days" else 1) * size:
            return f"{plain(seconds / size, 3)} {unit}"
    return f"{plain(seconds, 3)} s"


def known(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def encode(site: str, message: Message) -> bytes:
    return to_json({"schema": SCHEMA, "site": site} | message, inf_nan_mode="null")


def estimate_message(model: Model, verdict: Verdict, advice: Advice | None) -> Message:
    numbers = (verdict.estimate, verdict.sd, verdict.qualities, verdict.unprotected)
    states = zip(model.states, *(array.tolist() for array in numbers), strict=True)
    checks = (verdict.expected, verdict.bound, verdict.sensor_qualities)
    sensors = zip(model.sensors, *(array.tolist() for array in checks), strict=True)
    status = verdict.sample.status
    absent = {model.tags[i]: status[i] == Status.UNCERTAIN for i in status.nonzero()[0]}
    return {
        "time": iso(verdict.sample.time),
        "quality": verdict.quality.word,
        "states": {
            name: {"value": value, "sd": sd, "quality": QUALITIES[quality], "unprotected": plain}
            for name, value, sd, quality, plain in states
        },
        "sensors": {
            name: {"expected": expected, "bound": bound, "quality": QUALITIES[quality]}
            for name, expected, bound, quality in sensors
        },
        "corrected": dict(zip(model.sensors, verdict.corrected.tolist(), strict=True)),
        "suspects": verdict.suspects,
        "missing": [tag for tag, uncertain in absent.items() if not uncertain],
        "uncertain": [tag for tag, uncertain in absent.items() if uncertain],
        "alarms": [alarm.kind.value for alarm in verdict.alarms],
        "misshown": misshown_in(verdict.alarms),
        "kept_clean": verdict.kept_clean,
    } | ({"advice": advice.value} if advice else {})


def changes(before: tuple[Alarm, ...], now: tuple[Alarm, ...]) -> list[tuple[str, Alarm]]:
    """Each alarm is raised once, is updated when what it names changes, and is cleared."""
    old, new = ({alarm.kind: alarm for alarm in alarms} for alarms in (before, now))
    cleared = [("cleared", alarm) for kind, alarm in old.items() if kind not in new]
    changed = (
        alarm for kind, alarm in new.items() if kind not in old or replace(old[kind], onset=alarm.onset) != alarm
    )
    return cleared + [("updated" if alarm.kind in old else "raised", alarm) for alarm in changed]


def alarm_of(event: Message) -> Alarm:
    tags = tuple(tag["name"] for tag in event["tags"])
    lies = tuple(Lie(tag["lie"]) for tag in event["tags"] if "lie" in tag)
    onsets = tuple(seconds_of(tag.get("onset", event["onset"])) for tag in event["tags"])
    return Alarm(
        AlarmKind(event["alarm"]), seconds_of(event["onset"]), tags, lies, tuple(event.get("near", ())), onsets
    )
