"""Running a group of episodes to their ends, a tile at a time.

A tile is a few steps of a row of episodes, all at the same step number. A round moves every
unfinished episode through one tile, and packs the survivors together for the next round. Work
therefore follows the steps really taken, not the longest episode, and no episode is favoured for
being short. On an accelerator, one tile holds all the episodes and fills the tape.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax import hashing
from pgjax.arguments import PyTree
from pgjax.estimators.clock import Clock
from pgjax.estimators.layout import Layout, even_share
from pgjax.rows import running_count
from pgjax.sums import RunningSum, on_a_grid


class Cursor(NamedTuple):
    """Entries [read, size) of the queue wait in this round, and [0, kept) for the next."""

    read: jax.Array
    size: jax.Array
    kept: jax.Array
    time: jax.Array  # The step number at which this round begins.
    stream: jax.Array  # The next unused stream of random numbers.
    too_long: jax.Array  # 1 if an episode has outlasted max_steps.

    @property
    def running(self) -> jax.Array:
        return (self.size > 0) & (self.too_long == 0)


class Queue(NamedTuple):
    """The unfinished episodes."""

    positions: PyTree
    ids: jax.Array
    packed_cursor: jax.Array  # One array, because a CPU runs a kernel for each in a loop's carry.

    @property
    def cursor(self) -> Cursor:
        return Cursor(*self.packed_cursor)


class Tape(NamedTuple):
    """A stretch of consecutive tiles."""

    steps: PyTree  # [tiles * steps, lanes]
    ids: jax.Array  # [tiles, lanes]: each lane's episode. An idle lane has an id past the last.
    times: jax.Array  # [tiles]
    length: jax.Array
    returns: RunningSum  # [episodes]: the Σ γᵗ r_t that each episode earned on this stretch.


class _Lanes(NamedTuple):
    positions: PyTree
    earned: RunningSum
    steps: PyTree  # The tape's.


class Rollout(NamedTuple):
    """`size` episodes. All that happens to them follows from `seed`, so they can be replayed."""

    walker: Any  # A TableWalker or an EnvWalker.
    clock: Clock
    layout: Layout
    seed: jax.Array
    size: jax.Array

    def begin(self) -> tuple[Queue, Tape]:
        """Starts the episodes, and makes an empty tape."""
        episodes, lanes, steps, tiles = self.layout[:4]
        zero = jnp.int32(0)
        ids = jnp.arange(episodes + lanes, dtype=jnp.int32)  # A last tile may overhang.
        cursor = Cursor(
            read=zero, size=self.size, kept=zero, time=zero, stream=zero + 1, too_long=zero
        )
        return Queue(self.walker.reset(self.seed, zero, len(ids)), ids, jnp.stack(cursor)), Tape(
            steps=jax.tree.map(
                lambda x: jnp.zeros((tiles * steps, lanes, *x.shape), x.dtype),
                self.walker.blank_step,
            ),
            ids=jnp.zeros((tiles, lanes), jnp.int32),
            times=jnp.zeros(tiles, jnp.int32),
            length=zero,
            returns=self.zeros(episodes),
        )

    def zeros(self, count: int) -> RunningSum:
        """Returns for so many episodes."""
        return RunningSum(jnp.zeros(count), None if self.layout.by_rows else jnp.zeros(count))

    def record(self, queue: Queue, tape: Tape) -> tuple[Queue, Tape]:
        """Appends tiles to the tape until it is full or the episodes have ended."""
        if self.layout.lockstep:
            return self._record_tile(queue, tape)
        return jax.lax.while_loop(
            lambda carry: carry[0].cursor.running & (carry[1].length < self.layout.tiles),
            lambda carry: self._record_tile(*carry),
            (queue, tape),
        )

    def _record_tile(self, queue: Queue, tape: Tape) -> tuple[Queue, Tape]:
        """Moves the episodes at the head of the queue through one tile."""
        walker, clock, (episodes, lanes, steps, *_) = self.walker, self.clock, self.layout
        cursor, first_row = queue.cursor, tape.length * steps
        # Even shares, because an episode's baseline comes from the others in its tile.
        share = even_share(cursor.size - cursor.read, lanes)
        busy = jnp.arange(lanes, dtype=jnp.int32) < share
        positions, ids = rows_of((queue.positions, queue.ids), cursor.read, lanes)
        ids = jnp.where(busy, ids, episodes)
        noise = walker.noise(self.seed, cursor.stream, steps, lanes)
        weights = clock.weights(cursor.time, steps)

        before = _Lanes(walker.idle_unless(busy, positions), self.zeros(lanes), tape.steps)
        after = self._walk(before, noise, weights, first_row)

        words = functools.partial(hashing.random_words, self.seed, cursor.stream + 1, lanes)
        going = ~walker.ended(after.positions) & clock.survives(cursor.time, steps, words)
        allowed = clock.max_steps - cursor.time
        too_long = (allowed < steps) & (clock.max_steps < clock.horizon)
        too_long &= walker.taken(get(after.steps, first_row + allowed)).any()

        ranks = running_count(going)
        places = jnp.where(going, cursor.kept + ranks - 1, len(queue.ids))
        return Queue(
            jax.tree.map(
                lambda q, x: q.at[places].set(x, mode="drop"), queue.positions, after.positions
            ),
            queue.ids.at[places].set(ids, mode="drop"),
            _moved(cursor, share, ranks[-1], steps, too_long),
        ), Tape(
            after.steps,
            put(tape.ids, tape.length, ids),
            put(tape.times, tape.length, cursor.time),
            tape.length + 1,
            tape.returns.with_entries(ids, tape.returns.at(ids).plus(*after.earned)),
        )

    def _walk(
        self, before: _Lanes, noise: PyTree, weights: jax.Array, first_row: jax.Array
    ) -> _Lanes:
        """Takes a tile's steps. Unless by rows, all that can wait is done for all at once."""
        walker = self.walker
        if not self.layout.by_rows:
            positions, steps = walker.walk(before.positions, noise)
            terms = walker.earnings(steps, weights[:, None])
            earned = RunningSum(
                *(x.sum(0) for x in on_a_grid(terms, jnp.abs(terms.high).sum(0)[None]))
            )
            return _Lanes(positions, earned, put(before.steps, first_row, steps))

        def take_step(i: jax.Array, now: _Lanes) -> _Lanes:
            positions, step = walker.step(now.positions, get(noise, i))
            earned = now.earned.plus(*walker.earnings(step, get(weights, i)))
            return _Lanes(positions, earned, put(now.steps, first_row + i, step))

        return jax.lax.fori_loop(jnp.int32(0), jnp.int32(len(weights)), take_step, before)


def _moved(
    cursor: Cursor, taken: jax.Array, kept: jax.Array, steps: int, too_long: jax.Array
) -> jax.Array:
    """The packed cursor after a tile has `taken` some episodes, and `kept` some of those."""
    zero = jnp.int32(0)
    same_round = cursor._replace(
        read=cursor.read + taken,
        kept=cursor.kept + kept,
        stream=cursor.stream + 2,
        too_long=too_long.astype(jnp.int32),
    )
    next_round = same_round._replace(
        read=zero, size=same_round.kept, kept=zero, time=cursor.time + steps
    )
    return jnp.where(same_round.read < cursor.size, jnp.stack(same_round), jnp.stack(next_round))


def get(stack: PyTree, i: jax.Array) -> PyTree:
    return jax.tree.map(lambda x: x[0], rows_of(stack, i, 1))


def rows_of(stack: PyTree, first: jax.Array, count: int) -> PyTree:
    rows = functools.partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda x: rows(x, first, count), stack)


def put(stack: PyTree, i: jax.Array, rows: PyTree) -> PyTree:
    """Writes one row, or several from i on."""
    write = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda x, new: write(x, new, i, 0), stack, rows)
