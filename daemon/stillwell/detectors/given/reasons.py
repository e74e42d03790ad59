"""Why the best explanation is the best, in words."""

from collections.abc import Sequence

import numpy as np

from stillwell.core.detector import MOST_RELATIONS, NO_RIVAL, Reasons, less_likely
from stillwell.core.values import Alarm
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.linear import LinearModel
from stillwell.errors import listing


def _tie(model: LinearModel, fault: int) -> str:
    """What a change of the plant would break."""
    state = model.faults.moves[fault]
    return f"the balance of {model.states[state] if 0 <= state < len(model.states) else 'a hidden state'}"


def _relations(model: LinearModel, tag: int) -> list[str]:
    """Those that a lie on this tag breaks."""
    m = len(model.sensors)
    ties = np.flatnonzero(model.faults.near[m:, tag])
    return [_tie(model, m + k) for k in ties[:MOST_RELATIONS].tolist()]


def _liars(model: LinearModel, explanation: Explanation) -> list[str]:
    m = len(model.sensors)
    return [
        model.tags[i]
        for i in sorted([*explanation.faults[explanation.faults < m], *(m + k for k in explanation.flipped)])
    ]


def _changes(model: LinearModel, explanation: Explanation) -> list[int]:
    return [fault for fault in explanation.faults.tolist() if fault >= len(model.sensors)]


def _account(model: LinearModel, rival: Explanation, best: Explanation) -> str:
    """How it differs from the best, and how much less likely it is."""
    liars = [tag for tag in _liars(model, rival) if tag not in _liars(model, best)]
    changes = [_tie(model, fault) for fault in _changes(model, rival) if fault not in _changes(model, best)]
    parts = [f"{listing(liars)} {'is' if len(liars) == 1 else 'are'} false instead"] * bool(liars)
    parts += [f"the plant has changed, and broken {change}" for change in changes[:MOST_RELATIONS]]
    return f"That {', and '.join(parts) or 'it is only noise'}. That is {less_likely(best.weight - rival.weight)}."


def why_named(model: LinearModel, rivals: Sequence[Explanation], name: str) -> Reasons:
    rival = next((each for each in rivals[1:] if name not in _liars(model, each)), None)
    return {
        "relations": _relations(model, model.tags.index(name)),
        "rival": _account(model, rival, rivals[0]) if rival else NO_RIVAL,
    }


def why_mismatched(model: LinearModel, rivals: Sequence[Explanation], alarm: Alarm) -> Reasons:
    near = np.isin(model.tags, alarm.near)
    changes = [k for k in _changes(model, rivals[0]) if near[model.faults.near[k]].any()]
    broken = [_tie(model, fault) for fault in changes]
    found: Reasons = {"broken": broken}
    if not broken:
        liars = [tag for tag in _liars(model, rivals[0]) if tag in alarm.near]
        found["reason"] = (
            f"The likeliest cause is a false {listing(liars)}, but that is not sure enough to name."
            if liars
            else "Many readings are each a little off, by more than noise together."
        )
    others = (each for each in rivals[1:] if each.key != rivals[0].key and not set(changes or [-1]) <= set(each.faults))
    return found | ({"rival": _account(model, rival, rivals[0])} if (rival := next(others, None)) else {})
