"""Weighting the scores of episodes of any length, in fixed memory.

The weight of a step depends on the rewards after it. A first pass runs the episodes to their ends
and finds their returns. A second goes backward over the tape. If the episodes outran the tape, it
replays the earlier stretches from the same seed, so that nothing is cut off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pgjax import hashing
from pgjax.estimators.credit import Weighting, credit
from pgjax.estimators.rollout import Queue, Rollout, Tape
from pgjax.estimators.traps import NO_TRAP, find_trap
from pgjax.sums import RunningSum


class Totals(NamedTuple):
    """What some episodes yield."""

    returns: jax.Array  # Their sum.
    sums: jax.Array  # Of the weights on each score.
    too_long: jax.Array  # Whether one outlasted max_steps.
    trap: jax.Array  # A state where one was all but certain to, or NO_TRAP.

    @property
    def failed(self) -> jax.Array:
        return self.too_long | (self.trap != NO_TRAP)


class _Progress(NamedTuple):
    """Where a pass stands."""

    queue: Queue
    earned: RunningSum  # By each episode so far.
    stretches: jax.Array


class _Passes(NamedTuple):
    now: _Progress
    tape: Tape
    replaying: jax.Array
    earned: RunningSum  # By each episode in all, once the first pass has ended.
    to_credit: jax.Array  # Stretches, likewise.
    totals: Totals


def run_batch(rollout: Rollout, weighting: Weighting) -> Totals:
    """Samples a rollout of any size, a group at a time, and stops at the first that fails."""
    most = rollout.layout.episodes
    if rollout.layout.groups == 1:
        return _run_group(rollout, weighting)

    def add_group(
        carry: tuple[jax.Array, RunningSum, Totals],
    ) -> tuple[jax.Array, RunningSum, Totals]:
        done, returns, totals = carry
        seed = jnp.stack(hashing.threefry(rollout.seed, done.astype(jnp.uint32), jnp.uint32(0)))
        size = jnp.minimum(most, rollout.size - done)
        group = _run_group(rollout._replace(seed=seed, size=size), weighting)
        return (
            done + size,
            returns.plus(group.returns),
            group._replace(sums=totals.sums + group.sums),
        )

    nothing = _no_totals(rollout)
    _, returns, totals = jax.lax.while_loop(
        lambda carry: (carry[0] < rollout.size) & ~carry[2].failed,
        add_group,
        (jnp.int32(0), RunningSum(nothing.returns, nothing.returns), nothing),
    )
    return totals._replace(returns=returns.high + returns.low)


def _run_group(rollout: Rollout, weighting: Weighting) -> Totals:
    queue, tape = rollout.begin()
    if rollout.layout.fits:  # A replay would never run, so it is not compiled.
        queue, tape = rollout.record(queue, tape)
        sums = credit(rollout, weighting, tape, jnp.zeros_like(tape.returns), tape.returns)
        return Totals(tape.returns.sum(), sums, queue.cursor.too_long > 0, jnp.int32(NO_TRAP))

    nothing = RunningSum(tape.returns, tape.returns)
    start = _Progress(queue, nothing, jnp.int32(0))

    # Both passes are turns of one loop, so that the rollout is compiled only once.
    def turn(last: _Passes) -> _Passes:
        blank = last.tape._replace(length=jnp.int32(0), returns=nothing.high)
        queue, tape = rollout.record(last.now.queue, blank)
        now = _Progress(queue, last.now.earned.plus(tape.returns), last.now.stretches + 1)
        trap = _watch_for_trap(rollout, now, wanted=~last.replaying)

        # The first pass ends with the last stretch on the tape, so that one needs no replay.
        ends = ~last.replaying & (queue.cursor.size == 0)
        earned, to_credit = optax.tree.where(
            ends, (now.earned, now.stretches), (last.earned, last.to_credit)
        )
        due = ends | last.replaying
        returns = earned.minus(nothing)
        due_tape = tape._replace(length=jnp.where(due, tape.length, 0))
        sums = credit(rollout, weighting, due_tape, earned.minus(now.earned), returns)
        totals = Totals(returns.sum(), last.totals.sums + sums, queue.cursor.too_long > 0, trap)
        return _Passes(
            optax.tree.where(ends, start, now),
            tape,
            due,
            earned,
            to_credit - due.astype(jnp.int32),
            totals,
        )

    def unfinished(last: _Passes) -> jax.Array:
        return (~last.replaying | (last.to_credit > 0)) & ~last.totals.failed

    no = jnp.array(False)
    first = _Passes(start, tape, no, nothing, jnp.int32(0), _no_totals(rollout))
    return jax.lax.while_loop(unfinished, turn, first).totals


def _no_totals(rollout: Rollout) -> Totals:
    sums = rollout.walker.zero_sums()
    return Totals(jnp.zeros((), sums.dtype), sums, jnp.array(False), jnp.int32(NO_TRAP))


def _watch_for_trap(rollout: Rollout, now: _Progress, wanted: jax.Array) -> jax.Array:
    """Searches at doubling intervals, with no more effort than the episodes have taken so far."""
    walker, clock, layout, cursor = rollout.walker, rollout.clock, rollout.layout, now.queue.cursor

    def search() -> jax.Array:
        i = jnp.arange(len(now.queue.ids), dtype=jnp.int32)
        waiting = (i < cursor.kept) | ((i >= cursor.read) & (i < cursor.size))
        effort = now.stretches.astype(jnp.float32) * (layout.tiles * layout.steps * layout.lanes)
        effort = jnp.where(due, effort, 0)  # Under vmap, `cond` runs this in any case.
        return find_trap(
            walker, walker.idle_unless(waiting, now.queue.positions), clock.max_steps, effort
        )

    due = (now.stretches >= 4) & (jax.lax.population_count(now.stretches) == 1)
    due &= wanted & clock.endless & cursor.running
    return jax.lax.cond(due, search, lambda: jnp.int32(NO_TRAP))
