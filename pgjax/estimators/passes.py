"""Weighting the scores of episodes of any length, in fixed memory.

The weight of a step depends on the rewards after it. A first pass runs the episodes to their ends
and finds their returns. A second goes backward over the tape. If the episodes outran the tape, it
replays the earlier stretches from the same seed, so that nothing is cut off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.estimators import bits
from pgjax.estimators.rollout import Queue, Rollout, Tape, put
from pgjax.estimators.weighting import Weighting

_Pair = tuple[jax.Array, jax.Array]


class Totals(NamedTuple):
    """What some episodes yield."""

    returns: jax.Array  # Their sum.
    sums: jax.Array  # Of the weights on each score.
    too_long: jax.Array  # Whether one outlasted max_steps.
    trapped: jax.Array  # Whether one was all but certain to.
    observation: jax.Array  # Where an unfinished one stood.

    @property
    def failed(self) -> jax.Array:
        return self.too_long | self.trapped


class _Sum(NamedTuple):
    """A sum that carries its rounding error, which a long episode would make into a bias."""

    high: jax.Array
    low: jax.Array

    def plus(self, x: jax.Array) -> "_Sum":
        high = self.high + x
        absorbed = high - self.high
        return _Sum(high, self.low + ((self.high - (high - absorbed)) + (x - absorbed)))

    def minus(self, other: "_Sum") -> jax.Array:
        return (self.high - other.high) + (self.low - other.low)


class _Pass(NamedTuple):
    queue: Queue
    tape: Tape
    earned: _Sum  # By each episode so far.
    stretches: jax.Array
    trapped: jax.Array


def run_batch(rollout: Rollout, weighting: Weighting) -> Totals:
    """Samples a rollout of any size, a group at a time, and stops at the first that fails."""
    most = rollout.layout.episodes
    if rollout.layout.groups == 1:
        return _run_group(rollout, weighting)

    def add_group(carry: tuple[jax.Array, _Sum, Totals]) -> tuple[jax.Array, _Sum, Totals]:
        done, returns, totals = carry
        seed = jnp.stack(bits.threefry(rollout.seed, done.astype(jnp.uint32), jnp.uint32(0)))
        size = jnp.minimum(most, rollout.size - done)
        group = _run_group(rollout._replace(seed=seed, size=size), weighting)
        return done + size, returns.plus(group.returns), group._replace(sums=totals.sums + group.sums)

    shapes = jax.eval_shape(lambda: _run_group(rollout, weighting))
    nothing = jax.tree.map(jnp.zeros_like, shapes)
    _, returns, totals = jax.lax.while_loop(
        lambda carry: (carry[0] < rollout.size) & ~carry[2].failed,
        add_group,
        (jnp.int32(0), _Sum(nothing.returns, nothing.returns), nothing),
    )
    return totals._replace(returns=returns.high + returns.low)


def _run_group(rollout: Rollout, weighting: Weighting) -> Totals:
    queue, tape = rollout.begin()
    start = _Pass(queue, tape, _Sum(tape.returns, tape.returns), jnp.int32(0), jnp.array(False))
    if rollout.layout.fits:  # Replay would never run, so it is not compiled.
        end = _next_stretch(rollout, start, jnp.array(True))
        returns = end.tape.returns
        sums = _credit(rollout, weighting, end.tape, jnp.zeros_like(returns), returns)
    else:
        end = jax.lax.while_loop(
            lambda now: now.queue.running & ~now.trapped,
            lambda now: _watch_for_trap(rollout, _next_stretch(rollout, now, jnp.array(True))),
            start,
        )
        returns = end.earned.minus(start.earned)
        sums = _credit_every_stretch(rollout, weighting, start, end)
    observation = rollout.walker.observe(end.queue.positions[end.queue.read])
    return Totals(returns.sum(), sums, end.queue.too_long, end.trapped, observation)


def _next_stretch(rollout: Rollout, last: _Pass, wanted: jax.Array) -> _Pass:
    """Records over the tape, if that is `wanted`."""
    # A tape that is declared full is left as it is, where a conditional would copy it.
    length = jnp.where(wanted, jnp.int32(0), rollout.layout.tiles)
    blank = Tape(last.tape.tiles, length, jnp.zeros_like(last.tape.returns))
    queue, tape = rollout.record(last.queue, blank)
    tape = tape._replace(length=jnp.where(wanted, tape.length, last.tape.length))
    return _Pass(queue, tape, last.earned.plus(tape.returns), last.stretches + 1, last.trapped)


def _watch_for_trap(rollout: Rollout, now: _Pass) -> _Pass:
    """Looks, at doubling intervals, for episodes that cannot end within max_steps."""
    queue, clock = now.queue, rollout.clock

    def is_trapped() -> jax.Array:
        escape = rollout.walker.escape_rate(now.tape.tiles.steps)
        unfinished = (queue.size - queue.read + queue.kept).astype(escape.dtype)
        # This bounds the chance that all of them get away in time.
        return (escape * clock.max_steps.astype(escape.dtype)) ** unfinished < 1e-6

    due = (now.stretches >= 4) & (jax.lax.population_count(now.stretches) == 1)
    due &= clock.endless & queue.running
    return now._replace(trapped=jax.lax.cond(due, is_trapped, lambda: jnp.array(False)))


def _credit_every_stretch(
    rollout: Rollout, weighting: Weighting, start: _Pass, end: _Pass
) -> jax.Array:
    returns = end.earned.minus(start.earned)

    def credit_stretch(i: jax.Array, carry: tuple[_Pass, jax.Array]) -> tuple[_Pass, jax.Array]:
        # The last stretch is still on the tape, so it goes first and needs no replay.
        now = _next_stretch(rollout, carry[0], i > 0)
        ahead = jnp.where(i > 0, end.earned.minus(now.earned), 0)
        return now, carry[1] + _credit(rollout, weighting, now.tape, ahead, returns)

    stretches = jnp.where(end.queue.too_long | end.trapped, 0, end.stretches)
    carry = (start._replace(tape=end.tape), rollout.walker.zero_sums())
    return jax.lax.fori_loop(jnp.int32(0), stretches, credit_stretch, carry)[1]


def _credit(
    rollout: Rollout, weighting: Weighting, tape: Tape, ahead: jax.Array, returns: jax.Array
) -> jax.Array:
    """Sums the weights over one tape, after whose end each episode will still earn `ahead`."""
    others = (returns.sum() - returns) / jnp.maximum(rollout.size - 1, 1).astype(returns.dtype)

    def credit_tile(i: jax.Array, carry):
        ahead, sums, steps, weights = carry
        sums = rollout.walker.add_scores(sums, steps, weights)
        tile = tape.tile(tape.length - 1 - i)
        to_go = tile.to_go + ahead.at[tile.ids].get(mode="fill", fill_value=0)
        weights = weighting(rollout, tile, to_go, returns[tile.ids], others[tile.ids])
        return ahead.at[tile.ids].set(to_go[0], mode="drop"), sums, tile.steps, weights

    z = tape.tile(0)
    return jax.lax.fori_loop(jnp.int32(0), tape.length + 1, credit_tile, (ahead, rollout.walker.zero_sums(), z.steps, jnp.zeros_like(z.to_go)))[1]
