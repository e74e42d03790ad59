"""One account of the readings: which faults are under way, with the Kalman filter that follows from that.

A lying sensor's reading tells the filter about its lie, and no longer about the plant.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.model import Floats, Indices, Mask, dense
from stillwell.detectors.given import priors
from stillwell.detectors.given.algebra import whitener
from stillwell.detectors.given.bank import Bank, spans_of
from stillwell.detectors.given.linear import LinearModel
from stillwell.detectors.given.slots import SLOT, Slots, less_lies


def _among(these: Indices, those: Indices) -> Mask:
    """`np.isin`, which is ten times slower on so few."""
    return np.asarray((these[:, None] == those).any(axis=1))


class Explanation(NamedTuple):
    """Its arrays are never changed in place, so rivals share them."""

    weight: float  # log-likelihood and log-prior, less the best explanation's
    x: Floats
    P: Floats
    slots: Slots
    flipped: Indices  # the inputs whose status is false, in order
    values: Floats  # every tag at the last sample, with gaps filled and statuses put right, but lies left in
    volatility: Floats  # the factor on each residual's variance
    bank: Bank
    mirror: Bank  # (1, fakes): each state's sensors have lied together, in step with its accused ones
    concert: float = 0.0  # the variance that a sample adds to the lies' common factor, as a share of its square

    def __deepcopy__(self, _: object) -> "Explanation":
        return self

    @classmethod
    def start(cls, model: LinearModel) -> "Explanation":
        """Nothing is wrong."""
        (x, P), r = model.prior, len(model.sensors if model.tails is None else model.tails)
        bank = Bank.start(len(x), r, len(spans_of(model)), model.faults.courses.shape[1])
        slots, mirror = np.empty(0, SLOT), Bank.start(len(x), r, 1, len(model.faults.fakes))
        return cls(0.0, dense(x), dense(P), slots, np.empty(0, np.intp), dense(model.usual), np.ones(r), bank, mirror)

    @property
    def sizes(self) -> slice:
        """Where the faults' sizes are in the state."""
        return slice(len(self.x) - 3 * len(self.slots), None, 3)

    @property
    def faults(self) -> Indices:
        return np.asarray(self.slots["fault"][~self.slots["gap"]])

    @property
    def key(self) -> tuple[frozenset[int], bytes]:
        """Explanations with the same key differ only in their past."""
        return frozenset(self.faults.tolist()), self.flipped.tobytes()

    def accuses(self, faults: Indices) -> Mask:
        return _among(faults, self.faults)

    def truth(self, model: LinearModel) -> Floats:
        """Every tag at the last sample, less its lie."""
        return less_lies(self.values, self.slots, self.x, len(model.sensors))

    def effects(self, model: LinearModel) -> Floats:
        """(slots, fakes): what each false state would add to each lie."""
        return np.asarray(model.forged[self.slots["fault"]] * ~self.slots["gap"][:, None])

    def costing(self, cost: float) -> "Explanation":
        return Explanation(self.weight - cost, *self[1:])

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
        return self._replace(x=x, P=P, slots=slots, bank=bank, mirror=mirror), places

    def distrusting(self, model: LinearModel, sensors: Indices) -> "Explanation":
        """At a fresh start nothing shows an earlier lie, and the liars may be the majority."""
        known, _ = self.opened(sensors, -np.inf, np.maximum(1e3 * model.unit, model.faults.span)[sensors] ** 2)
        slots = known.slots.copy()
        slots["inherited"] = True
        return known._replace(slots=slots)

    def ending(self, faults: Indices) -> "Explanation":
        """These faults are gone at the next sample, though their last size may still act on it."""
        slots = self.slots.copy()
        which = _among(slots["fault"], faults)
        slots["gap"][which], slots["liveliness"][which] = True, 0
        return self._replace(slots=slots)

    def closed(self, which: Mask) -> "Explanation":
        """Without these slots, whatever their sizes."""
        kept = np.concatenate([np.ones(self.sizes.start, bool), np.repeat(~which, 3)])
        bank, mirror = self.bank.of_states(kept), self.mirror.of_states(kept)
        return self._replace(
            x=self.x[kept],
            P=self.P.compress(kept, 0).compress(kept, 1),
            slots=self.slots[~which],
            bank=bank,
            mirror=mirror,
        )

    def cleared(self, which: Mask) -> "Explanation":
        """Without these slots, given that their sizes are zero."""
        rows, x, P = self.sizes.start + 3 * np.flatnonzero(which), self.x, self.P
        H = np.zeros((len(rows), len(x)))
        H[:, rows] = whitener(P.take(rows, 0).take(rows, 1) + np.diag(1e-6 * np.abs(P.diagonal()[rows]) + 1e-30))
        innovation, gain = -H.dot(x), H.dot(P)
        bank, mirror = (each.measured(H, innovation, gain) for each in (self.bank, self.mirror))
        return self._replace(x=x + innovation.dot(gain), P=P - gain.T.dot(gain), bank=bank, mirror=mirror).closed(which)
