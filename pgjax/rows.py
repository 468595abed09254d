"""Rows of tables: reading them, and summing along a last axis, by columns where it is short.

XLA's own reduction over a few actions is five times slower on a CPU.
"""

import jax
import jax.numpy as jnp

_SHORT = 8


def take(table: jax.Array, indices: jax.Array) -> jax.Array:
    """`table[indices]` without the cost of wrapping negative indices."""
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def running_count(mask: jax.Array) -> jax.Array:
    """The barrier keeps jaxlib 0.10 from crashing where it finds that the mask is constant."""
    return jnp.cumsum(jax.lax.optimization_barrier(mask), dtype=jnp.int32)


def row_sums(x: jax.Array) -> jax.Array:
    """`x.sum(-1, keepdims=True)`."""
    return x.sum(-1, keepdims=True) if x.shape[-1] > _SHORT else add_slices(x, x.shape[-1])


def add_slices(x: jax.Array, count: int) -> jax.Array:
    """Cuts the last axis into `count` equal slices, and adds them up."""
    first, *rest = jnp.split(x, count, axis=-1)
    return sum(rest, first)


def spread(column: jax.Array, width: int) -> jax.Array:
    """A column for rows of `width`, in a form whose gradient is a sum like that of `row_sums`."""
    return column if width > _SHORT else jnp.concatenate([column] * width, axis=-1)
