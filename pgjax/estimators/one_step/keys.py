"""Keys whose random bits are antithetic, or Sobol points, for any sampler written on `jax.random`.

The bits of each key are uniform, so every sample has the right distribution whatever the sampler
does with them. A key's data is its lane's seed, and its number within that lane.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from pgjax.estimators.one_step import sobol
from pgjax.hashing import random_words, threefry

_SPLIT, _FOLD, _LOW_HALF = np.array([2, 3, 4], np.uint32)  # Streams that no words come from.


def coupled_keys(seeds: jax.Array, members: jax.Array, generator: Any) -> jax.Array:
    """Returns keys [lanes × members], given seeds [lanes, 2]."""
    data = [jnp.repeat(seeds, len(members), 0), jnp.tile(members, len(seeds))[:, None]]
    return jax.random.wrap_key_data(jnp.concatenate(data, 1), impl=generator)


@functools.cache
def antithetic_generator() -> Any:
    def words(seed: jax.Array, member: jax.Array, size: int) -> jax.Array:
        plain = random_words(seed, jnp.uint32(0), size)
        return jnp.where(member == 1, ~plain, plain)

    return _generator("antithetic", words)


@functools.cache
def sobol_generator(count: int) -> Any:
    def words(seed: jax.Array, member: jax.Array, size: int) -> jax.Array:
        return sobol.words(seed, sobol.shuffled(seed, member, count)[None], size, count)

    return _generator(f"sobol{count}", words)


def _generator(name: str, words: Callable[[jax.Array, jax.Array, int], jax.Array]) -> Any:
    def derived(key: jax.Array, numbers: jax.Array, stream: np.uint32) -> jax.Array:
        return jnp.stack(jnp.broadcast_arrays(*threefry(key[:2], numbers, stream), key[2]), -1)

    def split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return derived(key, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape), _SPLIT)

    def random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
        high = words(key[:2], key[2], math.prod(shape)).reshape(shape)
        if width <= 32:
            return (high >> (32 - width)).astype(f"uint{width}")
        low = random_bits(derived(key, jnp.uint32(0), _LOW_HALF), 32, shape)
        return high.astype(jnp.uint64) << 32 | low.astype(jnp.uint64)

    def seed(_: jax.Array) -> NoReturn:
        raise TypeError("A coupled key comes from its lane, not from a seed.")

    return define_prng_impl(
        key_shape=(3,),
        seed=seed,
        split=split,
        random_bits=random_bits,
        fold_in=lambda key, number: derived(key, jnp.uint32(number), _FOLD),
        name=name,
        tag=name,
    )
