"""A given model that is ready to be tried out or trained on: its thresholds, and where its runs come from."""

from dataclasses import dataclass, replace

import numpy as np

from stillwell.detectors.given import priors
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.units import MONTH_S
from stillwell_training.lessons.sources import Simulation, Source

OVERLAP = 1.0  # nats that come off the log of the number of tests, as neighbouring samples are not independent


@dataclass(frozen=True)
class Plan:
    model: LinearModel
    tuning: Tuning
    learning: Source
    held_out: Source
    seed: int = 0
    effort: float = 1.0
    use_generator: bool = True

    @classmethod
    def simulated(cls, model: LinearModel, alarms_a_month: float = 1) -> "Plan":
        """A lie costs the log of the tests to each false alarm. The budget moves every cost alike."""
        tuning, m = Tuning.untuned(model), len(model.sensors)
        extra = min(np.log(MONTH_S / model.period_s * m) - OVERLAP - priors.LIE, 0)
        is_lie = model.faults.courses[:m].any(axis=0)
        caution = tuning.caution + np.where(is_lie, extra, extra / 2) - np.log(alarms_a_month)
        return cls(model, replace(tuning, caution=caution), Simulation(model), Simulation(model))
