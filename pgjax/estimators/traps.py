"""Foreseeing that an episode will outlast max_steps, without running them all that far."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax import hashing
from pgjax.arguments import PyTree
from pgjax.estimators.rollout import Queue, Rollout, rows_of

NO_TRAP = -1
OUTLASTED = -2
"""A trap that has no number, as in an Env."""

_STRIDE = 100


class _Search(NamedTuple):
    can_end: jax.Array
    growing: jax.Array
    sweeps: jax.Array


def run_ahead(rollout: Rollout, queue: Queue, effort: jax.Array) -> jax.Array:
    """Runs a copy of one episode on its own, and returns OUTLASTED if that passes max_steps."""
    walker, cursor = rollout.walker, queue.cursor
    seed = hashing.derived_seed(rollout.seed, cursor.stream + 1)

    def going(carry: tuple[jax.Array, PyTree]) -> jax.Array:
        return ~walker.ended(carry[1])[0] & (effort > 0)

    def stride(carry: tuple[jax.Array, PyTree]) -> tuple[jax.Array, PyTree]:
        time, position = carry
        return time + _STRIDE, walker.walk(position, walker.noise(seed, time, _STRIDE, 1))[0]

    start = cursor.time, rows_of(queue.positions, cursor.read, 1)
    last = jax.lax.while_loop(lambda x: going(x) & (x[0] < rollout.clock.max_steps), stride, start)
    return jnp.where(going(last), jnp.int32(OUTLASTED), jnp.int32(NO_TRAP))


def search_table(rollout: Rollout, queue: Queue, effort: jax.Array) -> jax.Array:
    """Returns a state where some episode is all but certain to outlast max_steps, or NO_TRAP.

    The candidates are the states from which no likely path leads to an end. Whatever set that is,
    the chance to leave it in time is at most max_steps times the largest chance to leave it in one
    step. So a search that is cut short finds fewer traps, but no false ones.
    """
    walker, max_steps, cursor = rollout.walker, rollout.clock.max_steps, queue.cursor
    i, tables = jnp.arange(len(queue.ids), dtype=jnp.int32), walker.tables
    waiting = (i < cursor.kept) | ((i >= cursor.read) & (i < cursor.size))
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
    states = walker.observe(walker.idle_unless(waiting, queue.positions))
    inside = ~can_end[states]
    all_escape = escape ** inside.sum(dtype=escape.dtype)
    return jnp.where(all_escape < 1e-6, states[inside.argmax()], NO_TRAP)
