"""Solving (I − γP) x = b and its transpose, to the relative accuracy of each entry."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

_DENSE_SIZE = 200
_KRYLOV_ITERATIONS = 300
_REFINEMENTS = 40
_BACKWARD_ERROR = 1e-14


class LinearSystem:
    """Solves with a diagonally dominant matrix. A singular one gives NaN or infinity.

    Factors are cheap for a small, dense or banded matrix, and ruinous for a large random one, where
    BiCGSTAB converges fast. So that is tried there, verified, and replaced by factors if it fails.
    """

    def __init__(self, matrix: sparse.csr_array) -> None:
        size = matrix.shape[0]
        self._matrix = matrix
        self._dense = size <= _DENSE_SIZE or matrix.nnz > size**2 / 10
        self._iterate = not self._dense and _bandwidth(matrix) > 3 * math.sqrt(size)

    def solve(self, b: np.ndarray, *, transpose: bool = False) -> np.ndarray:
        if self._iterate:
            x = _refined_bicgstab(self._matrix.T if transpose else self._matrix, b)
            if x is not None:
                return x
            self._iterate = False
        return self._factored(b, transpose)

    @functools.cached_property
    def _factored(self) -> Callable[[np.ndarray, bool], np.ndarray]:
        # The transpose is dominant by columns, so no rows are swapped and tiny entries stay exact.
        transposed = self._matrix.T
        if self._dense:
            lu, pivots, _ = linalg.lapack.dgetrf(transposed.toarray(), overwrite_a=True)
            return lambda b, transpose: linalg.lapack.dgetrs(lu, pivots, b, trans=not transpose)[0]
        try:
            factors = sparse_linalg.splu(
                transposed, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError:  # Exactly singular.
            return lambda b, transpose: np.full_like(b, np.nan)
        return lambda b, transpose: factors.solve(b, "N" if transpose else "T")


def _bandwidth(matrix: sparse.csr_array) -> int:
    """How far entries lie from the diagonal in a good ordering: about √S for a plane grid."""
    places = np.argsort(csgraph.reverse_cuthill_mckee(matrix))
    rows, columns = matrix.tocoo().coords
    return int(np.abs(places[rows] - places[columns]).max())


def _refined_bicgstab(matrix: sparse.sparray, b: np.ndarray) -> np.ndarray | None:
    """Returns x whose every equation holds to rounding, or None."""
    magnitudes, jacobi = abs(matrix), sparse.diags_array(1 / matrix.diagonal())
    x = np.zeros_like(b)
    for _ in range(_REFINEMENTS):
        residual = b - matrix @ x
        # Equations that hold are left alone, or their rounding would drown those of tiny entries.
        slack = _BACKWARD_ERROR * (magnitudes @ np.abs(x) + np.abs(b)) + 1e-280
        residual[np.abs(residual) <= slack] = 0
        scale = np.abs(residual).max()
        if scale == 0:
            return x
        correction, status = sparse_linalg.bicgstab(
            matrix, residual / scale, rtol=1e-8, maxiter=_KRYLOV_ITERATIONS, M=jacobi
        )
        # A breakdown, whose status is negative, still leaves a better start for the next round.
        if status > 0 or not np.isfinite(correction).all():
            return None
        x += scale * correction
    return None
