"""Why the best explanation is the best, in words."""

import math
from collections.abc import Sequence

import numpy as np

from stillwell.core.detector import Reasons
from stillwell.core.model import Mask, Model
from stillwell.core.values import Alarm, Verdict
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.learned.equations import equation, limits, rule
from stillwell.detectors.learned.relations import LearnedModel
from stillwell.errors import listing
from stillwell.wire.messages import plain

MOST_RELATIONS = 2
NO_RIVAL = "None is still credible. It would need its witnesses to be wrong together, or the plant to have changed."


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


def why_named(model: Model, rivals: Sequence[Explanation], verdict: Verdict, name: str) -> Reasons:
    rival = next((each for each in rivals[1:] if name not in _liars(model, each)), None)
    return {
        "relations": _relations(model, verdict, model.tags.index(name)),
        "rival": _account(model, rival, rivals[0]) if rival else NO_RIVAL,
    }


def why_mismatched(model: Model, rivals: Sequence[Explanation], breached: Mask, alarm: Alarm) -> Reasons:
    near = np.isin(model.tags, alarm.near)
    changes = [
        k for k in _changes(model, rivals[0]) if not model.faults.habitual[k] and near[model.faults.near[k]].any()
    ]
    broken = [_tie(model, fault) for fault in changes]
    if isinstance(model, LearnedModel):
        broken += [rule(model, each) for each in model.switches if breached[each.status] and breached[each.sensor]]
        broken += [limits(model, each) for each in model.bands if breached[each.sensor] and not broken]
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
