"""The compiled loop over draws."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.draws import Draws
from pgjax.engine.moments import Moments, batch_moments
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
        indices = first + jnp.arange(width, dtype=jnp.int32)
        if width == 1:  # Even a vmap of one would slow down the loops inside a draw.
            batch, wanted = jax.tree.map(lambda x: x[None], draws(first)), jnp.ones(1, bool)
        else:
            batch, wanted = jax.vmap(draws.__call__)(indices), indices < stop
        failed = wanted & ~jax.vmap(is_finite)(*batch)
        failure = jnp.where(failed.any(), indices[failed.argmax()], NO_FAILURE)
        return first + width, Tally(moments.merge(batch_moments(batch, wanted, moments)), failure)

    return jax.lax.while_loop(unfinished, add_batch, (start, tally))[1]
