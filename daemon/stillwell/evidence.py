"""An alarm's event, with why it was raised in words. It is kept in the journal, so it outlives the bundle."""

import math
from collections.abc import Mapping
from itertools import zip_longest

import numpy as np

from stillwell.core.detector import Detector
from stillwell.core.explanation import Explanation
from stillwell.core.model import Floats, Model
from stillwell.core.relations import LearnedModel
from stillwell.core.values import Alarm, AlarmKind, Lie, Verdict
from stillwell.core.zoned import AnyDetector
from stillwell.equations import equation, limits, rule
from stillwell.errors import listing
from stillwell.formats.messages import WHAT_TO_CHECK, Message, iso, known, plain

MOST_WITNESSES, MOST_RELATIONS = 12, 2
MOST_EXPLAINED = 50  # tags of one event, which must stay small
COPIES = {
    Lie.FROZEN: "It repeats one value for longer than it does when honest.",
    Lie.REPLAYED: "It repeats a run of its own earlier readings exactly.",
}


def expectations(model: Model, verdict: Verdict) -> tuple[Floats, Floats]:
    """For each tag: what it should read, within its range, and the margin of that. An input has no margin."""
    expected = np.append(verdict.expected, verdict.inputs).clip(*model.limits)
    return expected, np.append(verdict.margin, np.full(len(model.inputs), np.nan))


def _tie(model: Model, fault: int) -> str:
    """What a change of the plant would break."""
    if isinstance(model, LearnedModel):
        return equation(model, model.relations[fault - len(model.sensors)])
    state = model.faults.moves[fault]
    return f"the balance of {model.states[state] if 0 <= state < len(model.states) else 'a hidden state'}"


def _relations(model: Model, verdict: Verdict, tag: int) -> list[str]:
    """Those that a lie on this tag breaks most."""
    m = len(model.sensors)
    ties = np.flatnonzero(model.faults.near[m:, tag])
    if isinstance(model, LearnedModel) and tag < m:
        values = np.append(verdict.corrected, verdict.inputs)
        slopes = model.slopes(np.where(np.isnan(values), model.usual, values))[0][ties, tag]
        ties = ties[np.argsort(-np.abs(slopes) / model.faults.floor[m + ties])][: np.count_nonzero(slopes)]
    return [_tie(model, m + k) for k in ties[:MOST_RELATIONS].tolist()]


def _liars(model: Model, explanation: Explanation) -> list[str]:
    m = len(model.sensors)
    return [
        model.tags[i]
        for i in sorted([*explanation.faults[explanation.faults < m], *(m + k for k in explanation.flipped)])
    ]


def _changes(model: Model, explanation: Explanation) -> list[int]:
    return [fault for fault in explanation.faults.tolist() if fault >= len(model.sensors)]


def _account(model: Model, rival: Explanation, best: Explanation) -> str:
    """How it differs from the best, and how much less likely it is."""
    liars = [tag for tag in _liars(model, rival) if tag not in _liars(model, best)]
    changes = [_tie(model, fault) for fault in _changes(model, rival) if fault not in _changes(model, best)]
    parts = [f"{listing(liars)} {'is' if len(liars) == 1 else 'are'} false instead"] * bool(liars)
    parts += [f"the plant has changed, and broken {change}" for change in changes[:MOST_RELATIONS]]
    odds = math.exp(min(best.weight - rival.weight, 20))
    how = "about as likely" if odds < 2 else f"{'over a million' if odds > 1e6 else plain(odds, 1)} times less likely"
    return f"That {', and '.join(parts) or 'it is only noise'}. That is {how}."


def _why_named(detector: Detector, verdict: Verdict, name: str, lie: Lie | None) -> Message:
    model, rivals, suspects = detector.model, detector.rivals, set(verdict.suspects)
    tag = model.tags.index(name)
    witnesses = [
        model.tags[i] for i in model.witnesses(tag) if model.tags[i] not in suspects and not verdict.sample.status[i]
    ]
    if lie in COPIES:
        return {"reason": COPIES[lie], "witnesses": witnesses[:MOST_WITNESSES], "rival": "That it truly reads so."}
    rival = next((each for each in rivals[1:] if name not in _liars(model, each)), None)
    otherwise = (
        "None is still credible. It would need its witnesses to be wrong together, or the plant to have changed."
    )
    return {
        "relations": _relations(model, verdict, tag),
        "witnesses": witnesses[:MOST_WITNESSES],
        "rival": _account(model, rival, rivals[0]) if rival else otherwise,
    }


def _why_mismatched(detector: Detector, alarm: Alarm) -> Message:
    model, rivals, near = detector.model, detector.rivals, np.isin(detector.model.tags, alarm.near)
    changes = [
        k for k in _changes(model, rivals[0]) if not model.faults.habitual[k] and near[model.faults.near[k]].any()
    ]
    broken = [_tie(model, fault) for fault in changes]
    if isinstance(model, LearnedModel):
        breached = detector.memory.breaches.left > 0
        broken += [rule(model, each) for each in model.switches if breached[each.status] and breached[each.sensor]]
        broken += [limits(model, each) for each in model.bands if breached[each.sensor] and not broken]
    found: Message = {"broken": broken[:MOST_WITNESSES]}
    if not broken:
        liars = [tag for tag in _liars(model, rivals[0]) if tag in alarm.near]
        found["reason"] = (
            f"The likeliest cause is a false {listing(liars)}, but that is not sure enough to name."
            if liars
            else "Many readings are each a little off, by more than noise together."
        )
    others = (each for each in rivals[1:] if each.key != rivals[0].key and not set(changes or [-1]) <= set(each.faults))
    return found | ({"rival": _account(model, rival, rivals[0])} if (rival := next(others, None)) else {})


def alarm_event(
    change: str, alarm: Alarm, detector: AnyDetector, verdict: Verdict, measured: Mapping[str, float],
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
        tags.append(tag | (_why_named(*detector.around(name, verdict), name, lie) if explained else {}))
    event = {"event": change, "alarm": alarm.kind.value, "time": iso(verdict.sample.time), "onset": iso(alarm.onset)}
    told = {"tags": tags, "check": WHAT_TO_CHECK[alarm.kind]} | ({"near": list(alarm.near)} if alarm.near else {})
    if not (alarm.near and stands):
        return event | told
    zones = dict.fromkeys(detector.around(name, verdict)[0] for name in alarm.near[:MOST_EXPLAINED])
    whys = [_why_mismatched(zone, alarm) for zone in zones]
    broken = list(dict.fromkeys(text for why in whys for text in why["broken"]))[:MOST_WITNESSES]
    return event | told | max(whys, key=lambda why: bool(why["broken"])) | {"broken": broken}
