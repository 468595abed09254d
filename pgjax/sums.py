"""Sums that keep the digits which single precision would lose."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class RunningSum(NamedTuple):
    """A sum that carries its rounding error, which many small terms would make into a bias."""

    high: jax.Array
    low: jax.Array

    def plus(self, x: jax.Array) -> "RunningSum":
        high = self.high + x
        absorbed = high - self.high
        return RunningSum(high, self.low + ((self.high - (high - absorbed)) + (x - absorbed)))

    def minus(self, other: "RunningSum") -> jax.Array:
        return (self.high - other.high) + (self.low - other.low)


def segment_sums(terms: jax.Array, segments: jax.Array, count: int) -> jax.Array:
    sums = jnp.zeros(count, terms.dtype)
    return sums.at[segments].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def careful_segment_sums(terms: jax.Array, segments: jax.Array, count: int) -> jax.Array:
    """With about twice the digits: the terms' leading parts lie on one grid, and add exactly."""
    largest = segment_sums(jnp.abs(jax.lax.stop_gradient(terms)), segments, count).max()
    exponent = jnp.frexp(jnp.maximum(largest, 1e-20))[1]
    grid = jnp.ldexp(jnp.finfo(terms.dtype).eps, exponent)
    high = jnp.round(terms / grid) * grid
    return segment_sums(high, segments, count) + segment_sums(terms - high, segments, count)
