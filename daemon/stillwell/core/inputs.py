"""Turns a sample into the filter's step, bridging inputs that are missing."""

from dataclasses import dataclass

import numpy as np

from stillwell.core.kalman import DIFFUSE, Kalman, Step
from stillwell.core.model import HORIZON, Floats, Model, some
from stillwell.core.values import Sample

LONGEST_ERROR = 64  # samples over which a held input's error is taken to grow
FINE = 0.26  # share of a sensor's noise variance up to which rounding is ignored
MEMORY = 1000  # watched samples over which the inputs' size and liveliness are remembered


@dataclass(slots=True)
class HeldInputs:
    value: Floats  # the inputs that act from the last sample on
    doubt: Floats | None  # their covariance, unless they are exact
    gap: Floats  # samples since each was last read; infinite before the first
    changes: Floats  # the covariance of their change from one sample to the next
    count: int  # of the changes seen
    peak: Floats  # their largest recent size

    @classmethod
    def start(cls, kalman: Kalman) -> "HeldInputs":
        """Until it has been watched, an input is taken to move the readings by their noise."""
        model = kalman.model
        p = len(model.inputs)
        effect = (model.C @ (model.B + model.B_next) / kalman.nominal.unit[:, None]) ** 2
        changes = np.diag(1 / np.maximum(effect.max(axis=0), 1e-6))
        return cls(np.zeros(p), changes * DIFFUSE, np.full(p, np.inf), changes, 0, np.zeros(p))


def _bridge(held: HeldInputs, u: Floats, variance: Floats) -> tuple[Floats, Floats | None]:
    """A missing input keeps its last value, with an uncertainty that grows as fast as it has been changing."""
    missing = np.isnan(u)
    doubt = np.diag(variance) if some(variance) else None
    held.gap = np.where(missing, held.gap + 1, 0)
    if not some(missing):
        return u, doubt
    growth = np.where(np.isinf(held.gap), DIFFUSE**0.5, np.minimum(held.gap, LONGEST_ERROR))
    return np.where(missing, held.value, u), held.changes * np.outer(growth, growth) + np.diag(variance)


def take(model: Model, held: HeldInputs, sample: Sample, watch: bool) -> Step:
    """The step from the last sample to this one, using every sensor that is present.

    How lively the inputs are is learned from the samples on which `watch` is set.
    """
    m = len(model.sensors)
    y, u, added, doubt = sample.values[:m], sample.values[m:], sample.variance[:m], None
    present, exact = sample.status[:m] == 0, not (some(sample.status) or some(sample.variance))
    if not exact or some(held.gap):
        watch &= not some(held.gap) and not some(sample.status[m:])
        u, doubt = _bridge(held, u, sample.variance[m:])
        y = np.where(present, y, 0.0)
        # Rounding finer than the noise is part of R. Coarser rounding is the same error sample after sample.
        coarseness = added / model.R.diagonal()
        added = added * np.minimum(1 + coarseness, HORIZON) * (coarseness > FINE)
    if watch:
        held.count += 1
        change = u - held.value
        held.changes += (change[:, None] * change - held.changes) * (1 / min(held.count + 1, MEMORY))
        held.peak = np.maximum(held.peak * (1 - 1 / MEMORY), np.abs(u))

    drive = model.B.dot(held.value) + model.B_next.dot(u) + model.offset
    drive_doubt = None if held.doubt is None else model.B @ held.doubt @ model.B.T
    if doubt is not None:
        drive_doubt = model.B_next @ doubt @ model.B_next.T + (0 if drive_doubt is None else drive_doubt)
    if model.regimes and some(active := model.regimes.active(held.value, u)):
        drive_doubt = model.regimes.Q[active].sum(axis=0) + (0 if drive_doubt is None else drive_doubt)
    held.value, held.doubt = u, doubt
    return Step(drive, drive_doubt, y, added, present)
