"""Turns a sample into what every explanation is given, with the inputs bridged over gaps."""

from dataclasses import dataclass
from math import isnan, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats, Mask, some
from stillwell.core.values import Codes, Sample
from stillwell.detectors.given import priors
from stillwell.detectors.given.explanation import Explanation
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.terms import Scene

LONG_GAP = 64  # samples, from which an input may have moved by as much as its size, however still it stood
MEMORY = 1000  # samples over which the inputs' liveliness is remembered
FEW = 4  # changes, before which an input's usual change is not known
UNREAD = 1e3  # times its usual change, the error of such an input when it is missing, and the most of any

HELD = np.dtype(
    [
        ("value", float),  # of the input, which acts from the last sample on
        ("analogue", bool),
        ("gap", float),  # samples since it was last read; infinite before the first
        ("changes", float),  # the variance of its change from one sample to the next
        ("count", float),  # of the changes seen
        ("doubt", float),  # its variance
    ]
)


@inner
def _hold(held: Any, u: float, variance: float) -> None:
    """A missing input keeps its last value, with an uncertainty that grows as fast as it has been changing.

    After a step like none before it, an input is as uncertain as that step, so that the sensors can tell if it is true.
    """
    change, usual = abs(u - held["value"]), sqrt(held["changes"])
    large = held["analogue"] and change > priors.GLITCH * usual
    wild = large and not held["gap"]
    if isnan(u) or (wild and change > priors.ABSURD * (usual + abs(held["value"]) + 1)):
        held["gap"] += 1
        growth = UNREAD if held["count"] < FEW else min(held["gap"], UNREAD)
        overdue = max(min(held["gap"], UNREAD) - LONG_GAP, 0.0)
        unforeseen = (1 + held["value"] ** 2) / (held["count"] + MEMORY) * overdue**2
        held["doubt"] = held["changes"] * growth**2 + unforeseen + variance + 1e-12
        return
    if held["gap"] < HORIZON:  # across a short gap too, or a link that drops often would teach nothing
        held["count"] += 1
        seen = priors.GLITCH * usual + 1e-6 * change if large else change
        held["changes"] += (seen**2 - held["changes"]) / min(held["count"] + 1, 1.0 * MEMORY)
    held["value"], held["gap"], held["doubt"] = u, 0, variance + change**2 * wild


@kernel
def _take(
    inputs: NDArray[Any], values: Floats, status: Codes, variance: Floats, copied: Mask
) -> tuple[Floats, Mask, Floats, Floats]:
    """A Scene's `values`, `used`, `doubt` and `doubt_before`."""
    m, values, used = len(copied), values.copy(), np.empty(len(copied), np.bool_)
    doubt, doubt_before = np.empty(len(inputs)), np.empty(len(inputs))
    for i in range(m):
        used[i] = not (status[i] or copied[i])
    for k, held in enumerate(inputs):
        doubt_before[k] = held["doubt"]
        _hold(held, values[m + k], variance[m + k])
        values[m + k], doubt[k] = held["value"], held["doubt"]
    return values, used, doubt, doubt_before


@dataclass(slots=True)
class Context:
    inputs: NDArray[Any]
    tolerance: Floats
    inexact: bool = False
    age: int = 0

    @classmethod
    def start(cls, model: LinearModel) -> "Context":
        inputs = np.zeros(len(model.inputs), HELD)
        inputs["value"], inputs["analogue"] = model.usual[len(model.sensors) :], np.isnan(model.levels[0])
        inputs["gap"], inputs["changes"] = np.inf, 1
        return cls(inputs, np.zeros(len(model.faults.floor)))


def set_scene(model: LinearModel, context: Context, sample: Sample, copied: Mask) -> Scene:
    values, used, doubt, doubt_before = _take(context.inputs, sample.values, sample.status, sample.variance, copied)
    return Scene(
        float(sample.time), float(model.period_s), context.age, values, copied, used, sample.variance[: len(used)],
        doubt, doubt_before, context.inexact, context.tolerance,
    )  # fmt: skip


def follow(model: LinearModel, context: Context, scene: Scene, best: Explanation) -> None:
    """Take in the best explanation of this sample."""
    context.age += 1
    # A change that was there from the start is an error of the model. From then on, its like is no cause for alarm.
    if len(best.slots) and not context.inexact:
        early = best.slots["onset"] < scene.time - (scene.age - HORIZON) * model.period_s
        context.inexact = some(early & (best.slots["fault"] >= len(model.sensors)))
    if context.inexact:
        context.tolerance = np.maximum(model.tolerance(best.x, scene.inputs), (1 - 1 / MEMORY) * context.tolerance)
