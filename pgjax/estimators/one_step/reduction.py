"""Variance reduction for the values of a chunk, from the lanes of that chunk and earlier ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.estimators.leave_one_out import centred_mean, mean, others_mean
from pgjax.estimators.one_step.chunks import running_mean
from pgjax.estimators.one_step.controls import coefficients, regression
from pgjax.estimators.one_step.noise import Chunks, Noise


class Memory(NamedTuple):
    """Means over the chunks so far."""

    values: jax.Array  # [lanes, 1, rows]
    deviations: jax.Array  # Likewise.
    regression: jax.Array


class Reduced(NamedTuple):
    values: jax.Array  # f − β h, [samples, rows].
    others: jax.Array  # The same for the other lanes, on average. It has no derivative.


def no_memory(chunks: Chunks, rows: int) -> Memory:
    lanes = jnp.zeros((chunks.lanes, 1, rows))
    return Memory(lanes, lanes, jnp.zeros((2, 2, rows)))


def reduce(
    values: jax.Array, deviations: jax.Array | None, noise: Noise, memory: Memory
) -> tuple[Reduced, Memory]:
    """Subtracts a control variate, if there is one, and finds the leave-one-out baseline."""
    _, lanes, members = noise.chunks

    def by_lane(x: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(x).reshape(lanes, members, -1).astype(memory.values.dtype)

    def by_sample(x: jax.Array) -> jax.Array:
        return jnp.repeat(x, members, 1).reshape(values.shape).astype(values.dtype)

    latest = memory._replace(values=jax.vmap(centred_mean)(by_lane(values))[:, None])
    if deviations is not None:
        latest = latest._replace(
            deviations=jax.vmap(mean)(by_lane(deviations))[:, None],
            regression=regression(by_lane(values), by_lane(deviations)),
        )
    memory = running_mean(memory, latest, noise.index)
    others = by_sample(others_mean(memory.values))
    if deviations is None:
        return Reduced(values, others), memory
    beta = by_sample(coefficients(memory.regression, lanes))
    others -= beta * by_sample(others_mean(memory.deviations))
    return Reduced(values - beta * deviations, others), memory
