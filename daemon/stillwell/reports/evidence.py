"""An alarm's event, with why it was raised in words. It is kept in the journal, so it outlives the bundle."""

import math
from collections.abc import Mapping
from itertools import zip_longest

import numpy as np

from stillwell.core.detector import Detector
from stillwell.core.model import Floats, Model
from stillwell.core.values import Alarm, AlarmKind, Lie, Verdict
from stillwell.wire.messages import WHAT_TO_CHECK, Message, iso, known

MOST_WITNESSES = 12
MOST_EXPLAINED = 50  # tags of one event, which must stay small
COPIES = {
    Lie.FROZEN: "It repeats one value for longer than it does when honest.",
    Lie.REPLAYED: "It repeats a run of its own earlier readings exactly.",
}


def expectations(model: Model, verdict: Verdict) -> tuple[Floats, Floats]:
    """For each tag: what it should read, within its range, and the margin of that. An input has no margin."""
    expected = np.append(verdict.expected, verdict.inputs).clip(*model.limits)
    return expected, np.append(verdict.margin, np.full(len(model.inputs), np.nan))


def _why_named(detector: Detector, verdict: Verdict, name: str, lie: Lie | None) -> Message:
    model, suspects = detector.model, set(verdict.suspects)
    read = [model.tags[i] for i in model.witnesses(model.tags.index(name)) if not verdict.sample.status[i]]
    witnesses = [tag for tag in read if tag not in suspects][:MOST_WITNESSES]
    if lie in COPIES:
        return {"reason": COPIES[lie], "witnesses": witnesses, "rival": "That it truly reads so."}
    return detector.why_named(verdict, name) | {"witnesses": witnesses}


def alarm_event(
    change: str, alarm: Alarm, detector: Detector, verdict: Verdict, measured: Mapping[str, float],
    more: Mapping[str, Message] = {},
) -> Message:  # fmt: skip
    """Call it right after the step. `more` has further keys for some tags."""
    model, tags, stands = detector.model, [], change != "cleared"
    expected, margin = (dict(zip(model.tags, each.tolist(), strict=True)) for each in expectations(model, verdict))
    for k, (name, lie, onset) in enumerate(zip_longest(alarm.tags, alarm.lies, alarm.onsets_of(alarm.tags))):
        numbers = {"measured": measured, "expected": expected, "margin": margin}
        tag = {"name": name} | {key: known(values.get(name, math.nan)) for key, values in numbers.items()}
        tag |= {"onset": iso(onset)} | ({"lie": lie.value} if lie else {}) | more.get(name, {})
        tag |= {"unit": model.units[name]} if name in model.units else {}
        explained = stands and alarm.kind is AlarmKind.SENSOR_INCONSISTENT and k < MOST_EXPLAINED
        tags.append(tag | (_why_named(detector, verdict, name, lie) if explained else {}))
    event = {"event": change, "alarm": alarm.kind.value, "time": iso(verdict.sample.time), "onset": iso(alarm.onset)}
    told = {"tags": tags, "check": WHAT_TO_CHECK[alarm.kind]} | ({"near": list(alarm.near)} if alarm.near else {})
    if not (alarm.near and stands):
        return event | told
    why = detector.why_mismatched(verdict, alarm)
    return event | told | why | {"broken": why["broken"][:MOST_WITNESSES]}
