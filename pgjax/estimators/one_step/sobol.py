"""Sobol points under a nested scramble, which makes each of them exactly uniform.

Owen's scramble flips each digit by a hash of the digits before it. With the bits reversed, sums and
products do that, since they carry only upwards (Laine and Karras 2011; Burley 2020).
"""

import functools
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.hashing import threefry

_MULTIPLIERS = np.array([0x3D20ADEA, 0x05526C56, 0x53A22864], np.uint32)
Bits = TypeVar("Bits", jax.Array, np.ndarray)


def words(seed: jax.Array, indices: jax.Array, size: int, count: int) -> jax.Array:
    """Returns words [size, indices] of some of `count` points. Another seed scrambles them anew."""
    digits = max(count - 1, 1).bit_length()
    point = jnp.zeros((size, len(indices)), jnp.uint32)
    for k, direction in enumerate(_directions(size, digits)):
        point ^= direction[:, None] * (indices >> k & 1)[None]
    dimensions = jnp.arange(size, dtype=jnp.uint32)[:, None]
    return _reversed(_scrambled(point, *threefry(seed, dimensions, np.uint32(0))))


def shuffled(seed: jax.Array, index: jax.Array, count: int) -> jax.Array:
    """Reorders the points. Two scrambles of one dimension are strongly coupled without it."""
    spare = 32 - max(count - 1, 1).bit_length()
    hashes = threefry(seed, np.uint32(0), np.uint32(1))
    return _reversed(_scrambled(_reversed(index << spare), *hashes)) >> spare


@functools.lru_cache(maxsize=16)
def _directions(size: int, digits: int) -> np.ndarray:
    """SciPy's points 1, 2, 4, …, with their bits reversed. Every other is an XOR of these."""
    from scipy.stats import qmc  # Half a second, which most programs need not pay.

    if size > qmc.Sobol.MAXDIM:
        raise ValueError(
            f"Sobol points have at most {qmc.Sobol.MAXDIM:,} dimensions, but a sample takes "
            f"{size:,} random numbers. Use sampling='antithetic'."
        )
    engine, points = qmc.Sobol(size, scramble=False), []
    for k in range(digits):
        points.append(engine.fast_forward(2**k - engine.num_generated).random(1)[0])
    return _reversed((np.array(points) * 2.0**32).astype(np.uint32))


def _scrambled(x: jax.Array, offset: jax.Array, factor: jax.Array) -> jax.Array:
    x = ((x ^ x * _MULTIPLIERS[0]) + offset) * (factor | 1)
    x ^= x * _MULTIPLIERS[1]
    return x ^ x * _MULTIPLIERS[2]


def _reversed(x: Bits) -> Bits:
    for width in (1, 2, 4, 8, 16):
        mask = np.uint32(2**32 // (2**width + 1))  # Runs of `width` ones and zeros.
        x = (x >> width & mask) | (x & mask) << width
    return x
