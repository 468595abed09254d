"""Foreseeing that an episode will outlast max_steps, without running it that far."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.estimators.walker import TableWalker

NO_TRAP = -1


class _Search(NamedTuple):
    can_end: jax.Array
    growing: jax.Array
    sweeps: jax.Array


def find_trap(
    walker: TableWalker, positions: jax.Array, max_steps: jax.Array, effort: jax.Array
) -> jax.Array:
    """Returns a state where some episode is all but certain to outlast max_steps, or NO_TRAP.

    The candidates are the states from which no likely path leads to an end. Whatever set that is,
    the chance to leave it in time is at most max_steps times the largest chance to leave it in one
    step. So a search that is cut short finds fewer traps, but no false ones.

    Args:
        positions: Those of the episodes. Ended ones may be among them.
        effort: About how many outcomes the search may look at.
    """
    tables = walker.tables
    slots = jnp.arange(len(tables.probs), dtype=jnp.int32)
    origins, successors = tables.state(slots), walker.observe(slots)
    chances = walker.probs.ravel()[tables.pair(slots)] * tables.probs
    chances *= max_steps.astype(chances.dtype)

    def chance_to_enter(states: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(jnp.where(states[successors], chances, 0), origins, len(states))

    def sweep(last: _Search) -> _Search:
        can_end = last.can_end | (chance_to_enter(last.can_end) > 0.5)
        return _Search(can_end, (can_end != last.can_end).any(), last.sweeps + 1)

    can_end = jax.lax.while_loop(
        lambda search: search.growing & (search.sweeps < effort / len(slots)),
        sweep,
        _Search(
            jnp.arange(tables.sink + 1) == tables.sink, jnp.array(True), jnp.zeros_like(effort)
        ),
    ).can_end
    escape = jnp.where(can_end, 0, chance_to_enter(can_end)).max()
    states = walker.observe(positions)
    inside = ~can_end[states]
    all_escape = escape ** inside.sum(dtype=escape.dtype)
    return jnp.where(all_escape < 1e-6, states[inside.argmax()], NO_TRAP)
