"""Where training gets attack-free runs: a simulation of the model, or the plant's own history."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from stillwell.core.model import Floats
from stillwell.detectors.given.linear import LinearModel
from stillwell_sim.plants.plant import Plant, Random, Wander

MODEL_ERROR = 0.03  # the share by which a real plant's rates differ from a given model's, as one sd
QUIET_LENGTH = 1500
HELD_OUT = 0.25  # the share of a history, at its end


@dataclass
class Run:
    values: Floats  # (N, tags); NaN where missing
    variance: Floats  # (tags), added by rounding


class Source(Protocol):
    def run(self, length: int, rng: Random) -> Run:
        """An attack-free run of at most this length."""

    def quiet(self, samples: int, rng: Random) -> list[Run]:
        """Attack-free runs that share no sample, about this many in all or as many as there are."""


@dataclass(frozen=True)
class Simulation:
    """The model in closed loop. A fifth of the plants differ from it a little, as real ones do."""

    model: LinearModel

    @cached_property
    def _swing(self) -> Floats:
        """One sensor's noise, as a change in each state that is measured and can be steered."""
        model = self.model
        reach = np.abs(model.C / model.unit[:, None]).max(axis=0)
        steered = np.hstack([model.B, model.B_next]).any(axis=1) & (reach > 0)
        return np.asarray(np.divide(1, reach, out=np.zeros(len(reach)), where=steered))

    def run(self, length: int, rng: Random) -> Run:
        model, eye = self.model, np.eye(len(self.model.A))
        if rng.random() < 0.2:
            each = rng.random() < 0.3  # every entry has its own error, or each matrix has one
            a, b = (1 + rng.normal(0, MODEL_ERROR, x.shape if each else ()) for x in (model.A, model.B))
            model = replace(model, A=eye + (model.A - eye) * a, B=model.B * b)
        plant = Plant(model, rng, Wander.random(self._swing * rng.uniform(0, 25), rng))
        plant.run(int(rng.integers(150)))  # lets slow disturbances leave zero
        return Run(plant.run(length)[1], np.zeros(len(model.tags)))

    def quiet(self, samples: int, rng: Random) -> list[Run]:
        return [self.run(QUIET_LENGTH, rng) for _ in range(samples // QUIET_LENGTH)] or [self.run(samples, rng)]


@dataclass(frozen=True)
class Recorded:
    """A stretch of recorded history."""

    values: Floats
    variance: Floats

    def run(self, length: int, rng: Random) -> Run:
        start = rng.integers(max(len(self.values) - length, 0) + 1)
        return Run(self.values[start : start + length].copy(), self.variance.copy())

    def quiet(self, samples: int, rng: Random) -> list[Run]:
        return [Run(self.values[:samples], self.variance)]


def split(values: Floats, step: Floats) -> tuple[Recorded, Recorded]:
    """The earlier part to learn from, and the later to hold out. `step` is each sensor's resolution."""
    variance, cut = np.append(step**2 / 12, np.zeros(values.shape[1] - len(step))), round(len(values) * (1 - HELD_OUT))
    return Recorded(values[:cut], variance), Recorded(values[cut:], variance)
