"""Products of a large sparse matrix with vectors, on all cores."""

import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy

from pgjax import threads
from pgjax.exact.graph import Matrix

Operator: TypeAlias = Callable[[np.ndarray], np.ndarray]

WORTH_A_THREAD = 200_000  # Entries.


def product_with(matrix: Matrix) -> Operator:
    """`matrix @ x`, with a band of rows for each core. The result does not depend on the bands."""
    count = min(threads.cores(), matrix.size // WORTH_A_THREAD)
    if count < 2 or not isinstance(matrix, scipy.sparse.csr_array):
        return matrix.__matmul__
    cuts = np.linspace(0, matrix.shape[0], count + 1, dtype=int)
    first, *rest = (_band(matrix, *rows) for rows in itertools.pairwise(cuts))

    def product(x: np.ndarray) -> np.ndarray:
        others = [threads.pool("bands").submit(band.__matmul__, x) for band in rest]
        return np.concatenate([first @ x, *(other.result() for other in others)])

    return product


def in_single_precision(matrix: Matrix) -> Matrix:
    """SciPy's `astype` would sort and copy the indices."""
    if isinstance(matrix, np.ndarray):
        return matrix.astype(np.float32)
    data = matrix.data.astype(np.float32)
    return scipy.sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def _band(matrix: "scipy.sparse.csr_array", first: int, end: int) -> "scipy.sparse.csr_array":
    """A view of some rows. Slicing would copy them, and so would the constructor."""
    band = scipy.sparse.csr_array((end - first, matrix.shape[1]))
    entries = slice(matrix.indptr[first], matrix.indptr[end])
    band.data, band.indices = matrix.data[entries], matrix.indices[entries]
    band.indptr = matrix.indptr[first : end + 1] - entries.start
    return band
