"""Whether a reading has stopped following its process. A stuck instrument may still have its noise."""

from itertools import pairwise

import numpy as np

from stillwell.core.model import Mask
from stillwell.detectors.learned.errors import Errors
from stillwell.detectors.learned.expectations import SHORT, STEP, Expectations
from stillwell.detectors.learned.memory import Memory, Singles

COUNT = 9  # features, of which the first changes sign with the readings
BAND = 3.5  # times its noise, within which a reading has not moved
USUAL_KEEP = np.full((1, 1), 1 - 1 / 512, np.float32)
SCALE = 0.3  # of the error that 1% pass: that of the Laplace law by which an honest one-step error is judged


def runs(memory: Memory, told: Singles, changes: Singles, present: Mask, noise: Singles) -> tuple[Singles, Singles]:
    """The log of the samples for which each reading has kept within its noise, and the sum of `changes` in those."""
    state = np.empty((len(told) + 1, 3, len(noise)), np.float32)  # the samples, their sum, and that of the changes
    state[0] = memory.get("still", 0)
    added = np.stack([present, told * present, changes * present], axis=1, dtype=np.float32)
    band = np.where(present, BAND * noise, np.inf)
    for t, (last, now) in enumerate(pairwise(state)):
        stays = np.abs(told[t] * last[0] - last[1]) <= band[t] * (last[0] + 0.5)
        np.multiply(last, stays, out=now)
        now += added[t]
    memory["still"] = state[-1].copy()
    return np.log1p(state[1:, 0]), state[1:, 2]


def _stuck(memory: Memory, errors: Errors, present: Mask, noise: Singles) -> tuple[Singles, Singles]:
    """Page's cumulative sum: the log-likelihood ratio of a constant with white noise against its best regression.

    Also gives the samples that it has taken in.
    """
    scale = SCALE * errors.spread[:, STEP, 0]
    honest = np.minimum(np.abs(errors.errors[:, STEP, 0]) / scale, 4) + np.log(0.8 * scale / noise)
    gains, told = np.minimum(honest, 3) * present, errors.told / (2**0.5 * noise)
    state = np.empty((len(told) + 1, 3, len(noise)), np.float32)  # the ratio, the samples, and their mean
    state[0] = memory.get("stuck", 0)
    for t, (last, now) in enumerate(pairwise(state)):
        off = told[t] - last[2]
        np.maximum(last[0] + gains[t] - off * off * present[t], 0, out=now[0])
        now[1] = last[1] * (now[0] > 0) + 1
        now[2] = last[2] + off / now[1]
    memory["stuck"] = state[-1].copy()
    return state[1:, 0], state[1:, 1]


def note(
    expectations: Expectations, memory: Memory, out: Singles, errors: Errors, present: Mask, noise: Singles
) -> None:
    """Fills `out`, which is (samples, COUNT, tags)."""
    predicted = (errors.steps - errors.misses[:, SHORT, 0]) * errors.trust[:, SHORT, 0]
    logs, moved = runs(memory, errors.told, predicted, present, noise)
    ratio, count = _stuck(memory, errors, present, noise)
    usual, most = expectations.scales.stillness
    out[:, 0] = np.arcsinh(10 * moved)
    out[:, 1] = logs / 2
    out[:, 2] = np.arcsinh(np.abs(moved) / (4 * noise))
    out[:, 3] = np.maximum(logs - most, -3)
    out[:, 4] = (logs - usual)[:, expectations.neighbours].mean(axis=1)
    out[:, 5] = np.arcsinh(ratio / 8)
    out[:, 6] = np.log(count) / 2
    lately = np.stack([logs - usual, out[:, 5]], axis=1) * (1 - USUAL_KEEP)
    out[:, 7:] = memory.leaky("still.usual", lately, USUAL_KEEP)
