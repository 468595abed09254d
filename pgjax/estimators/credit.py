"""The weight of each step's score: a return, less a baseline that its action cannot affect."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree
from pgjax.estimators.collectors import Collector
from pgjax.estimators.layout import LANE_MULTIPLE
from pgjax.estimators.rollout import Rollout, Tape, get, rows_of
from pgjax.rows import add_slices

_Carry = tuple[jax.Array, Any]
_Weigh = Callable[[jax.Array, PyTree, jax.Array], jax.Array]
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
    own: jax.Array  # [lanes]: each episode's whole return.
    others: jax.Array  # [lanes]: the mean return of the group's other episodes.


def credit(
    rollout: Rollout,
    weighting: Weighting,
    collector: Collector,
    tape: Tape,
    ahead: jax.Array,
    returns: jax.Array,
) -> Any:
    """Hands the weights of a tape to a collector, going backward, and returns that still open.

    Args:
        ahead: What each episode has to go after the end of the tape.
        returns: What each earns in all.
    """
    layout, rows, decay = rollout.layout, rollout.layout.steps, weighting.gae_lambda
    others = (returns.sum() - returns) / jnp.maximum(rollout.size - 1, 1).astype(returns.dtype)

    def credit_tile(done: jax.Array, carry: _Carry) -> _Carry:
        ahead, opened = carry
        tile = _read(rollout, tape, index := tape.length - 1 - done)
        own = _Returns(returns[tile.ids], others[tile.ids])
        weigh = _WEIGHERS[weighting.target](rollout, tile, own, weighting.baseline)
        later = ahead.at[tile.ids].get(mode="fill", fill_value=0)

        def credit_row(done: jax.Array, carry: _Carry) -> _Carry:
            later, sums = carry
            i = rows - 1 - done
            steps = get(tile.steps, i)
            to_go = _earned(rollout, decay, tile, i, steps) + (
                later if decay is None else decay * later
            )
            return to_go, rollout.walker.add_scores(sums, steps, weigh(i, steps, to_go))

        if layout.by_rows:
            later, opened = jax.lax.fori_loop(
                jnp.int32(0), jnp.int32(rows), credit_row, (later, opened)
            )
        else:
            to_go = _to_go(rollout, decay, tile, later)
            weights = jax.vmap(weigh)(jnp.arange(rows, dtype=jnp.int32), tile.steps, to_go)
            later, opened = to_go[0], collector.add_tile(opened, index, tile.steps, weights)
        return ahead.at[tile.ids].set(later, mode="drop"), opened

    start = ahead, collector.open(tape)
    if layout.lockstep:  # With no loop, an accelerator need not ask the host.
        return jnp.where(tape.length > 0, credit_tile(tape.length - 1, start)[1], start[1])
    return jax.lax.fori_loop(jnp.int32(0), tape.length, credit_tile, start)[1]


def passed_back(rollout: Rollout, decay: jax.Array, tape: Tape) -> jax.Array:
    """[2, episodes]: what each has to go at a tape's start is [0] + [1] × that after its end."""

    def add_tile(done: jax.Array, line: jax.Array) -> jax.Array:
        tile = _read(rollout, tape, tape.length - 1 - done)
        offset, slope = line.at[:, tile.ids].get(mode="fill", fill_value=0)
        earlier = _to_go(rollout, decay, tile, offset)[0], slope * decay**rollout.layout.steps
        return line.at[:, tile.ids].set(jnp.stack(earlier), mode="drop")

    line = jnp.stack([jnp.zeros_like(tape.returns), jnp.ones_like(tape.returns)])
    return jax.lax.fori_loop(jnp.int32(0), tape.length, add_tile, line)


def _read(rollout: Rollout, tape: Tape, index: jax.Array) -> _Tile:
    clock, rows, time = rollout.clock, rollout.layout.steps, get(tape.times, index)
    steps = rows_of(tape.steps, index * rows, rows)
    return _Tile(
        steps, get(tape.ids, index), clock.weights(time, rows + 1), clock.within(time, rows)
    )


def _earned(
    rollout: Rollout, decay: jax.Array | None, tile: _Tile, i: jax.Array, steps: PyTree
) -> jax.Array:
    walker, discount = rollout.walker, get(tile.discounts, i)
    if decay is None:
        return discount * walker.rewards(steps)
    change = get(tile.discounts, i + 1) * walker.next_baseline(steps) - discount * walker.baseline(
        steps
    )
    return discount * walker.rewards(steps) + change


def _to_go(rollout: Rollout, decay: jax.Array | None, tile: _Tile, later: jax.Array) -> jax.Array:
    """For all the rows of a tile at once."""
    rows = jnp.arange(rollout.layout.steps, dtype=jnp.int32)
    earned = jax.vmap(lambda *row: _earned(rollout, decay, tile, *row))(rows, tile.steps)
    if decay is None:
        return later[None] + jax.lax.cumsum(earned, reverse=True)
    gaps = (jnp.arange(len(rows) + 1, dtype=jnp.int32)[None] - rows[:, None]).astype(later.dtype)
    shares = jnp.where(gaps > 0, decay**gaps, (gaps == 0).astype(later.dtype))
    return jnp.matmul(shares, jnp.vstack([earned, later]), precision="highest")


def _visits(rollout: Rollout, tile: _Tile, returns: _Returns, baseline: str | None) -> _Weigh:
    return lambda i, steps, to_go: jnp.full_like(to_go, get(tile.discounts, i))


def _whole_return(rollout: Rollout, tile: _Tile, returns: _Returns, baseline: str | None) -> _Weigh:
    def weigh(i: jax.Array, steps: PyTree, to_go: jax.Array) -> jax.Array:
        weights = returns.own
        if baseline is not None:
            weights -= rollout.walker.baseline(steps) if baseline == "user" else returns.others
        return jnp.where(get(tile.within, i), weights, 0)

    return weigh


def _reward_to_go(rollout: Rollout, tile: _Tile, returns: _Returns, baseline: str | None) -> _Weigh:
    if baseline is None:
        return lambda i, steps, to_go: to_go
    if baseline == "user":
        return lambda i, steps, to_go: (
            to_go - get(tile.discounts, i) * rollout.walker.baseline(steps)
        )

    # Subtract the mean of the other episodes that run in the same row. With n of them in all,
    # G − (ΣG − G) / (n − 1) = (G − ΣG / n) n / (n − 1). A step not taken adds nothing to ΣG.
    running = _sum(rollout.walker.taken(tile.steps).astype(returns.own.dtype))
    scales = running / (running - 1)

    def weigh(i: jax.Array, steps: PyTree, to_go: jax.Array) -> jax.Array:
        n = get(running, i)
        alone = to_go - get(tile.discounts, i) * returns.others
        return jnp.where(n < 2, alone, (to_go - _sum(to_go) / n) * get(scales, i))

    return weigh


_WEIGHERS = {"reward to go": _reward_to_go, "whole return": _whole_return, "visits": _visits}


def _sum(x: jax.Array) -> jax.Array:
    """Sums over lanes. Adding slices first keeps a CPU in vector code."""
    return add_slices(x, LANE_MULTIPLE).sum(-1)
