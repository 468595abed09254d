"""The compiled loop over draws."""

from typing import NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree
from pgjax.draws import Draws
from pgjax.failure import is_finite

NO_FAILURE = -1


class Summary(Protocol):
    """A pytree of fixed size that draws are added to."""

    def add(self, batch: PyTree, indices: jax.Array, wanted: jax.Array) -> Self:
        """Adds the `wanted` draws along axis 0, which include the first."""

    def merge(self, other: Self) -> Self: ...


S = TypeVar("S", bound=Summary)


class Tally(NamedTuple):
    summary: PyTree  # A Summary.
    failure: jax.Array  # The first draw that was not finite, or NO_FAILURE.


def accumulate(
    draws: Draws, tally: Tally, start: jax.Array, stop: jax.Array, *, width: int
) -> Tally:
    """Adds draws [start, stop), `width` at a time. One program serves any bounds."""

    def unfinished(carry: tuple[jax.Array, Tally]) -> jax.Array:
        return (carry[0] < stop) & (carry[1].failure == NO_FAILURE)

    def add_batch(carry: tuple[jax.Array, Tally]) -> tuple[jax.Array, Tally]:
        first, (summary, _) = carry
        indices = first + jnp.arange(width, dtype=jnp.int32)
        if width == 1:  # Even a vmap over one draw would slow down the loops inside it.
            batch, wanted = jax.tree.map(lambda x: x[None], draws(first)), jnp.ones(1, bool)
        else:
            batch, wanted = jax.vmap(draws.__call__)(indices), indices < stop
        failed = wanted & ~jax.vmap(is_finite)(*batch)
        failure = jnp.where(failed.any(), first + failed.argmax().astype(jnp.int32), NO_FAILURE)
        return first + width, Tally(summary.add(batch, indices, wanted), failure)

    return jax.lax.while_loop(unfinished, add_batch, (start, tally))[1]
