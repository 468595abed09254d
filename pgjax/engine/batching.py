"""The compiled loop over draws."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.draws import Draws
from pgjax.engine.moments import Moments, batch_moments, draw_moments
from pgjax.failure import is_finite

NO_FAILURE = -1


class Tally(NamedTuple):
    moments: Moments
    failure: jax.Array  # The first draw that was not finite, or NO_FAILURE.


@functools.partial(jax.jit, static_argnames="width")
def accumulate(draws: Draws, tally: Tally, start: jax.Array, stop: jax.Array, width: int) -> Tally:
    """Adds draws [start, stop), `width` at a time. One program serves any bounds."""

    def unfinished(carry: tuple[jax.Array, Tally]) -> jax.Array:
        return (carry[0] < stop) & (carry[1].failure == NO_FAILURE)

    def add_batch(carry: tuple[jax.Array, Tally]) -> tuple[jax.Array, Tally]:
        first, (moments, _) = carry
        added, failure = _one(draws, first) if width == 1 else _several(draws, first, stop, width)
        return first + width, Tally(moments.merge(added), failure)

    return jax.lax.while_loop(unfinished, add_batch, (start, tally))[1]


def _one(draws: Draws, index: jax.Array) -> Tally:
    """Has no `vmap`, since even a batch of one would slow down the loops inside a draw."""
    draw = draws(index)
    return Tally(draw_moments(draw), jnp.where(is_finite(*draw), NO_FAILURE, index))


def _several(draws: Draws, first: jax.Array, stop: jax.Array, width: int) -> Tally:
    indices = first + jnp.arange(width, dtype=jnp.int32)
    batch, wanted = jax.vmap(draws.__call__)(indices), indices < stop
    failed = wanted & ~jax.vmap(is_finite)(*batch)
    failure = jnp.where(failed.any(), indices[failed.argmax()], NO_FAILURE)
    return Tally(batch_moments(batch, wanted), failure)
