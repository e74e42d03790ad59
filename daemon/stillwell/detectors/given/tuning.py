"""What was measured on held-out runs of the plant."""

from dataclasses import dataclass

import numpy as np

from stillwell.core.model import Floats
from stillwell.core.pruning import Rule
from stillwell.detectors.given.bank import spans_of
from stillwell.detectors.given.linear import LinearModel


@dataclass(frozen=True)
class Tuning:
    rule: Rule
    confidence: Floats  # the paper's p: the share of each sensor's verdicts that were right
    caution: Floats  # (SPANS, courses): nats added to each fault's cost, for what honest history has shown of it
    patience: Floats  # (2, m): the repeated samples, and the replayed changes, that are still honest

    @classmethod
    def untuned(cls, model: LinearModel) -> "Tuning":
        m, courses = len(model.sensors), model.faults.courses.shape[1]
        return cls(Rule.RISK, np.ones(m), np.zeros((len(spans_of(model)), courses)), np.zeros((2, m)))
