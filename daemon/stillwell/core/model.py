"""The plant as the detector knows it: a linear model with noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

SPARSE_FROM = 20_000  # entries in C
HORIZON = 8  # samples in the window, the paper's T


@dataclass(frozen=True, eq=False)
class Regimes:
    """Process noise that only some steps have: when a status changes, or while it has a rare value.

    A pump starts at some unknown moment within a period, so that step is far less certain than the rest.
    """

    inputs: NDArray[np.intp]  # (k)
    values: Floats  # (k): the rare value, or NaN for a change
    Q: Floats  # (k, n, n)

    def active(self, before: Floats, now: Floats) -> Mask:
        """(..., k), from the inputs at the two ends of a step."""
        before, now = before[..., self.inputs], now[..., self.inputs]
        return np.asarray((np.isnan(self.values) & (before != now)) | (before == self.values) | (now == self.values))


@dataclass(frozen=True, eq=False)
class Model:
    """x' = A x + B u + B_next u' + offset + w and y = C x + v, with cov(w) = Q and cov(v) = R.

    There are n states, p inputs and m sensors. `critical` is the paper's C_c, and `gain` is K in
    u = feed-forward - K (x - setpoint).
    """

    period_s: float
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    sensors: tuple[str, ...]
    A: Floats
    B: Floats
    B_next: Floats
    C: Floats
    offset: Floats
    Q: Floats
    R: Floats
    critical: Floats
    setpoint: Floats
    gain: Floats | None = None
    regimes: Regimes | None = None
    # By tag:
    units: Mapping[str, str] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    statuses: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # an input's only two values

    @cached_property
    def tags(self) -> tuple[str, ...]:
        """Everything a sample holds, in its order."""
        return self.sensors + self.inputs

    @cached_property
    def critical_states(self) -> Mask:
        return np.asarray((self.critical != 0).any(axis=0))

    @cached_property
    def correlated_noise(self) -> bool:
        return bool(np.count_nonzero(self.R) > len(self.R))

    @cached_property
    def sparse_C(self) -> Any:
        """C for products with whole matrices, of which a large plant's are mostly zeros."""
        if self.C.size < SPARSE_FROM or np.count_nonzero(self.C) > self.C.size / 20:
            return self.C
        from scipy.sparse import csr_array

        return csr_array(self.C)

    @cached_property
    def limits(self) -> Floats:
        """(2, tags): below the first row or above the second, a reading is an instrument's fault."""
        given = np.array([self.ranges.get(tag, (None, None)) for tag in self.tags], float).T
        return np.where(np.isnan(given), [[-np.inf], [np.inf]], given)

    def samples(self, seconds: float, least: int, most: int) -> int:
        """A duration as a number of samples, within bounds."""
        return min(max(round(seconds / self.period_s), least), most)


def some(array: NDArray[np.generic]) -> bool:
    """`array.any()`, several times faster on the short arrays that every step handles."""
    return bool(np.count_nonzero(array))


def window_matrix(A: Floats, C: Floats, horizon: int = HORIZON) -> Floats:
    """H0 of equation 6: C A, C A^2, ..., C A^T stacked, (T m, n)."""
    return np.vstack([C @ np.linalg.matrix_power(A, k + 1) for k in range(horizon)])


def observed_rank(A: Floats, C: Floats) -> int:
    """The dimension of the state space that the rows of C observe; n if (A, C) is observable.

    The space is grown one orthonormal step at a time, since the textbook matrix of powers of A
    loses its rank to rounding when A is near the identity.
    """
    basis = np.empty((0, len(A)))
    fresh = C / np.maximum(np.linalg.norm(C, axis=1, keepdims=True), 1e-300)
    while len(fresh) and len(basis) < len(A):
        for _ in range(2):  # once leaves rounding error that the next step would take for a direction
            fresh = fresh - fresh @ basis.T @ basis
        _, sizes, rows = np.linalg.svd(fresh, full_matrices=False)
        basis = np.vstack([basis, rows[sizes > 1e-9]])
        fresh = rows[sizes > 1e-9] @ A
    return len(basis)
