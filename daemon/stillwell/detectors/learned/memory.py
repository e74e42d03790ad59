"""The recursions that carry state from one block of samples to the next.

A block has time on its first axis and tags on its last. It may have any length: the results are the same.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stillwell.core.model import Mask, some

Singles = NDArray[np.floating[Any]]  # of 32 bits, which is twice as fast
TINY = 1e-20  # keeps a fading sum from the subnormal numbers, on which some processors are a hundred times slower


class Memory(dict[str, NDArray[Any]]):
    """Named arrays, each made at its first use. None is changed in place, so a shallow copy is a snapshot."""

    def previous(self, name: str, block: NDArray[Any]) -> NDArray[Any]:
        """The block one sample earlier. The very first sample stands in for the one before it."""
        shifted = np.empty_like(block)
        shifted[0] = self.get(name, block[0])
        shifted[1:] = block[:-1]
        self[name] = block[-1].copy()
        return shifted

    def leaky(self, name: str, block: Singles, keep: Singles) -> Singles:
        """Overwrites the block with sum = keep * sum + block. `keep` has a row for each sample, or one for all."""
        total = self[name] if name in self else np.zeros_like(block[0])
        for t, row in enumerate(block):
            row += keep[t % len(keep)] * total
            total = row
        self[name] = total + TINY
        return block

    def latest(self, name: str, block: NDArray[Any], taken: Mask, first: float = 0) -> NDArray[Any]:
        """For each sample, the block's values when they were last `taken`."""
        held, last = block.copy(), self.get(name, first)
        for row, stays in zip(held, ~taken, strict=True) if some(~taken) else ():
            np.copyto(row, last, where=stays)
            last = row
        self[name] = held[-1].copy()
        return held

    def streak(self, name: str, holds: Mask) -> Singles:
        """The samples in a row for which it has held."""
        ones = holds.astype(np.float32)
        if some(holds):
            return self.leaky(name, ones.copy(), ones)
        self[name] = ones[-1]
        return ones
