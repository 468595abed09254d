"""Discrete choices made with random integers.

Integers resolve probabilities to 2⁻³¹. Float32 uniforms would resolve them only to 2⁻²³.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pgjax.backend import on_cpu
from pgjax.rows import row_sums, take

ONE = 2**31
"""Probability 1, in the units of a uniform and of the bounds that it is compared with."""

_NARROW, _WIDE = 16, 256
_LATTICE = np.uint32(0x9E3778C1)


def uniform(words: jax.Array) -> jax.Array:
    """Returns integers that are uniform on [0, ONE)."""
    return words >> 1


def second_uniform(words: jax.Array) -> jax.Array:
    """Returns a uniform that is independent of `uniform(words)` to within 1e-8, at no further hash.

    The pair is a point of a lattice whose 2³² points fill the square evenly, because no term of the
    continued fraction of multiplier / 2³² exceeds 3.
    """
    return uniform(words * _LATTICE)


def choose(bounds: jax.Array, rows: jax.Array, u: jax.Array) -> jax.Array:
    """Returns, as a flat index into `bounds`, the last entry of each row that is at most u."""
    width = bounds.shape[1]
    if width == 1:
        return rows
    if width <= _NARROW and on_cpu():  # One contiguous read beats the scattered ones of bisection.
        passed = (take(bounds[:, 1:], rows) <= u[:, None]).astype(jnp.int32)
        return rows * width + passed.sum(1, dtype=jnp.int32)
    return bisect(bounds.ravel(), rows * width, jnp.int32(width), u, width)


def bisect(
    bounds: jax.Array, first: jax.Array, count: jax.Array, u: jax.Array, most: int
) -> jax.Array:
    """Finds the last i in [first, first + count) with bounds[i] ≤ u. No count exceeds `most`."""

    def halve(_: jax.Array, span: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        first, count = span
        half = count >> 1
        return jnp.where(take(bounds, first + half) <= u, first + half, first), count - half

    if not on_cpu():  # A fixed depth joins the kernel of the step.
        return lax.fori_loop(0, (most - 1).bit_length(), halve, (first, count), unroll=True)[0]
    depth = 32 - lax.clz(count.max() - 1)  # A wide row slows only the steps that meet it.
    return lax.fori_loop(jnp.int32(0), depth, halve, (first, count))[0]


def mass(probability: jax.Array) -> jax.Array:
    """Returns a probability in units of 1 / ONE."""
    return jnp.round(probability * float(ONE)).astype(jnp.uint32)


def lower_bounds(probs: jax.Array) -> jax.Array:
    """Returns where each category's share of [0, ONE) begins, along the last axis.

    The sum is taken in integers and the likeliest category absorbs its rounding, so that a rare
    category keeps its probability wherever it stands.
    """
    probs = probs / row_sums(probs)
    masses = mass(probs) if probs.shape[-1] <= _WIDE else _carried_masses(probs)
    missing = np.uint32(ONE) - masses.sum(-1, keepdims=True, dtype=jnp.uint32)
    masses += missing * jax.nn.one_hot(probs.argmax(-1), probs.shape[-1], dtype=jnp.uint32)
    return jnp.cumsum(masses, -1, dtype=jnp.uint32) - masses


def _carried_masses(probs: jax.Array) -> jax.Array:
    """Masses whose fractions carry along the row, since many roundings would add up."""
    whole, bits = jnp.floor(probs * float(ONE)), 32 - probs.shape[-1].bit_length()
    fractions = jnp.round((probs * float(ONE) - whole) * 2.0**bits).astype(jnp.uint32)
    carried = jnp.cumsum(fractions, -1, dtype=jnp.uint32)
    return whole.astype(jnp.uint32) + (carried >> bits) - ((carried - fractions) >> bits)
