"""Readings that repeat earlier ones exactly: a frozen sensor copies the last sample, and a replay an older stretch.

Noise makes that unlikely in an honest sensor whatever the plant does, so this needs no witness.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stillwell.core import priors
from stillwell.core.model import HORIZON, Floats, Mask, some

TAPE = 1024  # samples, the oldest that a replay can be matched with
SEARCH_EVERY = 4  # samples, as searching the tape is the costly part
COARSE = 0.2  # a sensor that repeats more often is coarsely rounded, and only its history can tell how long is honest
MEMORY = 500  # samples over which a sensor's own habit of repeating is remembered


@dataclass(slots=True)
class Tape:
    past: NDArray[np.float32]  # (TAPE, m), a ring
    count: int
    last: NDArray[np.float32]  # each sensor's last reading
    still: Floats  # samples for which it has kept that value
    habit: Floats  # the share of its earlier samples that repeated the one before
    lag: Floats  # at which it may be replaying; 0 if none
    matched: Floats  # changes that it has repeated at that lag

    @classmethod
    def start(cls, m: int) -> "Tape":
        past = np.full((TAPE, m), np.nan, np.float32)
        return cls(past, 0, past[0].copy(), np.zeros(m), np.ones(m), np.zeros(m), np.zeros(m))


def _longest_match(tape: Tape, sensor: int) -> tuple[int, int]:
    """The lag at which the latest readings repeat the most, and the changes among them."""
    newest_first = np.roll(tape.past[:, sensor], -tape.count)[::-1]
    lags, length = np.arange(2, TAPE), 0
    while length < TAPE // 8:
        longer = lags[lags + length < TAPE]
        longer = longer[newest_first[longer + length] == newest_first[length]]
        if not len(longer):
            break
        lags, length = longer, length + 1
    return int(lags[0]), int(np.count_nonzero(np.diff(newest_first[:length])))


def watch(tape: Tape, readings: Floats, patience: Floats) -> tuple[Mask, Mask]:
    """Which sensors are frozen, and which are replaying.

    `patience` is (2, m): the repeated samples, and the replayed changes, that an honest sensor has been known to reach.
    """
    y, present = readings.astype(np.float32), ~np.isnan(readings)
    same, sensors = y == tape.last, np.arange(len(y))
    moved = present & ~same
    # A run joins the habit only once it has ended, and only if it was an honest one.
    chance = np.clip(tape.habit, 1e-3, 1 - 1e-9)
    needed = np.maximum(patience, priors.COINCIDENCE / -np.log([chance, np.maximum(chance, 0.05)]) * [[1], [0.5]])
    needed[(patience == 0) & (tape.habit > COARSE)] = np.inf
    weight = moved * np.minimum(tape.still + 1, needed[0]) / min(tape.count + HORIZON, MEMORY)
    tape.habit += np.minimum(weight, 1) * (tape.still / (tape.still + 1) - tape.habit)
    tape.still = np.where(moved, 0, tape.still + (same & (y != 0)))  # a stopped flow honestly rests at zero

    earlier = tape.past[(tape.count - tape.lag.astype(int)) % TAPE, sensors]
    goes_on = (tape.lag > 0) & ((y == earlier) | ~present | np.isnan(earlier))
    tape.lag, tape.matched = tape.lag * goes_on, (tape.matched + (moved & (y == earlier))) * goes_on
    tape.past[tape.count % TAPE] = y
    tape.count += 1
    np.copyto(tape.last, y, where=present)

    if tape.count % SEARCH_EVERY == 0 and some(due := (tape.still < SEARCH_EVERY) & present & (tape.matched < 2)):
        third, second, first = (tape.past == tape.past[(tape.count - back) % TAPE] for back in (3, 2, 1))
        triples = third[:-2] & second[1:-1] & first[2:]
        for sensor in np.flatnonzero(
            due & (triples.view(np.uint8).sum(axis=0, dtype=np.uint16) > 1) & (y != 0)
        ).tolist():
            tape.lag[sensor], tape.matched[sensor] = _longest_match(tape, sensor)
    return tape.still >= needed[0], tape.matched >= needed[1]
