"""Which states lead to which. A graph is a square matrix, dense or sparse, of chances."""

from typing import TypeAlias

import numpy as np
import scipy

Matrix: TypeAlias = "np.ndarray | scipy.sparse.sparray"


def edges(graph: Matrix) -> "scipy.sparse.csr_array":
    """A copy with no zero and no duplicate, which SciPy's graph routines would misread."""
    copy = scipy.sparse.csr_array(graph, copy=True)
    copy.sum_duplicates()
    copy.eliminate_zeros()
    return copy


def reachable_from(graph: Matrix, sources: np.ndarray) -> np.ndarray:
    """A mask of the states that the mask `sources` can lead to, itself included."""
    if sources.all() or not sources.any():
        return sources
    # One more state, which leads to every source, makes it a single search.
    size = len(sources)
    rooted = scipy.sparse.vstack(
        [edges(graph), scipy.sparse.csr_array(sources[None], dtype=float)], "csr"
    )
    rooted.resize((size + 1, size + 1))
    found = np.zeros(size + 1, bool)
    found[scipy.sparse.csgraph.breadth_first_order(rooted, size, return_predecessors=False)] = True
    return found[:size]


def leading_to(graph: Matrix, targets: np.ndarray) -> np.ndarray:
    """A mask of the states that can lead to the mask `targets`, itself included."""
    return reachable_from(graph.T, targets)


def closed_classes(graph: Matrix) -> np.ndarray:
    """Numbers the sets of states that reach each other and are never left. The rest get −1."""
    graph = edges(graph)
    count, labels = scipy.sparse.csgraph.connected_components(graph, connection="strong")
    closed = np.ones(count, bool)
    if count > 1:
        here, there = np.repeat(labels, np.diff(graph.indptr)), labels[graph.indices]
        closed[here[here != there]] = False
    return np.where(closed, np.cumsum(closed) - 1, -1)[labels]


def listed(mask: np.ndarray) -> str:
    states = np.flatnonzero(mask)
    more = f" and {len(states) - 10:,} more" if len(states) > 10 else ""
    return f"state{'s' * (len(states) > 1)} {', '.join(map(str, states[:10]))}{more}"
