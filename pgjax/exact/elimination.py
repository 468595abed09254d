"""Gaussian elimination on the equations of a graph: what it would cost, and its factors.

The transpose of I − γP is dominant by columns. Factoring that swaps no rows, so an order of the
states serves every policy, and tiny entries of a solution keep their digits.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy

from pgjax.exact.graph import Matrix, edges

Factors: TypeAlias = Callable[[np.ndarray, bool], np.ndarray]
"""Solves for a right-hand side, transposed or not. A singular matrix gives NaN or infinity."""

# SuperLU's default panels suit denser matrices, and take half as long again on these.
_SUPERLU = {"diag_pivot_thresh": 0, "panel_size": 3, "relax": 2, "options": {"SymmetricMode": True}}


class Elimination:
    """A plan for factoring any matrix whose entries lie on a graph's edges and the diagonal.

    Attributes:
        entries: How many edges a sparse graph has. Actions often share their successors.
        work: A forecast of its time, counted in the entries of a sparse product.
        bytes: A forecast of its memory.
    """

    def __init__(self, graph: Matrix) -> None:
        size = graph.shape[0]
        self._dense, self.work, self.bytes = True, size**3 / 100 + 4.0 * size**2, 16.0 * size**2
        if isinstance(graph, np.ndarray):
            return
        graph = edges(graph)
        self.entries = graph.nnz
        count, self._labels = scipy.sparse.csgraph.connected_components(graph, connection="strong")
        self._acyclic = count == size
        width = 1 if self._acyclic else self._width(graph)
        # Fitted to plane grids, whose width is √S, and to random graphs, where it is near S.
        work = 400.0 * size + 5.0 * size * width + width**3 / 5
        if work < self.work:
            self._dense, self.work = False, work
            self.bytes = 200.0 * size * math.log2(2 * width) + 20.0 * width**2

    def _width(self, graph: "scipy.sparse.csr_array") -> int:
        """About how many states must be eliminated together, as one dense block."""
        links = graph.astype(bool)
        links = links + links.T
        degrees = np.diff(links.indptr)
        # A dense row would make the search for an order quadratic. Put last, it does no harm.
        self._hubs = degrees > max(32, 8 * degrees.mean())
        self._links = links[~self._hubs][:, ~self._hubs] if self._hubs.any() else links
        order = scipy.sparse.csgraph.reverse_cuthill_mckee(self._links, symmetric_mode=True)
        places = np.argsort(order).astype(np.int32)
        spans = np.repeat(places, np.diff(self._links.indptr)) - places[self._links.indices]
        parts = scipy.sparse.csgraph.connected_components(self._links, connection="strong")[0]
        loops = self._links.nnz // 2 - len(places) + parts  # A tree is wide, but has no fill.
        return int(min(spans.max(initial=0), loops) + self._hubs.sum() + 1)

    @functools.cached_property
    def _order(self) -> np.ndarray:
        if self._acyclic:  # SciPy numbers the components so that the matrix is triangular.
            return np.argsort(self._labels)
        # SciPy gives out a minimum-degree order only with factors, so these drop every entry.
        stand_in = self._links + scipy.sparse.diags_array(np.full(self._links.shape[0], 1e9))
        rough = scipy.sparse.linalg.spilu(
            stand_in.T, drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A", **_SUPERLU
        )
        return np.append(
            np.flatnonzero(~self._hubs)[np.argsort(rough.perm_c)], np.flatnonzero(self._hubs)
        )

    def factor(self, diagonal: np.ndarray, others: Matrix) -> Factors:
        """Factors diag(`diagonal`) − `others`."""
        if self._dense:
            return dense_factors(diagonal, others)
        order = self._order
        matrix = (scipy.sparse.diags_array(diagonal, format="csr") - others)[order][:, order]
        try:
            factors = scipy.sparse.linalg.splu(matrix.T, "NATURAL", **_SUPERLU)
        except RuntimeError:  # Exactly singular.
            return lambda b, transpose: np.full_like(b, np.nan)

        def solve(b: np.ndarray, transpose: bool) -> np.ndarray:
            x = np.empty_like(b)
            x[order] = factors.solve(b[order], "N" if transpose else "T")
            return x

        return solve


def dense_factors(diagonal: np.ndarray, others: Matrix) -> Factors:
    matrix = -others if isinstance(others, np.ndarray) else (-others).toarray()
    np.fill_diagonal(matrix, diagonal)
    # A column may be dominant only up to rounding. This tilt settles such ties for the diagonal.
    tilt = np.linspace(1, 0.25, len(diagonal))
    matrix *= tilt
    lu, pivots, _ = scipy.linalg.lapack.dgetrf(matrix.T, overwrite_a=True)

    def solve(b: np.ndarray, transpose: bool) -> np.ndarray:
        if transpose:
            return scipy.linalg.lapack.dgetrs(lu, pivots, tilt * b)[0]
        return tilt * scipy.linalg.lapack.dgetrs(lu, pivots, b, trans=True)[0]

    return solve
