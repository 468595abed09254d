"""Variance reduction for the values of a chunk, from the lanes of that chunk and earlier ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.estimators.leave_one_out import centred_mean, others_mean
from pgjax.estimators.one_step.chunks import running_mean
from pgjax.estimators.one_step.controls import coefficients, regression
from pgjax.estimators.one_step.noise import Chunks, Noise


class Memory(NamedTuple):
    """Means over the chunks so far."""

    values: jax.Array  # [lanes, rows]
    deviations: jax.Array  # Likewise.
    regression: jax.Array


class Reduced(NamedTuple):
    values: jax.Array  # f − β h, [samples, rows].
    others: jax.Array  # The same for the other lanes, on average. It has no derivative.


def no_memory(chunks: Chunks, row_axis: tuple[int, ...]) -> Memory:
    lanes = jnp.zeros((chunks.lanes, *row_axis))
    return Memory(lanes, lanes, jnp.zeros((2, 2, *row_axis)))


def reduce(
    values: jax.Array, deviations: jax.Array | None, noise: Noise, memory: Memory
) -> tuple[Reduced, Memory]:
    """Subtracts a control variate, if there is one, and finds the leave-one-out baseline."""
    number, lanes, members = noise.chunks

    def by_lane(x: jax.Array) -> jax.Array:
        x = jax.lax.stop_gradient(x).astype(memory.values.dtype)
        return x.reshape(lanes, members, *x.shape[1:])

    def by_sample(x: jax.Array) -> jax.Array:
        return jnp.repeat(x, members, 0).astype(values.dtype)

    latest = memory._replace(values=jax.vmap(centred_mean)(by_lane(values)))
    if deviations is not None:
        latest = latest._replace(
            deviations=by_lane(deviations).mean(1),
            regression=regression(by_lane(values), by_lane(deviations)),
        )
    memory = running_mean(memory, latest, noise.index) if number > 1 else latest
    others = by_sample(others_mean(memory.values))
    if deviations is None:
        return Reduced(values, others), memory
    beta = by_sample(coefficients(memory.regression, lanes))
    others -= beta * by_sample(others_mean(memory.deviations))
    return Reduced(values - beta * deviations, others), memory
