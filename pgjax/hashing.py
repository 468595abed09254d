"""Random 32-bit words, from a hash that compiles to vector code."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


@jax.jit
def threefry(seed: jax.Array, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32-20, the hash of JAX's default generator, as one loop-free expression."""
    # The rounds call lax, which traces faster than the operators do.
    keys = (seed[0], seed[1], seed[0] ^ seed[1] ^ np.uint32(0x1BD11BDA))
    x, y = jnp.broadcast_arrays(x, y)
    x, y = x + keys[0], y + keys[1]
    for i in range(1, 6):
        for r in _ROTATIONS[(i - 1) % 2]:
            x = lax.add(x, y)
            high = lax.shift_left(y, np.uint32(r))
            low = lax.shift_right_logical(y, np.uint32(32 - r))
            y = lax.bitwise_xor(x, lax.bitwise_or(high, low))
        x, y = x + keys[i % 3], y + keys[(i + 1) % 3] + np.uint32(i)
    return x, y


def seed_of(key: jax.Array) -> jax.Array:
    """Two words, from a key of any of JAX's generators."""
    return jax.random.bits(key, (2,), jnp.uint32)


def derived_seed(seed: jax.Array, number: jax.Array) -> jax.Array:
    """A seed for each number, independent of the others and of all the streams of `seed`."""
    return jnp.stack(threefry(seed, number.astype(jnp.uint32), np.uint32(2**32 - 1)))


def random_words(seed: jax.Array, stream: jax.Array, shape: int | tuple[int, ...]) -> jax.Array:
    """Returns words of 32 random bits, independent between streams."""
    counters = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.uint32).reshape(shape)
    return threefry(seed, counters, stream.astype(jnp.uint32))[0]


def random_keys(seed: jax.Array, stream: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.wrap_key_data(random_word_pairs(seed, stream, shape), impl="threefry2x32")


def random_word_pairs(seed: jax.Array, stream: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Returns words [*shape, 2] at one hash for each pair: half the cost of `random_words`.

    Reshape the result only inside a later loop. XLA would fuse the two, and lose the vector code.
    """
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(*shape, 1)
    first, second = threefry(seed, counters, stream.astype(jnp.uint32))
    return jnp.where(np.array([True, False], ndmin=first.ndim), first, second)
