"""Solving (I − γP) x = b in JAX, to the last digit or not at all.

A rough solver proposes corrections, and the residual is updated in a form that keeps its digits.
Only a residual small enough to bound the error ends the rounds; anything else gives NaN.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pgjax.exact.traced.flows import Flows
from pgjax.exact.traced.rough import bicgstab, lu, sweeps
from pgjax.failure import nan_unless
from pgjax.sums import RunningSum, power_of_two_above

_SMALL, _FACTORABLE = 256, 4096  # States.
_ROUNDS, _SETBACKS = 64, 6


class Goal(NamedTuple):
    """`weights` · |x| is wanted to full precision. With none, a residual below ¼ will do."""

    weights: jax.Array | None
    longest: jax.Array  # Mean steps in an episode at most: how far a residual can move x.


class _Progress(NamedTuple):
    x: RunningSum
    residual: jax.Array
    travelled: jax.Array  # weights · Σ |corrections|, of which rounding has taken its share.
    rounds: jax.Array
    setbacks: jax.Array


@functools.partial(jax.jit, static_argnames="transpose")
def solve(flows: Flows, b: jax.Array, goal: Goal, *, transpose: bool = False) -> RunningSum:
    """Returns x as two parts, whose differences between states keep their digits."""
    info, unit = jnp.finfo(b.dtype), _unit(b)
    b, one_sign = b / unit, (b.min() >= 0) | (b.max() <= 0)
    weights = jnp.ones_like(b) if goal.weights is None else goal.weights
    norm, dual = (_total, _largest) if transpose else (_largest, _total)

    def size(x: jax.Array) -> jax.Array:
        """If terms cancel, a small result is no more accurate than a large one."""
        return jnp.where(one_sign, _total(weights * x), dual(weights) * norm(x))

    def converged(now: _Progress) -> jax.Array:
        if goal.weights is None:
            return unit * norm(now.residual) < 0.25
        error = goal.longest * norm(now.residual) * dual(weights)
        return (error <= info.eps * size(now.x.high)) | (norm(now.residual) <= 1e6 * info.tiny)

    def correct(rough: Callable[[jax.Array], jax.Array], now: _Progress) -> _Progress:
        scale = _unit(now.residual)
        step = rough(now.residual / scale)
        x, travelled = now.x.plus(scale * step), now.travelled + scale * size(step)
        x = RunningSum(x.high, zeros).plus(x.low)
        # If large corrections have cancelled, their rounding is in the residual. It starts afresh.
        lost = travelled > 100 * size(x.high)
        base, scale, step = optax.tree.where(lost, (b, one, x.high), (now.residual, scale, step))
        residual = base - scale * flows.times(step, transpose, careful=True)
        after = _Progress(
            RunningSum(x.high, jnp.where(lost, 0, x.low)),
            residual,
            jnp.where(lost, size(x.high), travelled),
            now.rounds + 1,
            now.setbacks + jnp.where(lost | (norm(residual) < 0.7 * norm(now.residual)), 0, one),
        )
        sane = norm(residual) < jnp.where(lost, jnp.inf, 10 * norm(now.residual))
        return optax.tree.where(sane, after, now._replace(setbacks=one * _SETBACKS))

    def unfinished(now: _Progress) -> jax.Array:
        return ~converged(now) & (now.rounds < _ROUNDS) & (now.setbacks < _SETBACKS)

    zeros, one = jnp.zeros_like(b), jnp.ones((), b.dtype)
    now = _Progress(RunningSum(zeros, zeros), b, 0 * one, 0 * one, 0 * one)
    small = len(b) <= _SMALL or len(flows.rates) > len(b) ** 2 / 8
    for method in [lu] if small else [bicgstab, lu if len(b) <= _FACTORABLE else sweeps]:

        def stage(now: _Progress, method: Callable = method) -> _Progress:
            # Tied to the carry, or XLA would move the factoring out of a loop that never turns.
            rates = jnp.where(now.rounds < 0, 0, flows.rates)
            rough = method(flows._replace(rates=rates), transpose)
            return jax.lax.while_loop(unfinished, functools.partial(correct, rough), now)

        # A loop of one turn at most: under vmap, `cond` would factor even when no lane needs it.
        now = now._replace(rounds=0 * one, setbacks=0 * one)
        now = jax.lax.while_loop(unfinished, stage, now)
    return nan_unless(converged(now), RunningSum(unit * now.x.high, unit * now.x.low))


def _total(x: jax.Array) -> jax.Array:
    return jnp.abs(x).sum()


def _largest(x: jax.Array) -> jax.Array:
    return jnp.abs(x).max()


def _unit(x: jax.Array) -> jax.Array:
    """A power of two of about the size of x, by which it is scaled with no rounding."""
    return power_of_two_above(_largest(x))
