"""Why a learned plant's alarm was raised, in words."""

from collections.abc import Sequence

import numpy as np

from stillwell.core.detector import MOST_RELATIONS, NO_RIVAL, Reasons, less_likely
from stillwell.core.model import Mask
from stillwell.detectors.learned.equations import equation, limits, rule
from stillwell.detectors.learned.memory import Singles
from stillwell.detectors.learned.relations import LearnedModel

CREDIBLE = 10.0  # nats behind the suspect, within which a rival is worth telling


def why_named(model: LearnedModel, tag: int, odds: Singles, rivals: Sequence[int]) -> Reasons:
    """`odds` are each tag's log-odds of lying, and the `rivals` are the kept tags around this one."""
    relations = [model.relations[k] for k in model.ties[tag]]
    relations.sort(key=lambda each: (not each.is_tight, each.target.tag != tag, len(each.terms)))
    rival = max(rivals, key=odds.__getitem__, default=None)
    words = NO_RIVAL
    if rival is not None and odds[rival] > odds[tag] - CREDIBLE:
        words = f"That {model.tags[rival]} is false instead. That is {less_likely(odds[tag] - odds[rival])}."
    return {"relations": [equation(model, each) for each in relations[:MOST_RELATIONS]], "rival": words}


def why_mismatched(model: LearnedModel, relations: Mask, breached: Mask) -> Reasons:
    """From the relations that are broken, and the tags whose rules have lately been."""
    broken = [equation(model, model.relations[k]) for k in np.flatnonzero(relations)]
    broken += [rule(model, each) for each in model.switches if breached[each.status] and breached[each.sensor]]
    broken += [limits(model, each) for each in model.bands if breached[each.sensor] and not broken]
    return {"broken": broken} | ({} if broken else {"reason": "A relation that was broken has not yet settled."})
