"""A plant that is ready to be tried out or trained on: its model, its thresholds, and where its runs come from."""

from dataclasses import dataclass, replace

import numpy as np

from stillwell.core.model import Floats, Model
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.tuning import Tuning
from stillwell.detectors.learned.relations import LearnedModel
from stillwell_training.fit.informing import informed
from stillwell_training.fit.relations import learn_model
from stillwell_training.fit.switches import patience
from stillwell_training.fit.thresholds import caution_for, honest_evidence
from stillwell_training.history.cleaning import Cleaned
from stillwell_training.lessons.sources import Simulation, Source, split
from stillwell_training.lessons.trials import affordable

WATCHED, STRETCHES = 16_000, 4  # samples of history that set the thresholds, and the stretches that they come in


@dataclass(frozen=True)
class Plan:
    model: Model
    tuning: Tuning
    learning: Source
    held_out: Source
    seed: int = 0
    effort: float = 1.0
    use_generator: bool = True

    @classmethod
    def simulated(cls, model: LinearModel, alarms_a_month: float = 1) -> "Plan":
        tuning = replace(Tuning.untuned(model), caution=caution_for(model, [], alarms_a_month))
        return cls(model, tuning, Simulation(model), Simulation(model))


def tuning_for(model: Model, values: Floats, alarms_a_month: float) -> Tuning:
    most = affordable(model, WATCHED)
    stretches = (
        [values] if len(values) <= most else [part[: most // STRETCHES] for part in np.array_split(values, STRETCHES)]
    )
    caution = caution_for(model, [peak for part in stretches for peak in honest_evidence(model, part)], alarms_a_month)
    return replace(Tuning.untuned(model), caution=caution, patience=patience(values[:, : len(model.sensors)]))


def learned_plan(history: Cleaned, alarms_a_month: float = 1, model: LearnedModel | None = None) -> Plan:
    """The relations and thresholds come from all of the history. Only the networks have its last part held out."""
    model, values = informed(model or learn_model(history), history), history.values
    return Plan(
        model, tuning_for(model, values, alarms_a_month), *split(values, history.resolution[: len(model.sensors)])
    )
