"""What each tag is expected to read, by small sparse regressions that lean on different witnesses.

Readings are scaled here: 0 is a tag's usual value, and 1 is its usual span. A status is 0 or 1. A regression with
the horizon H predicts a change, and its error is the sum of its misses, of which 1/H leaks away in each sample:

    miss = reading - weights . terms        error = (1 - 1/H) error + miss

So it knows the tag's own past until about H samples ago, and the other tags until now. The last horizon, LEVEL,
predicts the reading itself with none of its past. None uses the time of day: an export's zone is often not known.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from stillwell.core.model import Floats, Indices, Mask
from stillwell.detectors.learned.memory import Memory, Singles

HORIZONS = (1, 16, 128, 1)  # samples
STEP, SHORT, LONG, LEVEL = range(4)
RIVALS = 3  # regressions at each horizon. The first is the best. The last has no witness, except at LEVEL
MODELS = len(HORIZONS) * RIVALS
KEEP = (1 - 1 / np.array(HORIZONS, np.float32)).reshape(1, -1, 1, 1)
REACH = 1.5  # spans beyond a tag's range in the history, past which no term follows it
BY_TAG = 7  # groups of Columns
LEANS = 0.15  # the slope in a witness from which a regression leans on it, and its next rival must do without
FARTHEST = 50.0  # spans


def apply(matrix: csr_array, block: Singles) -> Singles:
    """The matrix times each sample's values, with all of those in one row."""
    return np.ascontiguousarray((matrix @ block.reshape(len(block), -1).T).T)


def height(predicted: Singles, extremes: Singles) -> Singles:
    """How far up its range the witnesses put each tag."""
    low, high = extremes
    return np.asarray(np.minimum(np.maximum(predicted[:, LEVEL, 0], low), high) - low)


def activity_of(memory: Memory, predicted: Singles, last: Singles, extremes: Singles) -> list[Singles]:
    """What errors grow with: the predicted value, its change from the `last` reading, and a turn in that change.

    A pump starts at an unknown moment within a period, so the step at such a turn is far less certain than the rest.
    """
    change = predicted[:, SHORT, 0] - last
    return [height(predicted, extremes), np.abs(change), np.abs(change - memory.previous("activity", change))]


class Columns(NamedTuple):
    """Where each group of terms begins in the table. The first BY_TAG have a column for each tag."""

    own: int  # its own last reading, also if that is distrusted
    own_change: int
    earlier_change: int
    value: int
    square: int
    change: int
    square_change: int
    one: int
    products: int  # each pair's product, and then the change in that

    @classmethod
    def of(cls, count: int) -> "Columns":
        return cls._make([*range(0, (BY_TAG + 1) * count, count), BY_TAG * count + 1])


@dataclass(frozen=True, eq=False)
class Scales:
    """What the history says of each tag by itself."""

    centre: Floats
    span: Floats
    extremes: Singles  # (2, tags)
    zero: Singles  # where its reading is 0
    origin: Singles  # of its signed square: zero for a flow that turns round, as a loss of head does, or else its least
    noise: Singles  # the sd of its readings about a smooth course
    resolution: Singles
    stillness: Singles  # (2, tags): the mean and the most of the log of the samples for which it kept within its noise
    flattest: Singles  # the most samples for which it moved, but by far less than its noise
    slack: Singles  # the sd by which real readings differed from a history that was compressed
    is_status: Mask
    moves: Mask  # it did in the history

    def part(self, tags: Indices) -> "Scales":
        return Scales(*(getattr(self, each.name)[..., tags] for each in fields(self)))

    def scaled(self, values: Floats) -> Singles:
        return np.asarray(((values - self.centre) / self.span).clip(-FARTHEST, FARTHEST), np.float32)

    def rounding(self, variance: Floats) -> Singles:
        """The sd that each reading has from being coarser than it was in the history, or less smoothed."""
        excess = variance / self.span**2 - 2 * self.resolution.astype(float) ** 2 / 12
        return np.asarray(np.sqrt(np.maximum(excess, 0) + self.slack**2) * ~self.is_status, np.float32)

    def terms(self, memory: Memory, name: str, own: Singles, others: Singles, pairs: Indices) -> Singles:
        """(samples, Columns). A tag enters its own regressions as `own`, and the rest as `others`."""
        low, high = self.extremes
        table = np.empty((len(own), BY_TAG, len(low)), np.float32)
        now = np.empty((len(own), 3, len(low)), np.float32)
        now[:, 0] = own
        now[:, 1] = np.minimum(np.maximum(others, low - REACH), high + REACH)
        from_zero = np.minimum(np.maximum(others, low), high) - self.origin
        now[:, 2] = from_zero * np.abs(from_zero)
        before = memory.previous(f"{name}.values", now)
        changes = now - before
        table[:, 0] = before[:, 0]
        table[:, 1:3] = memory.previous(f"{name}.changes", changes[:, :2])
        table[:, 3:5] = now[:, 1:]
        table[:, 5:] = changes[:, 1:]
        products = np.empty((len(own), len(pairs), 2), np.float32)
        products[..., 0] = now[:, 1, pairs[:, 0]] * now[:, 1, pairs[:, 1]]
        products[..., 1] = products[..., 0] - memory.previous(f"{name}.products", products[..., 0])
        parts = table.reshape(len(own), -1), np.ones((len(own), 1), np.float32), products.reshape(len(own), -1)
        return np.concatenate(parts, axis=1)


class Slopes(NamedTuple):
    """Of each regression's prediction in each witness, as (MODELS x tags, tags)."""

    change: csr_array  # in its latest change
    value: csr_array  # in its value, sample after sample


@dataclass(frozen=True, eq=False)
class Expectations:
    """Regressions are numbered by horizon, then by rival, then by tag."""

    scales: Scales
    pairs: Indices  # (k, 2): a status, and a tag that counts only while that is on
    places: Indices  # (2, terms): each term's regression, and its column in the table
    weights: Singles
    spread: Singles  # (4, horizons, rivals, tags): the error that 1% pass, as a constant and weights on its activity
    usual: Singles  # (horizons, rivals, tags): the same over all of the history
    rare: Singles  # the same shape: how many times its spread the error is once in 2,000 samples
    steady: Singles  # the same shape: the share of its spread that is left in its mean over some samples
    gates: Indices  # (tags): the status while which is off each rests, or -1
    neighbours: Indices  # (k, tags): the tags whose errors have most to do with each one's

    @property
    def count(self) -> int:
        return len(self.scales.span)

    @cached_property
    def matrix(self) -> csr_array:
        width = Columns.of(self.count).products + 2 * len(self.pairs)
        return coo_array((self.weights, tuple(self.places)), (MODELS * self.count, width)).tocsr()

    def predicted(self, terms: Singles) -> Singles:
        return apply(self.matrix, terms).reshape(len(terms), len(HORIZONS), RIVALS, self.count)

    def own_weights(self, group: int) -> Singles:
        """(horizons, rivals, tags): the weight of each regression on its own tag's column of that group."""
        rows, columns = self.places
        found = np.zeros(MODELS * self.count, np.float32)
        its = columns == group + rows % self.count
        np.add.at(found, rows[its], self.weights[its])
        return found.reshape(self.usual.shape)

    @cached_property
    def slopes(self) -> Slopes:
        """A square's is taken half way up its range, and a product's while its status is on."""
        count, at = self.count, Columns.of(self.count)
        tags = np.arange(count)
        steepness = np.abs(self.scales.extremes - self.scales.origin).max(axis=0)
        products = at.products + 2 * np.arange(len(self.pairs))
        found = []
        for value, square, product in ((at.change, at.square_change, 1), (at.value, at.square, 0)):
            columns = np.concatenate([value + tags, square + tags, products + product])
            factors = np.concatenate([np.ones(count), steepness, np.ones(len(products))]).astype(np.float32)
            places = columns, np.concatenate([tags, tags, self.pairs[:, 1]])
            found.append(self.matrix @ coo_array((factors, places), (self.matrix.shape[1], count)).tocsr())
        return Slopes(*found)

    @cached_property
    def effects(self) -> csr_array:
        """(MODELS x tags, tags): what a lie of 1 on each tag adds to each error, when it is half a horizon old."""
        left = np.exp(-0.5)
        sudden = np.repeat([1, left, left, 0], RIVALS * self.count)
        lasting = np.repeat([1, (1 - left) * HORIZONS[SHORT], (1 - left) * HORIZONS[LONG], 1], RIVALS * self.count)
        own = sudden + lasting * (1 - self.own_weights(Columns.of(self.count).own).ravel())
        own[: RIVALS * self.count] = 1
        rows = np.arange(len(own))
        others = self.slopes.change * sudden[:, None] + self.slopes.value * lasting[:, None]
        return csr_array(coo_array((own, (rows, rows % self.count))) - others, dtype=np.float32)

    @cached_property
    def leaning(self) -> csr_array:
        """(tags, tags): 1 where a lie on the second would plainly move one of the first's best regressions."""
        effects = self.effects.tocoo()
        tags, is_best = effects.row % self.count, effects.row // self.count % RIVALS == 0
        leans = is_best & (np.abs(effects.data) > LEANS) & (tags != effects.col)
        return csr_array((np.ones(leans.sum(), np.float32), (tags[leans], effects.col[leans])), (self.count,) * 2)

    @cached_property
    def exposure(self) -> Slopes:
        """How far a witness that is off by 1 moves each error: at once, and in each further sample."""
        leak = np.repeat([1 / each for each in HORIZONS[:LEVEL]] + [0], RIVALS * self.count).astype(np.float32)
        adds_up = (leak > 0).astype(np.float32)
        change, value = abs(self.slopes.change), abs(self.slopes.value)
        return Slopes(csr_array(change + value), csr_array(change * leak[:, None] + value * adds_up[:, None]))
