"""Turns a sample into what every explanation is given: inputs bridged over gaps, and how familiar it all is."""

from dataclasses import dataclass

import numpy as np

from stillwell.core import priors
from stillwell.core.explanation import Explanation
from stillwell.core.model import HORIZON, Floats, Mask, Model, Scene, some
from stillwell.core.posterior import moments
from stillwell.core.values import Sample

LONGEST_ERROR = 64  # samples over which a held input's error is taken to grow
MEMORY = 1000  # samples over which the inputs' liveliness is remembered
FEW = 4  # changes, before which an input's usual change is not known
UNREAD = 1e3  # times its usual change, the error of such an input when it is missing


@dataclass(slots=True)
class HeldInputs:
    value: Floats  # the inputs that act from the last sample on
    doubt: Floats | None  # their variances, unless they are exact
    gap: Floats  # samples since each was last read; infinite before the first
    changes: Floats  # the variance of each one's change from one sample to the next
    count: Floats  # of the changes seen in each

    @classmethod
    def start(cls, model: Model) -> "HeldInputs":
        p = len(model.inputs)
        return cls(model.usual[len(model.sensors) :], None, np.full(p, np.inf), np.ones(p), np.zeros(p))


def _hold(held: HeldInputs, u: Floats, variance: Floats, analogue: Mask) -> None:
    """A missing input keeps its last value, with an uncertainty that grows as fast as it has been changing.

    After a step like none before it, an input is as uncertain as that step, so that the sensors can tell if it is true.
    """
    change, usual = u - held.value, np.sqrt(held.changes)
    large = (np.abs(change) > priors.GLITCH * usual) & analogue
    wild = large & (held.gap == 0)
    missing = np.isnan(u) | (wild & (np.abs(change) > priors.ABSURD * (usual + np.abs(held.value) + 1)))
    variance = variance + np.where(wild & ~missing, change, 0) ** 2
    held.doubt = variance if some(variance) else None
    seen = ~missing & (held.gap < HORIZON)  # across a short gap too, or a link that drops often would teach nothing
    change = np.where(large, priors.GLITCH * usual + 1e-6 * np.abs(change), change)
    held.count = held.count + seen
    held.changes = held.changes + np.where(seen, change**2 - held.changes, 0) / np.minimum(held.count + 1, MEMORY)
    held.gap = np.where(missing, held.gap + 1, 0)
    if some(missing):
        growth = np.where(held.count < FEW, UNREAD * missing, np.minimum(held.gap, LONGEST_ERROR))
        held.doubt = held.changes * growth**2 + variance + 1e-12 * missing
        u = np.where(missing, held.value, u)
    held.value = u


@dataclass(slots=True)
class Context:
    inputs: HeldInputs
    widening: Floats | float = 0
    tolerance: Floats | float = 0
    novel: bool = False  # at the last sample
    age: int = 0

    @classmethod
    def start(cls, model: Model) -> "Context":
        return cls(HeldInputs.start(model))


def set_scene(model: Model, context: Context, sample: Sample, copied: Mask, best: Explanation) -> Scene:
    """Novelty is judged on the readings as the `best` explanation of the last sample would correct them."""
    m, held = len(copied), context.inputs
    readings, doubt_before, was_novel = sample.values[:m], held.doubt, context.novel
    used = (sample.status[:m] == 0) & ~copied
    _hold(held, sample.values[m:], sample.variance[m:], np.isnan(model.levels[0]))
    if model.relates_readings:
        truth, variance = moments(model, best)
        believed = np.append(np.where(used, readings + truth - best.values[:m], truth), held.value)
        context.novel = model.is_novel(believed, truth, np.sqrt(variance) * (variance > 1e-6 * model.least_variance))
        if not context.age:
            context.widening = model.widening(believed, believed)
    return Scene(
        sample.time, context.age, readings, copied, used, sample.variance[:m], held.value, held.doubt, doubt_before,
        was_novel or context.novel, context.widening, context.tolerance,
    )  # fmt: skip


def follow(model: Model, context: Context, scene: Scene, last: Explanation, best: Explanation) -> None:
    """Take in the best explanations of the sample before, and of this one."""
    now = best.truth(model)
    context.widening = model.widening(now, last.truth(model) if context.age else now)
    context.age += 1
    # A change that was there from the start is an error of the model. From then on, its like is no cause for alarm.
    changes = best.slots[best.slots["fault"] >= len(model.sensors)]
    early = some(changes["onset"] < scene.time - (scene.age - HORIZON) * model.period_s)
    if early or isinstance(context.tolerance, np.ndarray):
        context.tolerance = np.maximum(model.tolerance(best.x, scene.inputs), (1 - 1 / MEMORY) * context.tolerance)
