"""Readings that repeat earlier ones exactly: a frozen sensor copies the last sample, and a replay an older stretch.

Noise makes that unlikely in an honest sensor whatever the plant does, so this needs no witness.
"""

from dataclasses import dataclass
from math import inf, isnan, log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import HORIZON, Floats, Mask

TAPE = 1024  # samples, the oldest that a replay can be matched with
SEARCH_EVERY = 4  # samples, as searching the tape is the costly part
COARSE = 0.2  # a sensor that repeats more often is coarsely rounded, and only its history can tell how long is honest
COINCIDENCE = 25.0  # nats: the cost of an honest sensor's repeating itself for as long as a frozen one must
MEMORY = 500  # samples over which a sensor's own habit of repeating is remembered

RUN = np.dtype(
    [
        ("last", np.float32),  # a sensor's last reading
        ("still", float),  # samples for which it has kept that value
        ("habit", float),  # the share of its earlier samples that repeated the one before
        ("lag", np.intp),  # at which it may be replaying; 0 if none
        ("matched", float),  # changes that it has repeated at that lag
        ("frozen", bool),
        ("replayed", bool),
    ]
)
Ring = NDArray[np.float32]


@dataclass(slots=True)
class Tape:
    past: Ring  # (m, TAPE)
    count: int
    runs: NDArray[Any]

    @classmethod
    def start(cls, m: int) -> "Tape":
        runs = np.zeros(m, RUN)
        runs["last"], runs["habit"] = np.nan, 1
        return cls(np.full((m, TAPE), np.nan, np.float32), 0, runs)

    def latest(self, sensor: int, count: int) -> Floats:
        """Its last readings, the oldest first."""
        return np.asarray(np.roll(self.past[sensor], -self.count)[-count:], float)

    def forget(self, which: Mask) -> None:
        """These sensors have repeated nothing so far."""
        self.runs["still"][which] = self.runs["matched"][which] = 0

    def watch(self, values: Floats, patience: Floats) -> tuple[Mask, Floats]:
        """Which sensors are copies, and for how many samples.

        `patience` is (2, m): the repeated samples, and the replayed changes, that an honest one is known to reach.
        """
        self.count += 1
        return _watch(self.past, self.count - 1, self.runs, values, patience)


@inner
def _search(past: Ring, newest: int, run: Any) -> None:
    """For the lag at which the latest readings, three at least, repeat the most."""
    y, alike, longest = past[newest % TAPE], 0, 2
    for place in range(TAPE):
        alike += past[place] == y
    for lag in range(2, TAPE if alike > 1 else 0):
        length = changes = 0
        while (
            length < min(TAPE // 8, TAPE - lag)
            and past[(newest - lag - length) % TAPE] == past[(newest - length) % TAPE]
        ):
            changes += length > 0 and past[(newest - length) % TAPE] != past[(newest - length + 1) % TAPE]
            length += 1
        if length > longest:
            longest, run["lag"], run["matched"] = length, lag, changes


@inner
def _needed(patience: float, habit: float, rarest: float, cost: float) -> float:
    """The repeats that make a copy, if each has the habit's chance."""
    if not patience and habit > COARSE:
        return inf
    return max(patience, cost / -log(min(max(habit, rarest), 1 - 1e-9)))


@kernel
def _watch(past: Ring, count: int, runs: NDArray[Any], values: Floats, patience: Floats) -> tuple[Mask, Floats]:
    copied, lengths = np.empty(len(runs), np.bool_), np.empty(len(runs))
    for i, run in enumerate(runs):
        y, present = np.float32(values[i]), not isnan(values[i])
        to_freeze = _needed(patience[0, i], run["habit"], 1e-3, COINCIDENCE)
        to_replay = _needed(patience[1, i], run["habit"], 0.05, COINCIDENCE / 2)
        moved = present and y != run["last"]
        if moved:  # a run joins the habit once it has ended, if it was an honest one
            weight = min(run["still"] + 1, to_freeze) / min(count + HORIZON, MEMORY)
            run["habit"] += min(weight, 1.0) * (run["still"] / (run["still"] + 1) - run["habit"])
            run["still"], run["last"] = 0, y
        elif present and y:  # a stopped flow honestly rests at zero
            run["still"] += 1

        earlier = past[i, (count - run["lag"]) % TAPE] if run["lag"] else y
        if run["lag"] and (y == earlier or not present or isnan(earlier)):
            run["matched"] += moved and y == earlier
        else:
            run["lag"] = run["matched"] = 0
        past[i, count % TAPE] = y
        if (count + 1) % SEARCH_EVERY == 0 and present and y and run["still"] < SEARCH_EVERY and run["matched"] < 2:
            _search(past[i], count, run)
        run["frozen"], run["replayed"] = run["still"] >= to_freeze, run["matched"] >= to_replay
        copied[i] = run["frozen"] or run["replayed"]
        lengths[i] = run["still"] if run["frozen"] else run["matched"] * run["replayed"]
    return copied, lengths
