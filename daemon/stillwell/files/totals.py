"""A totalizer's readings as rates."""

import math

from stillwell.units import HOUR_S

RATE_MARK = " (per hour)"  # after a totalizer's name, in a file that holds its rates
MODULI = sorted([2**15, 2**16, 2**24, 2**31, 2**32, *(10**digits for digits in range(3, 13))])  # at which counters wrap
FADE = 0.999  # of the largest step, with each sample


class Totalizer:
    """A rate is the rise over one period, for each hour. Where that rise is not known, it is NaN."""

    def __init__(self, period_s: float, scale: float = 1) -> None:
        """`scale` is what one count is worth."""
        self._hours, self._scale = period_s / HOUR_S, abs(scale)
        self._last = self._fallen_from = math.nan
        self._largest = 0.0

    def rate(self, total: float) -> float:
        """Give it each sample's total in turn. Zero is no reading, as devices give it for a poll, or at a start."""
        last, total = self._last, total or math.nan
        step, self._last = total - last, total
        if math.isnan(total):
            return math.nan
        if total >= self._fallen_from:  # the fall was a glitch, and this rise only undoes it
            step = math.nan
        self._fallen_from = math.nan
        if step < 0:
            step = self._unwrapped(step)
            self._fallen_from = last if math.isnan(step) else math.nan
        self._largest = max(self._largest * FADE, step)
        return step / self._hours

    def _unwrapped(self, fall: float) -> float:
        """A wrap leaves a usual step, once a round modulus is added. Any other fall is a reset."""
        moduli = (modulus * self._scale for modulus in MODULI if modulus * self._scale >= 100 * self._largest)
        return next((fall + modulus for modulus in moduli if 0 < fall + modulus <= 2 * self._largest), math.nan)
