"""A chain's states as users write them, turned into arrays that a loop can carry."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced, trace
from pgjax.arguments import PyTree, is_list_of_numbers, key_shape, named_leaves, other_structure


def as_state(x: Any) -> PyTree:
    """A list of numbers is a vector."""
    as_vector = isinstance(x, list) and (
        is_list_of_numbers(x) or all(getattr(item, "shape", None) == () for item in x)
    )
    return jnp.asarray(x) if as_vector else jax.tree.map(jnp.asarray, x)


def read_kernel(kernel: Callable[[jax.Array, PyTree], PyTree], start: PyTree) -> Traced:
    """Traces it for the dtypes that it returns, which a start such as 0 may not have."""
    x = start
    for _ in range(3):  # One leaf may pass its dtype on to another.
        traced = trace("The kernel", lambda key, x: as_state(kernel(key, x)), key_shape(), x)
        later = traced.shapes
        if jax.tree.structure(later) != jax.tree.structure(x):  # type: ignore[operator]
            raise other_structure("kernel(key, x)", later, "start", x)
        pairs = list(zip(named_leaves("start", x).items(), jax.tree.leaves(later), strict=True))
        for (name, a), b in pairs:
            if a.shape != b.shape:
                raise ValueError(
                    f"{name} has shape {a.shape}, but the kernel returns {b.shape}. "
                    "Both are the state of one chain."
                )
        if all(a.dtype == b.dtype for (_, a), b in pairs):
            break
        x = later
    return traced
