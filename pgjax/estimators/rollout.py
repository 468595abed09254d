"""Running a group of episodes to their ends, a tile at a time.

A tile is a few steps of a row of episodes, all at the same step number. A round moves every
unfinished episode through one tile, and packs the survivors together for the next round. Work
therefore follows the steps really taken, not the longest episode, and no episode is favoured for
being short.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax.estimators import bits
from pgjax.estimators.clock import Clock
from pgjax.estimators.layout import Layout, even_share
from pgjax.estimators.walker import TableWalker


class Queue(NamedTuple):
    """The unfinished episodes: [read, size) wait in this round, and [0, kept) for the next."""

    positions: jax.Array
    ids: jax.Array
    read: jax.Array
    size: jax.Array
    kept: jax.Array
    time: jax.Array  # The step number at which this round begins.
    stream: jax.Array  # The next unused stream of random numbers.
    too_long: jax.Array  # Whether an episode has outlasted max_steps.

    @property
    def running(self) -> jax.Array:
        return (self.size > 0) & ~self.too_long


class Tile(NamedTuple):
    steps: jax.Array  # [steps, lanes]
    to_go: jax.Array  # [steps, lanes]: Σ γᵗ r_t from each step to the end of the tile.
    ids: jax.Array  # [lanes]: each lane's episode. An idle lane has an id past the last.
    time: jax.Array


class Tape(NamedTuple):
    """A stretch of consecutive tiles."""

    tiles: Tile  # Stacked.
    length: jax.Array
    returns: jax.Array  # [episodes]: what each episode earned on this stretch.

    def tile(self, i: jax.Array) -> Tile:
        return jax.tree.map(lambda x: x.at[i].get(wrap_negative_indices=False), self.tiles)


class Rollout(NamedTuple):
    """`count` episodes. All that happens to them follows from `seed`, so they can be replayed."""

    walker: TableWalker
    clock: Clock
    layout: Layout
    seed: jax.Array
    size: jax.Array

    def begin(self) -> tuple[Queue, Tape]:
        """Starts the episodes, and makes an empty tape."""
        episodes, lanes, steps, tiles = self.layout[:4]
        zero, real = jnp.int32(0), self.clock.log_discount.dtype
        ids = jnp.arange(episodes + lanes, dtype=jnp.int32)  # With room for a last tile to overhang.
        positions = self.walker.reset(self.seed, zero, len(ids))
        blank = Tile(
            steps=jnp.zeros((tiles, steps, lanes), jnp.int32),
            to_go=jnp.zeros((tiles, steps, lanes), real),
            ids=jnp.zeros((tiles, lanes), jnp.int32),
            time=jnp.zeros(tiles, jnp.int32),
        )
        queue = Queue(positions, ids, zero, self.size, zero, zero, zero + 1, jnp.array(False))
        return queue, Tape(blank, zero, jnp.zeros(episodes, real))

    def record(self, queue: Queue, tape: Tape) -> tuple[Queue, Tape]:
        """Appends tiles to the tape until it is full or the episodes have ended."""

        def has_room(carry: tuple[Queue, Tape]) -> jax.Array:
            queue, tape = carry
            return queue.running & (tape.length < self.layout.tiles)

        def append(carry: tuple[Queue, Tape]) -> tuple[Queue, Tape]:
            queue, tape = carry
            queue, tile = self._walk(queue)
            tiles = jax.tree.map(lambda stack, x: put(stack, tape.length, x), tape.tiles, tile)
            returns = tape.returns.at[tile.ids].add(tile.to_go[0], mode="drop")
            return queue, Tape(tiles, tape.length + 1, returns)

        return jax.lax.while_loop(has_room, append, (queue, tape))

    def _walk(self, queue: Queue) -> tuple[Queue, Tile]:
        """Moves the episodes at the head of the queue through one tile."""
        walker, clock, (episodes, lanes, steps, *_) = self.walker, self.clock, self.layout
        # Even shares, because an episode's baseline comes from the others in its tile.
        share = even_share(queue.size - queue.read, lanes)
        busy = jnp.arange(lanes, dtype=jnp.int32) < share
        positions = jax.lax.dynamic_slice_in_dim(queue.positions, queue.read, lanes)
        ids = jnp.where(busy, jax.lax.dynamic_slice_in_dim(queue.ids, queue.read, lanes), episodes)
        positions, walked = walker.advance(positions, busy, self.seed, queue.stream, steps)

        words = bits.random_words(self.seed, queue.stream + 1, lanes)
        going = ~walker.ended(positions) & clock.survives(queue.time, steps, words)
        allowed = clock.max_steps - queue.time
        too_long = (allowed < steps) & (clock.max_steps < clock.horizon)
        too_long &= walker.taken(walked[allowed]).any()
        after = _requeue(queue, share, steps, going, positions, ids)
        after = after._replace(stream=queue.stream + 2, too_long=too_long)
        return after, Tile(walked, self._to_go(walked, queue.time), ids, queue.time)

    def _to_go(self, walked: jax.Array, time: jax.Array) -> jax.Array:
        def back(later: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            weight, steps = row
            to_go = later + weight * self.walker.rewards(steps)
            return to_go, to_go

        weights = self.clock.weights(time, len(walked))
        nothing = jnp.zeros(walked.shape[1], weights.dtype)
        return jax.lax.scan(back, nothing, (weights, walked), reverse=True)[1]


def put(stack: jax.Array, i: jax.Array, x: jax.Array) -> jax.Array:
    """`stack` with `x` as its entry i, written in place."""
    return jax.lax.dynamic_update_index_in_dim(stack, x, i, 0, allow_negative_indices=False)


def _requeue(
    queue: Queue, share: jax.Array, steps: int, going: jax.Array, positions: jax.Array, ids: jax.Array
) -> Queue:
    """Takes `share` episodes off the queue, and keeps those still `going` for the next round."""
    ranks = jnp.cumsum(going, dtype=jnp.int32)
    places = jnp.where(going, queue.kept + ranks - 1, len(queue.ids))
    read, kept = queue.read + share, queue.kept + ranks[-1]
    same_round = read < queue.size
    return queue._replace(
        positions=queue.positions.at[places].set(positions, mode="drop"),
        ids=queue.ids.at[places].set(ids, mode="drop"),
        read=jnp.where(same_round, read, 0),
        size=jnp.where(same_round, queue.size, kept),
        kept=jnp.where(same_round, kept, 0),
        time=jnp.where(same_round, queue.time, queue.time + steps),
    )
