"""Readings that no working instrument could give: impossible values, dropouts to zero, and flat lines."""

import numpy as np

from stillwell.core.model import Floats, some
from stillwell.core.values import LARGEST_READING, Codes, Status
from stillwell.detectors.learned.expectations import Scales
from stillwell.detectors.learned.memory import Memory, Singles

GROSS = 10  # times its range in the history, by which a reading may pass that and its own size. Storms do
DEAD = 0.02  # of its lowest value in the history, within which a reading is zero
UNREACHABLE = 0.5  # ranges between its lowest value and zero, from which a tag cannot fall there in one sample
FLAT = 0.1  # of its noise: a reading that moves by less has lost that too. An exact repeat is a copy, and not this
PATIENCE, LEAST_FLAT = 2, 12  # times the history's longest flat line, and samples more
EDGE = 0.02  # spans from the end of its range, within which a tag may honestly lie flat


def flat_runs(memory: Memory, readings: Singles, noise: Singles) -> Singles:
    """The samples for which each scaled reading has all but stood still."""
    steps = np.abs(readings - memory.previous("plausibility.last", readings))
    flat = (steps > 0) & (steps < FLAT * noise)
    return memory.leaky("plausibility.flat", flat.astype(np.float32), (~(steps >= FLAT * noise)).astype(np.float32))


class Plausibility:
    def __init__(self, scales: Scales, limits: Floats) -> None:
        """`limits` are those that the engineer gave, as (2, tags)."""
        self._scales, self._flattest = scales, PATIENCE * scales.flattest + LEAST_FLAT
        low, high = scales.centre + scales.span * scales.extremes
        reach = np.where(
            scales.moves, GROSS * np.maximum(high - low, scales.span) + np.abs(scales.centre), LARGEST_READING
        )
        self._low, self._high = np.maximum(limits[0], low - reach), np.minimum(limits[1], high + reach)
        self._has_range = np.isfinite(limits).all(axis=0)
        self._levels = np.where(scales.is_status, [scales.centre, scales.centre + scales.span], np.nan)
        self._lowest = np.where(scales.moves & (low > UNREACHABLE * (high - low)), low, np.nan)

    def judge(self, memory: Memory, values: Floats, readings: Singles) -> Codes:
        """The status of each reading in a block of samples, which are also given scaled."""
        third = np.abs(values[:, None] - self._levels).min(axis=1) > 1e-9 * np.abs(values)
        zero, present = np.abs(values) < DEAD * self._lowest, ~np.isnan(values)
        low, high = self._scales.extremes
        # It got there from its usual values at once, and not as a pump that had always run was stopped.
        stopped = (self._scales.is_status & (readings < low - 0.5)).any(axis=1, keepdims=True)
        usual = memory.latest("plausibility.usual", values > self._lowest / 2, present & (~zero | stopped), True)
        flat = flat_runs(memory, readings, self._scales.noise) > self._flattest
        flat &= (readings > low + EDGE) & (readings < high - EDGE)
        is_state = third & self._has_range & (values % 1 == 0) if some(third) else third  # as a valve's travelling is
        faulty = (third & ~is_state) | flat | (zero & usual) | (values < self._low) | (values > self._high)
        return np.where(faulty, Status.FAULT.value, np.where(is_state, Status.UNCERTAIN.value, ~present)).astype(
            np.int8
        )
