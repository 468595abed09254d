"""Random words turned into uniform and normal numbers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.backend import in_memory


def open_uniform(words: jax.Array, dtype: Any) -> jax.Array:
    """Numbers in (0, 1], as fine near zero as 31 bits allow."""
    return ((words >> 1).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-31


def rayleigh(words: jax.Array, dtype: Any) -> jax.Array:
    """The length of a pair of standard normals."""
    return jnp.sqrt(-2 * jnp.log(open_uniform(words, dtype)))


def gumbel(words: jax.Array, dtype: Any) -> jax.Array:
    """Its upper tail, which is what picks a rare category, is as fine as 31 bits allow."""
    return -jnp.log(-jnp.log1p(-open_uniform(words, dtype) * (1 - jnp.finfo(dtype).epsneg)))


def normal_quantiles(words: jax.Array, dtype: Any) -> jax.Array:
    """Standard normals that rise with their words, so that even words give even normals."""
    bits = min(jnp.finfo(dtype).nmant + 1, 31)
    centred = (words >> (32 - bits)).astype(jnp.int32).astype(dtype) - (2 ** (bits - 1) - 0.5)
    return math.sqrt(2) * jax.lax.erf_inv(centred * 2.0 ** (1 - bits))


def box_muller(words: jax.Array, dtype: Any) -> jax.Array:
    """Two standard normals for each two words, at a third of the cost of their quantiles.

    The angle lies within π/4 of zero, where short series are exact to rounding. The lowest bit of
    each word then picks one of the four quarters.
    """

    def make() -> jax.Array:
        first, second = words.reshape(2, -1)
        angle = (second | 1).astype(jnp.int32).astype(dtype) * (math.pi / 4 * 2.0**-31)
        radius = rayleigh(first, dtype)
        along = jnp.where(first & 1 == 1, radius, -radius) * _series(angle, 0)
        across = radius * angle * _series(angle, 1)
        swapped = (second & 1 == 1)[:, None] ^ np.array([[True, False]])
        return jnp.where(swapped, along[:, None], across[:, None])

    return in_memory(make).ravel()


def _series(x: jax.Array, odd: int) -> jax.Array:
    """Taylor's series of cos x, or of sin x / x."""
    total = jnp.zeros_like(x)
    for k in reversed(range(5 if x.dtype.itemsize == 4 else 8)):
        total = total * (x * x) + (-1) ** k / math.factorial(2 * k + odd)
    return total
