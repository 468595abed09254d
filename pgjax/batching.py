"""Keeping a computation out of `vmap`'s way."""

from collections.abc import Callable
from typing import TypeVar

import jax

T = TypeVar("T")


def one_at_a_time(compute: Callable[[], T]) -> T:
    """Returns `compute()`. Under `vmap` of anything that it closes over, it runs as a loop."""
    program, shapes = jax.make_jaxpr(compute, return_shape=True)()
    closed_over = list(program.consts)

    @jax.custom_batching.sequential_vmap
    def run(closed_over: list[jax.Array]) -> list[jax.Array]:
        return jax.core.eval_jaxpr(program.jaxpr, closed_over)

    return jax.tree.unflatten(jax.tree.structure(shapes), run(closed_over))
