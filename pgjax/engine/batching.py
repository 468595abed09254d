"""The compiled loop over draws, and how many of them it batches with `vmap`."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from pgjax.draws import Draws
from pgjax.engine.moments import Moments, batch_moments
from pgjax.failure import is_finite

NO_FAILURE = -1


class Tally(NamedTuple):
    moments: Moments
    failure: jax.Array  # The first draw that was not finite, or NO_FAILURE.


@functools.partial(jax.jit, static_argnames="width")
def accumulate(draws: Draws, tally: Tally, start: jax.Array, stop: jax.Array, width: int) -> Tally:
    """Adds draws [start, stop), `width` at a time. The bounds are traced, so any share a program."""

    def unfinished(carry: tuple[jax.Array, Tally]) -> jax.Array:
        return (carry[0] < stop) & (carry[1].failure == NO_FAILURE)

    def add_batch(carry: tuple[jax.Array, Tally]) -> tuple[jax.Array, Tally]:
        first, (moments, _) = carry
        indices = first + jnp.arange(width, dtype=jnp.int32)
        if width == 1:  # Even a vmap of one would slow down the loops inside a draw.
            batch, wanted = jax.tree.map(lambda x: x[None], draws(first)), jnp.ones(1, bool)
        else:
            batch, wanted = jax.vmap(draws)(indices), indices < stop
        failed = wanted & ~jax.vmap(is_finite)(*batch)
        failure = jnp.where(failed.any(), indices[failed.argmax()], NO_FAILURE)
        return first + width, Tally(moments.merge(batch_moments(batch, wanted, moments)), failure)

    return jax.lax.while_loop(unfinished, add_batch, (start, tally))[1]


def batch_width(jaxpr: core.Jaxpr, count: int) -> int:
    """Chooses how many of `count` draws, each computed by `jaxpr`, to make at once."""
    largest, primitives = _survey(jaxpr)
    cpu = jax.default_backend() == "cpu"
    # A batched while_loop waits for its slowest draw, and a callback may not be batched at all.
    if any("callback" in name or (cpu and name == "while") for name in primitives):
        return 1
    room = 2**15 if cpu else 2**25  # Elements of one array: what a cache holds, or fills a card.
    # Just two sizes, so that a change of `count` seldom compiles anything.
    return max(1, min(room // largest, 32 if count < 4096 else 1024))


@functools.lru_cache(maxsize=1024)
def _survey(jaxpr: core.Jaxpr) -> tuple[int, frozenset[str]]:
    """Returns the size of the largest array that a program makes, and its primitives."""
    shapes = [getattr(out.aval, "shape", ()) for eqn in jaxpr.eqns for out in eqn.outvars]
    inner = [_survey(subjaxpr) for subjaxpr in core.subjaxprs(jaxpr)]
    return (
        max([1, *map(math.prod, shapes), *(size for size, _ in inner)]),
        frozenset(eqn.primitive.name for eqn in jaxpr.eqns).union(*(names for _, names in inner)),
    )
