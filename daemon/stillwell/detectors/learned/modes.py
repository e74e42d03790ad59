"""A new mode: a tag that never moved in the history has moved. What it upset is excused, and nothing else."""

import numpy as np

from stillwell.core.model import Mask, some
from stillwell.detectors.learned.memory import Memory

ONSET = 4  # samples after a new mode begins, in which what fails is put down to it


def excused(memory: Memory, name: str, new_mode: Mask, strained: Mask, echo: int = 0) -> Mask:
    """The checks that were strained when a new mode began, for as long as it lasts and `echo` samples more."""
    if not some(new_mode) and f"{name}.excused" not in memory:
        return strained & False
    fresh, usual = memory.streak(f"{name}.new_mode", new_mode), np.asarray(~new_mode.any(axis=1, keepdims=True))
    over = memory.streak(f"{name}.usual", usual) > echo
    upset = strained & ((fresh > 0) & (fresh <= ONSET)).any(axis=1, keepdims=True)
    found = memory.latest(f"{name}.excused", upset, upset | over, False)
    if over[-1, 0]:
        del memory[f"{name}.new_mode"], memory[f"{name}.usual"], memory[f"{name}.excused"]
    return found
