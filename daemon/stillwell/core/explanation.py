"""One account of the readings: which faults are under way, with the Kalman filter that follows from that.

The filter's state is the plant's x, and then three numbers for each fault: its size, its size a sample ago, and its
rate. A lying sensor's reading so tells the filter about its lie, and no longer about the plant.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from stillwell.core import priors
from stillwell.core.bank import Bank, spans_of
from stillwell.core.model import HORIZON, Floats, Indices, Mask, Model, Scene

SLOT = np.dtype(
    [
        ("fault", np.intp),
        ("gap", bool),  # its size starts afresh in each sample: it stands for an unused reading, or has just ended
        ("acts", bool),  # on the last sample; a stopped flow hides a wrong scale
        ("inherited", bool),  # from an alarm that stood at start-up, and neither confirmed nor cleared since
        ("onset", float),  # seconds since 1970
        ("found", float),  # when it joined the explanation; later than the onset if it crept in
        ("jumped", float),  # when it last did
        ("liveliness", float),  # the variance that a sample adds to its size
        ("presence", float),  # the recent mean square of its size, in its own sd
        ("swing", float),  # the same in its own units
        ("smooth", float),  # its size, without the noise of its estimate
    ]
)
Slots = NDArray[Any]


def whitener(S: Floats) -> Floats:
    """The inverse of a covariance's Cholesky factor."""
    factor, failed = lapack.dpotrf(S, lower=True)
    if failed:  # rounding has cost a tiny eigenvalue its sign
        sizes, directions = np.linalg.eigh(S)
        factor = np.linalg.cholesky((directions * np.maximum(sizes, 1e-12 * abs(sizes[-1]) + 1e-300)) @ directions.T)
    return np.asarray(lapack.dtrtri(factor, lower=True)[0])


def floors(model: Model, scene: Scene, slots: Slots) -> Floats:
    """The size at which each fault matters."""
    faults, which = model.faults, slots["fault"]
    abrupt, gradual = (np.maximum(floor, scene.tolerance)[which] for floor in (faults.floor, faults.gradual_floor))
    return np.asarray(np.where(slots["onset"] < slots["found"], gradual, abrupt))


def less_lies(values: Floats, slots: Slots, sizes: Floats, m: int) -> Floats:
    if not len(slots):
        return values
    told = sizes * ((slots["fault"] < m) & slots["acts"])
    return np.asarray(values - np.bincount(np.minimum(slots["fault"], m - 1), told, len(values)))


@dataclass(frozen=True, slots=True)
class Explanation:
    """Its arrays are never changed in place, so rivals share them."""

    weight: float  # log-likelihood and log-prior, less the best explanation's
    x: Floats
    P: Floats
    slots: Slots
    flipped: tuple[int, ...]  # the inputs whose status is false
    values: Floats  # every tag at the last sample, with gaps filled and statuses put right, but lies left in
    volatility: Floats  # the factor on each residual's variance
    bank: Bank
    mirror: Bank  # (1, fakes): each state's sensors have lied together, in step with its accused ones
    concert: float = 0  # the variance that a sample adds to the lies' common factor, as a share of its square

    def __deepcopy__(self, _: object) -> "Explanation":
        return self

    @classmethod
    def start(cls, model: Model) -> "Explanation":
        """Nothing is wrong."""
        (x, P), r = model.prior, len(model.sensors if model.tails is None else model.tails)
        bank = Bank.start(len(x), r, len(spans_of(model)), model.faults.courses.shape[1])
        return cls(
            0, x, P, np.empty(0, SLOT), (), model.usual, np.ones(r), bank, Bank.start(len(x), r, 1, len(model.fakes))
        )

    @property
    def sizes(self) -> slice:
        """Where the faults' sizes are in the state."""
        return slice(len(self.x) - 3 * len(self.slots), None, 3)

    @property
    def faults(self) -> Indices:
        return np.asarray(self.slots["fault"][~self.slots["gap"]])

    @property
    def key(self) -> tuple[frozenset[int], tuple[int, ...]]:
        """Explanations with the same key differ only in their past."""
        return frozenset(self.faults.tolist()), self.flipped

    def truth(self, model: Model) -> Floats:
        """Every tag at the last sample, less its lie."""
        return less_lies(self.values, self.slots, self.x[self.sizes], len(model.sensors))

    def effects(self, model: Model) -> Floats:
        """(slots, fakes): what each false state would add to each lie."""
        return np.asarray(model.faults.courses[self.slots["fault"][:, None], model.fakes] * ~self.slots["gap"][:, None])

    def pattern(self, m: int) -> Floats:
        """(slots, 2): the lies' sizes, and what their rates add over a window. One attacker moves them all together.

        It sets the rates' own noise, so a rate counts only as far as the lie has moved, or it would feed on itself.
        """
        n, is_lie = self.sizes.start, (self.slots["fault"] < m) & ~self.slots["gap"]
        together: Floats = (is_lie & (is_lie.sum() > 1)).astype(float)
        size, before, rate = self.x[n::3], self.x[n + 1 :: 3], self.x[n + 2 :: 3]
        most = np.abs(size) + np.abs(before)
        return np.column_stack([together * size, together * HORIZON * rate.clip(-most, most)])

    def costing(self, cost: float) -> "Explanation":
        return replace(self, weight=self.weight - cost)

    def opened(
        self, faults: Indices, time: float, variance: Floats | float = 0, gap: bool = False
    ) -> tuple["Explanation", Indices]:
        """With a slot for each of these faults, and their numbers. A new one has size zero, with that variance."""
        known = {fault: k for k, (fault, is_gap) in enumerate(self.slots[["fault", "gap"]].tolist()) if is_gap == gap}
        fresh = np.array([fault not in known for fault in faults.tolist()], bool)
        known |= {fault: k for k, fault in enumerate(faults[fresh].tolist(), len(self.slots))}
        places = np.array([known[fault] for fault in faults.tolist()], np.intp)
        if not fresh.any():
            return self, places
        slots, n = np.zeros(np.count_nonzero(fresh), SLOT), len(self.x)
        slots["fault"], slots["gap"], slots["acts"], slots["presence"] = faults[fresh], gap, True, 2 * priors.FADED
        slots["onset"], slots["found"], slots["jumped"] = time, time, -np.inf
        more = n + 3 * len(slots)
        x, P = np.zeros(more), np.zeros((more, more))
        x[:n], P[:n, :n] = self.x, self.P
        P[range(n, more, 3), range(n, more, 3)] = (variance * fresh)[fresh]
        slots = np.concatenate([self.slots, slots])
        bank, mirror = (each.of_states(np.ones(n, bool), more - n) for each in (self.bank, self.mirror))
        return replace(self, x=x, P=P, slots=slots, bank=bank, mirror=mirror), places

    def distrusting(self, model: Model, sensors: Indices) -> "Explanation":
        """At a fresh start nothing shows an earlier lie, and the liars may be the majority."""
        known, _ = self.opened(sensors, np.nan, np.maximum(1e3 * model.unit, model.faults.span)[sensors] ** 2)
        slots = known.slots.copy()
        slots["inherited"] = True
        return replace(known, slots=slots)

    def ending(self, faults: Indices) -> "Explanation":
        """These faults are gone at the next sample, though their last size may still act on it."""
        slots = self.slots.copy()
        which = np.isin(slots["fault"], faults)
        slots["gap"][which], slots["liveliness"][which] = True, 0
        return replace(self, slots=slots)

    def doubting(self, faults: Indices) -> "Explanation":
        """With these faults' sizes less certain, and with them all that was inferred from those."""
        rows = self.sizes.start + 3 * np.flatnonzero(np.isin(self.slots["fault"], faults))
        along = self.P[:, rows] / (self.P[rows, rows] + 1e-300) * priors.MISJUDGED * self.x[rows]
        return replace(self, P=self.P + along.dot(along.T))

    def forgetting(self, model: Model, states: Mask) -> "Explanation":
        """With these of the plant's states as they were before the first sample."""
        (which,), x, P = states.nonzero(), self.x.copy(), self.P.copy()
        P[which] = P[:, which] = 0
        x[which], P[np.ix_(which, which)] = model.prior[0][which], model.prior[1][np.ix_(which, which)]
        return replace(self, x=x, P=P)

    def closed(self, which: Mask) -> "Explanation":
        """Without these slots, whatever their sizes."""
        kept = np.concatenate([np.ones(self.sizes.start, bool), np.repeat(~which, 3)])
        bank, mirror = self.bank.of_states(kept), self.mirror.of_states(kept)
        return replace(
            self, x=self.x[kept], P=self.P[kept][:, kept], slots=self.slots[~which], bank=bank, mirror=mirror
        )

    def cleared(self, which: Mask) -> "Explanation":
        """Without these slots, given that their sizes are zero."""
        rows, x, P = self.sizes.start + 3 * np.flatnonzero(which), self.x, self.P
        H = np.zeros((len(rows), len(x)))
        H[:, rows] = whitener(P[rows][:, rows] + np.diag(1e-6 * np.abs(P.diagonal()[rows]) + 1e-30))
        innovation, gain = -H.dot(x), H.dot(P)
        bank, mirror = (each.measured(H, innovation, gain) for each in (self.bank, self.mirror))
        return replace(self, x=x + innovation.dot(gain), P=P - gain.T.dot(gain), bank=bank, mirror=mirror).closed(which)
