"""Keeps what was seen at each tag's strongest recent jump, and sums its misses since. A lie's end undoes its onset.

Three jumps are kept: in one sample by its witnesses, the same by its own past alone, and over a few samples.
"""

from itertools import pairwise

import numpy as np

from stillwell.detectors.learned.errors import Errors
from stillwell.detectors.learned.expectations import LONG, RIVALS, SHORT, STEP
from stillwell.detectors.learned.memory import Memory, Singles
from stillwell.detectors.learned.signals import Signal, squash

FADE = 1 - 1 / np.array([[256], [96], [160]], np.float32)
SIGNED, SIGNALS = 9, 15  # of each; the first so many change sign with the readings
COUNT = SIGNALS * len(FADE)
BY = [0, RIVALS - 1, 0]  # the rival by which each is judged
FEW = np.array([1 - 1 / 2, 1 - 1 / 8], np.float32).reshape(1, 2, 1)  # a jump over a few samples sets these apart
NOTED = np.array(  # the signals that are kept with each
    [
        (RIVALS - 1, 0, SHORT * RIVALS + RIVALS - 1),
        (1, Signal.TESTIFIED.start, SHORT * RIVALS + 1),
        (Signal.RIVALRY.start, Signal.SHARES.start, Signal.RIVALRY.start + SHORT),
        (Signal.COMPANY, Signal.COMPANY, Signal.COMPANY),
        (Signal.NEW_MODE, Signal.ACTIVITY, Signal.POSITION),
    ]
)


def hold(memory: Memory, out: Singles, windows: Singles, errors: Errors) -> None:
    """Fills `out`, which is (samples, SIGNALS, 3, tags)."""
    lately = np.concatenate([windows[:, 2, Signal.SIZES][:, :LONG], windows[:, 1, Signal.BEST][:, LONG:]], axis=1)
    before = memory.previous("jumps.before", lately)
    misses = errors.misses[:, SHORT, BY] * errors.trust[:, SHORT, BY]
    quick, slow = memory.leaky("jumps.few", misses[:, [0, 0]], FEW).swapaxes(0, 1)
    sizes = misses.copy()
    sizes[:, 2] = slow - quick / 2
    scores = errors.errors[:, STEP, BY] / errors.spread[:, STEP, BY]
    scores[:, 2] = sizes[:, 2] / errors.spread[:, SHORT, 0]
    unrest = before[:, [STEP, STEP, SHORT]]
    surprise = scores / (0.3 + unrest + unrest**2)  # against the tag's own recent scores
    strengths = np.abs(surprise)

    state = np.empty((len(out) + 1, 3, *misses.shape[1:]), np.float32)  # its strength, its age, and the misses since
    state[0] = memory.get("jumps.state", 0)
    for t, (last, now) in enumerate(pairwise(state)):
        faded = FADE * last[0]
        stays = faded >= strengths[t]
        np.maximum(faded, strengths[t], out=now[0])
        now[1] = last[1] * stays + 1
        now[2] = np.where(stays, last[2] + misses[t], sizes[t])
    memory["jumps.state"] = state[-1].copy()

    last, seen = state[:-1], np.empty((len(out), 12, *misses.shape[1:]), np.float32)
    seen[:, 0] = 2 * surprise
    seen[:, 1] = 10 * sizes
    seen[:, 2] = 10 * (misses + last[:, 2])
    seen[:, 3] = 2 * np.copysign(last[:, 0], last[:, 2])
    squash(seen[:, :4])
    seen[:, 4:6] = before[:, LONG:, None]
    seen[:, 6:11] = windows[:, 0, NOTED]
    seen[:, 10, 0] -= windows[:, 1, Signal.NEW_MODE]
    seen[:, 10, 2] = np.abs(seen[:, 10, 2])
    seen[:, 11] = np.log(last[:, 1] + 1) / 2
    held = memory.latest("jumps.seen", seen, state[1:, 1:2] == 1)
    out[:, :8] = held[:, :8]
    out[:, 8] = squash(10 * state[1:, 2])
    out[:, 9:13] = held[:, 8:]
    out[:, 13] = np.log(state[1:, 1]) / 2
    out[:, 14] = np.abs(held[:, 0])
