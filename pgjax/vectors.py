"""Gradients as users hand them over, turned into flat vectors."""

import itertools
from typing import Any

import jax
import numpy as np
import scipy

from pgjax.arguments import PyTree, named_leaves, other_structure


def flatten(gradient: PyTree) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(gradient)], dtype=np.float64)


def as_array(name: str, leaf: Any) -> np.ndarray:
    """Reads an array of NumPy, SciPy, JAX or PyTorch, or nested lists of numbers."""
    if isinstance(leaf, list | tuple) and leaf and hasattr(leaf[0], "detach"):
        leaf = [as_array(name, x) for x in leaf]
    if hasattr(leaf, "detach"):  # NumPy cannot read a tensor that has a graph, a GPU or bfloat16.
        leaf = leaf.detach().cpu().to_dense()
        leaf = leaf if leaf.element_size() >= 4 else leaf.float()
    try:
        array = leaf.toarray() if scipy.sparse.issparse(leaf) else np.asarray(leaf)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(f"{name} must hold real numbers, but is {leaf!r:.60}.")
    return array


class Layout:
    """Where each leaf of a gradient lies in its flat vector.

    Attributes:
        columns: Each leaf's slice, under its path, such as `['w']`.
    """

    def __init__(self, name: str, like: PyTree) -> None:
        self._name, self._like = name, like
        self._structure: Any = jax.tree.structure(like)
        self._shapes = {path: np.shape(x) for path, x in named_leaves("", like).items()}
        ends = [0, *itertools.accumulate(int(np.prod(shape)) for shape in self._shapes.values())]
        self.columns = dict(zip(self._shapes, map(slice, ends, ends[1:]), strict=True))
        self.size = ends[-1]

    def has_structure_of(self, tree: PyTree) -> bool:
        return jax.tree.structure(tree) == self._structure

    def leaves(self, name: str, tree: PyTree, *, stacked: bool = False) -> list[np.ndarray]:
        """Returns the arrays of a gradient, or of several along axis 0, if it has this layout."""
        try:
            parts = self._structure.flatten_up_to(tree)
        except ValueError:
            # A tuple may stand for a list, or one kind of dict for another.
            named = named_leaves("", tree)
            if named.keys() != self._shapes.keys():
                raise other_structure(name, tree, self._name, self._like) from None
            parts = [named[path] for path in self._shapes]
        arrays: list[np.ndarray] = []
        for (path, shape), part in zip(self._shapes.items(), parts, strict=True):
            if part is None or isinstance(part, dict):
                raise other_structure(name, tree, self._name, self._like)
            arrays.append(as_array(name + path, part))
            got, count = arrays[-1].shape, arrays[0].shape[:1]
            if got != ((*(count or ["draws"]), *shape) if stacked else shape):
                raise ValueError(
                    f"{name}{path} has shape {got}, but {self._name}{path} has {shape}."
                    + stacked * " Every leaf needs the same number of draws, along axis 0."
                )
        return arrays

    def tree(self, vector: np.ndarray) -> PyTree:
        """The inverse of `flatten`."""
        leaves = (vector[at].reshape(self._shapes[path]) for path, at in self.columns.items())
        return self._structure.unflatten(leaves)

    def entry(self, i: int) -> str:
        """Names entry i of the flat vector, such as `['w'][0, 3]`."""
        path = next(path for path, at in self.columns.items() if i < at.stop)
        index = np.unravel_index(i - self.columns[path].start, self._shapes[path])
        return f"{path}{list(map(int, index)) or ''}"

    def require_finite(self, name: str, vector: np.ndarray) -> None:
        if not (finite := np.isfinite(vector)).all():
            i = int(finite.argmin())
            raise ValueError(f"{name}{self.entry(i)} is {vector[i]}, which is not finite.")
