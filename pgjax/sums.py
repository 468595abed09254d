"""Sums that keep the digits which single precision would lose."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class RunningSum(NamedTuple):
    """A sum that carries its rounding error, which many small terms would make into a bias.

    With a `low` of None it is a plain sum, and costs no more than one.
    """

    high: jax.Array
    low: Any

    @property
    def value(self) -> jax.Array:
        return self.high if self.low is None else self.high + self.low

    def plus(self, x: jax.Array, low: jax.Array | None = None) -> "RunningSum":
        """Adds x + low, by Knuth's two-sum."""
        high = self.high + x
        if self.low is None:
            return RunningSum(high if low is None else high + low, None)
        absorbed = high - self.high
        error = (self.high - (high - absorbed)) + (x - absorbed)
        return RunningSum(high, self.low + (error if low is None else error + low))

    def above(self, x: jax.Array) -> jax.Array:
        """Its value less x, with all the digits of that difference."""
        return self.high - x if self.low is None else (self.high - x) + self.low

    def at(self, indices: jax.Array) -> "RunningSum":
        """Some entries, with zero for an index past the end."""
        return jax.tree.map(lambda x: x.at[indices].get(mode="fill", fill_value=0), self)

    def with_entries(self, indices: jax.Array, new: "RunningSum") -> "RunningSum":
        """An index past the end is passed over."""
        return jax.tree.map(lambda x, y: x.at[indices].set(y, mode="drop"), self, new)


def on_a_grid(terms: RunningSum, bound: jax.Array) -> RunningSum:
    """The same numbers, with `high` so coarse that any sum of it within ±`bound` is exact."""
    large = 2 * jax.lax.stop_gradient(bound)
    high = jax.lax.optimization_barrier(large + terms.high) - large
    return RunningSum(high, terms.above(high))


def power_of_two_above(x: jax.Array) -> jax.Array:
    """The least that exceeds a scalar x ≥ 0, or 1 for 0.

    It is looked up, since a GPU's `ldexp` need not be exact and a TPU may lack `frexp`.
    """
    kind = jnp.finfo(x.dtype)
    powers = np.ldexp(1.0, np.arange(kind.minexp, kind.maxexp)).astype(x.dtype)
    return jnp.where(x == 0, 1, jnp.where(powers > x, powers, powers[-1]).min())


def segment_sums(terms: jax.Array, segments: jax.Array, count: int) -> jax.Array:
    sums = jnp.zeros(count, terms.dtype)
    return sums.at[segments].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def careful_segment_sums(terms: jax.Array, segments: jax.Array, count: int) -> jax.Array:
    """With about twice the digits: the terms' leading parts lie on one grid, and add exactly."""
    largest = segment_sums(jnp.abs(jax.lax.stop_gradient(terms)), segments, count).max()
    high, low = on_a_grid(RunningSum(terms, None), largest)
    return segment_sums(high, segments, count) + segment_sums(low, segments, count)
