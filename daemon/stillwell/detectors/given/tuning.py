"""What was measured on held-out runs of the plant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stillwell.core.model import Floats, Model
from stillwell.core.pruning import Rule
from stillwell.detectors.given.bank import spans_of
from stillwell.detectors.learned.zones import Zone, zones_of


@dataclass(frozen=True)
class Tuning:
    rule: Rule
    confidence: Floats  # the paper's p: the share of each sensor's verdicts that were right
    caution: Floats  # (SPANS, courses): nats added to each fault's cost, for what honest history has shown of it
    patience: Floats  # (2, m): the repeated samples, and the replayed changes, that are still honest

    @classmethod
    def untuned(cls, model: Model) -> "Tuning":
        m, courses = len(model.sensors), sum(zone.model.faults.courses.shape[1] for zone in zones_of(model))
        return cls(Rule.RISK, np.ones(m), np.zeros((len(spans_of(model)), courses)), np.zeros((2, m)))

    def split(self, zones: Sequence[Zone]) -> Iterator["Tuning"]:
        """Each zone's own. `caution` has their courses end to end."""
        ends = np.cumsum([zone.model.faults.courses.shape[1] for zone in zones])
        for zone, caution in zip(zones, np.split(self.caution, ends[:-1], axis=1), strict=True):
            sensors = zone.tags[: len(zone.model.sensors)]
            yield Tuning(self.rule, self.confidence[sensors], caution.copy(), self.patience[:, sensors])
