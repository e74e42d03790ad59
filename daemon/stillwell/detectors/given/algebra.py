"""The matrix operations that kernels use."""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address, overload
from numpy.typing import NDArray
from scipy.linalg import lapack

from stillwell.core.compiled import inner, kernel
from stillwell.core.model import Floats

Singles = NDArray[np.floating[Any]]  # float32 is twice as fast, and ample for a test


@inner
def add_product(total: Singles, sparse: Floats, dense: Singles) -> None:
    """Add `sparse @ dense`, at no cost for the zeros of the first."""
    for i in range(sparse.shape[0]):
        for k in range(sparse.shape[1]):
            if sparse[i, k]:
                factor = total.dtype.type(sparse[i, k])
                for j in range(total.shape[1]):
                    total[i, j] += factor * dense[k, j]


@inner
def product(sparse: Floats, dense: Singles) -> Any:
    total = np.zeros((sparse.shape[0], dense.shape[1]), dense.dtype)
    add_product(total, sparse, dense)
    return total


@inner
def transposed(matrix: Floats) -> Floats:
    result = np.empty((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[1]):
        for j in range(matrix.shape[0]):
            result[i, j] = matrix[j, i]
    return result


@inner
def single(matrix: Floats) -> Singles:
    result = np.empty(matrix.shape, np.float32)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[i, j] = matrix[i, j]
    return result


@inner
def column_squares(matrix: Singles) -> Any:
    """The sum of each column's squares."""
    sums = np.zeros(matrix.shape[1], matrix.dtype)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            sums[j] += matrix[i, j] * matrix[i, j]
    return sums


def _invert_factor(matrix: Floats) -> bool:
    """Put the inverse of its Cholesky factor in its lower triangle, if it has one. LAPACK sees its transpose."""
    return not (lapack.dpotrf(matrix.T, overwrite_a=True)[1] or lapack.dtrtri(matrix.T, overwrite_c=True)[1])


@overload(_invert_factor)
def _invert_factor_compiled(matrix):  # type: ignore[no-untyped-def]
    """Numba has no inverse of a triangle, so this calls the same two routines."""

    def invert(matrix):  # type: ignore[no-untyped-def]
        upper, whole = np.full(1, ord("U"), np.uint8), np.full(1, ord("N"), np.uint8)
        n, failed = np.full(1, len(matrix), np.int32), np.zeros(1, np.int32)
        _DPOTRF(upper.ctypes, n.ctypes, matrix.ctypes, n.ctypes, failed.ctypes)
        if not failed[0]:
            _DTRTRI(upper.ctypes, whole.ctypes, n.ctypes, matrix.ctypes, n.ctypes, failed.ctypes)
        return not failed[0]

    return invert


def _routine(name: str, arguments: int) -> Any:
    add_symbol(f"stillwell_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    return types.ExternalFunction(f"stillwell_{name}", types.void(*[types.voidptr] * arguments))


_DPOTRF, _DTRTRI = _routine("dpotrf", 5), _routine("dtrtri", 6)


@kernel
def whitener(S: Floats) -> Floats:
    """The inverse of a covariance's Cholesky factor.

    If rounding has cost an eigenvalue its sign, the variances are raised a little. Failing that, they alone count.
    """
    for share in (0.0, 1e-12, 1e-9, 1e-6, 1e-3):
        factor = S.copy()
        for i in range(len(S)):
            factor[i, i] = abs(S[i, i]) * (1 + share) + 1e-300
            for j in range(i + 1, len(S)):
                factor[i, j] = 0
        if not len(S) or _invert_factor(factor):
            return factor
    factor = np.zeros(S.shape)
    for i in range(len(S)):
        factor[i, i] = (abs(S[i, i]) + 1e-300) ** -0.5
    return factor
