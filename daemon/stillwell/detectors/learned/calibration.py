"""What `learn` measured of a plant, beside its relations."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from stillwell.core.model import Floats
from stillwell.core.pruning import Rule
from stillwell.detectors.learned.expectations import Expectations

SURE, DISCOUNT = 0.4, 0.6  # the confidence from which the localizer is taken at its word; nats for each one short of it


def discounted(confidence: Floats) -> Floats:
    """What is added to the localizer's log-odds of each tag."""
    return np.asarray(DISCOUNT * np.minimum(logit(confidence) - logit(SURE), 0))


@dataclass(frozen=True, eq=False)
class Calibration:
    rule: Rule
    expectations: Expectations
    confidence: Floats  # (tags): the paper's p, as the localizer's precision on each one's held-out lies
    odds: Floats  # the slope and the intercept that make the localizer's discounted log-odds true
    threshold: float  # the discounted log-odds above which a tag is named, for the budget of false alarms
    smallest: Floats  # (tags): the smallest lie that trials named reliably, in spans; infinite if nothing checks it
    patience: Floats  # (2, sensors): the repeated samples, and the replayed changes, that are still honest
    tolerance: Floats  # (windows, relations): the mean error from which each is broken; infinite if it is not tight
