"""A chain's states as users write them, turned into arrays that a loop can carry."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree, is_list_of_numbers, named_leaves, other_structure


def as_state(x: Any) -> PyTree:
    """A list of numbers is a vector."""
    as_vector = isinstance(x, list) and (
        is_list_of_numbers(x) or all(getattr(item, "shape", None) == () for item in x)
    )
    return jnp.asarray(x) if as_vector else jax.tree.map(jnp.asarray, x)


def like_later_states(x: PyTree, step: Callable[[jax.Array, PyTree], PyTree]) -> PyTree:
    """Gives a start such as 0 the dtypes that the kernel returns."""
    for _ in range(2):  # One leaf may pass its dtype on to another.
        later = jax.eval_shape(step, jnp.int32(0), x)
        if jax.tree.structure(later) != jax.tree.structure(x):  # type: ignore[operator]
            raise other_structure("kernel(key, x)", later, "start", x)
        for (name, a), b in zip(
            named_leaves("start", x).items(), jax.tree.leaves(later), strict=True
        ):
            if a.shape != b.shape:
                raise ValueError(
                    f"{name} has shape {a.shape[1:]}, but the kernel returns {b.shape[1:]}. "
                    "Both are the state of one chain."
                )
        x = jax.tree.map(lambda a, b: a if a.dtype == b.dtype else a.astype(b.dtype), x, later)
    return x
