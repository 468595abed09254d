"""The weight of each step's score: a return, less a baseline that its action cannot affect.

The difference may be a millionth of either, so returns are sums that carry their rounding error.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree
from pgjax.estimators.collectors import Collector
from pgjax.estimators.layout import LANE_MULTIPLE
from pgjax.estimators.rollout import Rollout, Tape, get, rows_of
from pgjax.rows import add_slices
from pgjax.sums import RunningSum, on_a_grid

_Carry = tuple[RunningSum, Any]
_Weigh = Callable[[jax.Array, PyTree, RunningSum], jax.Array]
"""Gives a row's weights from its number in the tile, its steps and what they have to go."""


class Weighting(NamedTuple):
    """How steps are weighted. For "visits" the weight is γᵗ alone.

    With `gae_lambda`, each step earns γᵗ δ_t in place of γᵗ r_t, and passes back that share of
    what it has to go.
    """

    target: Literal["reward to go", "whole return", "visits"]
    baseline: Literal["leave-one-out", "user"] | None = None
    gae_lambda: jax.Array | None = None


class _Tile(NamedTuple):
    steps: PyTree  # [steps, lanes]
    ids: jax.Array  # [lanes]
    discounts: jax.Array  # [steps + 1]: γᵗ, or 0 past the horizon.
    within: jax.Array  # [steps]: whether the horizon is still to come.


class _Returns(NamedTuple):
    own: RunningSum  # [lanes]: each episode's whole return.
    lead: jax.Array  # [lanes]: that less the mean return of the group's other episodes.


def credit(
    rollout: Rollout,
    weighting: Weighting,
    collector: Collector,
    tape: Tape,
    ahead: RunningSum,
    returns: RunningSum,
) -> Any:
    """Hands the weights of a tape to a collector, going backward, and returns that still open.

    Args:
        ahead: What each episode has to go after the end of the tape.
        returns: What each earns in all.
    """
    layout, rows, decay = rollout.layout, rollout.layout.steps, weighting.gae_lambda
    real = jnp.arange(len(returns.high), dtype=jnp.int32) < rollout.size
    gaps = jnp.where(real, returns.above(returns.high[:1]), 0)
    size = rollout.size.astype(gaps.dtype)
    leads = jnp.where(size > 1, (size * gaps - gaps.sum()) / (size - 1), returns.value)

    def credit_tile(done: jax.Array, carry: _Carry) -> _Carry:
        ahead, opened = carry
        tile = _read(rollout, tape, index := tape.length - 1 - done)
        own = _Returns(returns.at(tile.ids), leads[tile.ids])
        weigh = _WEIGHERS[weighting.target](rollout, tile, own, weighting.baseline)
        later = ahead.at(tile.ids)

        def credit_row(done: jax.Array, carry: _Carry) -> _Carry:
            later, sums = carry
            i = rows - 1 - done
            steps = get(tile.steps, i)
            later = later if decay is None else RunningSum(decay * later.high, None)
            to_go = later.plus(*_earned(rollout, decay, tile, i, steps))
            return to_go, rollout.walker.add_scores(sums, steps, weigh(i, steps, to_go))

        if layout.by_rows:
            later, opened = jax.lax.fori_loop(
                jnp.int32(0), jnp.int32(rows), credit_row, (later, opened)
            )
        else:
            to_go = _to_go(rollout, decay, tile, later)
            weights = jax.vmap(weigh)(jnp.arange(rows, dtype=jnp.int32), tile.steps, to_go)
            later, opened = (
                get(to_go, jnp.int32(0)),
                collector.add_tile(opened, index, tile.steps, weights),
            )
        return ahead.with_entries(tile.ids, later), opened

    start = ahead, collector.open(tape)
    if layout.lockstep:  # With no loop, an accelerator need not ask the host.
        return jnp.where(tape.length > 0, credit_tile(tape.length - 1, start)[1], start[1])
    return jax.lax.fori_loop(jnp.int32(0), tape.length, credit_tile, start)[1]


def passed_back(rollout: Rollout, decay: jax.Array, tape: Tape) -> jax.Array:
    """[2, episodes]: what each has to go at a tape's start is [0] + [1] × that after its end."""

    def add_tile(done: jax.Array, line: jax.Array) -> jax.Array:
        tile = _read(rollout, tape, tape.length - 1 - done)
        offset, slope = line.at[:, tile.ids].get(mode="fill", fill_value=0)
        to_go = _to_go(rollout, decay, tile, RunningSum(offset, None))
        earlier = to_go.value[0], slope * decay**rollout.layout.steps
        return line.at[:, tile.ids].set(jnp.stack(earlier), mode="drop")

    line = jnp.stack([jnp.zeros_like(tape.returns.high), jnp.ones_like(tape.returns.high)])
    return jax.lax.fori_loop(jnp.int32(0), tape.length, add_tile, line)


def _read(rollout: Rollout, tape: Tape, index: jax.Array) -> _Tile:
    clock, rows, time = rollout.clock, rollout.layout.steps, get(tape.times, index)
    steps = rows_of(tape.steps, index * rows, rows)
    return _Tile(
        steps, get(tape.ids, index), clock.weights(time, rows + 1), clock.within(time, rows)
    )


def _earned(
    rollout: Rollout, decay: jax.Array | None, tile: _Tile, i: jax.Array, steps: PyTree
) -> RunningSum:
    walker, discount = rollout.walker, get(tile.discounts, i)
    earned = walker.earnings(steps, discount)
    if decay is None:
        return earned
    after, before = get(tile.discounts, i + 1) * walker.next_baseline(steps), walker.baseline(steps)
    return earned.plus(after - discount * before)


def _to_go(rollout: Rollout, decay: jax.Array | None, tile: _Tile, later: RunningSum) -> RunningSum:
    """For all the rows of a tile at once."""
    rows = jnp.arange(rollout.layout.steps, dtype=jnp.int32)
    earned = jax.vmap(lambda *row: _earned(rollout, decay, tile, *row))(rows, tile.steps)
    bound = jnp.abs(earned.high).sum(0) + jnp.abs(later.high)
    earned, later = on_a_grid(earned, bound[None]), on_a_grid(later, bound)
    if decay is None and rollout.layout.lockstep:
        return jax.tree.map(lambda x, y: jax.lax.cumsum(x, reverse=True) + y[None], earned, later)
    decay = jnp.ones(()) if decay is None else decay  # For a few rows, a product beats a cumsum.
    gaps = jnp.arange(len(rows) + 1, dtype=jnp.int32)[None] - rows[:, None]
    shares = jnp.where(gaps > 0, decay ** gaps.astype(decay.dtype), (gaps == 0).astype(decay.dtype))
    return jax.tree.map(
        lambda *pair: jnp.matmul(shares, jnp.vstack(pair), precision="highest"), earned, later
    )


def _visits(rollout: Rollout, tile: _Tile, returns: _Returns, baseline: str | None) -> _Weigh:
    return lambda i, steps, to_go: jnp.full_like(to_go.high, get(tile.discounts, i))


def _whole_return(rollout: Rollout, tile: _Tile, returns: _Returns, baseline: str | None) -> _Weigh:
    def weigh(i: jax.Array, steps: PyTree, to_go: RunningSum) -> jax.Array:
        if baseline == "user":
            weights = returns.own.above(rollout.walker.baseline(steps))
        else:
            weights = returns.own.value if baseline is None else returns.lead
        return jnp.where(get(tile.within, i), weights, 0)

    return weigh


def _reward_to_go(rollout: Rollout, tile: _Tile, returns: _Returns, baseline: str | None) -> _Weigh:
    if baseline is None:
        return lambda i, steps, to_go: to_go.value
    if baseline == "user":
        return lambda i, steps, to_go: to_go.above(
            get(tile.discounts, i) * rollout.walker.baseline(steps)
        )

    # Subtract the mean of the other episodes that run in the same row. With n of them in all,
    # G − (ΣG − G) / (n − 1) = (G − ΣG / n) n / (n − 1).
    running = _sum(rollout.walker.taken(tile.steps).astype(returns.lead.dtype))
    scales, others = running / (running - 1), returns.own.value - returns.lead

    def weigh(i: jax.Array, steps: PyTree, to_go: RunningSum) -> jax.Array:
        n, gaps = get(running, i), to_go.high  # A step not taken adds nothing to ΣG.
        if to_go.low is not None:  # From the first lane's, or ΣG would round the differences away.
            gaps = jnp.where(rollout.walker.taken(steps), to_go.above(to_go.high[:1]), 0)
        alone, mean = to_go.above(get(tile.discounts, i) * others), _sum(gaps) / n
        return jnp.where(n < 2, alone, (gaps - mean) * get(scales, i))

    return weigh


_WEIGHERS = {"reward to go": _reward_to_go, "whole return": _whole_return, "visits": _visits}


def _sum(x: jax.Array) -> jax.Array:
    """Sums over lanes. Adding slices first keeps a CPU in vector code."""
    return add_slices(x, LANE_MULTIPLE).sum(-1)
