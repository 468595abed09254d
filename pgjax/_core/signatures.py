"""What a trace depends on, besides the function."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax

from pgjax.arguments import PyTree
from pgjax.backend import on_cpu

_SETTINGS = (
    *(jax.enable_x64, jax.default_matmul_precision, jax.default_prng_impl),
    *(jax.numpy_dtype_promotion, jax.numpy_rank_promotion, jax.threefry_partitionable),
)


class Signature(NamedTuple):
    """The types of some arguments, and this thread's JAX settings."""

    structure: Any
    types: tuple[Any, ...]
    settings: tuple[Hashable, ...]

    @classmethod
    def of(cls, tree: PyTree) -> "Signature":
        leaves, structure = jax.tree.flatten(tree)
        types = tuple([_type(x) for x in leaves])
        return cls(structure, types, (*[x.value for x in _SETTINGS], on_cpu()))

    def shapes(self) -> PyTree:
        """With no word of where the arrays lie."""
        shapes = (jax.ShapeDtypeStruct(*x[:2], weak_type=x[2]) for x in self.types)
        return self.structure.unflatten(shapes)


def _type(x: Any) -> tuple[Any, ...]:
    known = x if hasattr(x, "weak_type") or isinstance(x, jax.Array) else jax.typeof(x)
    return known.shape, known.dtype, getattr(known, "weak_type", False)  # A key has none.
