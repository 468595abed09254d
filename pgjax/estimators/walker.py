"""Acting in an MDP with a policy that has been evaluated once for each state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax import hashing
from pgjax.backend import unroll
from pgjax.estimators import bits
from pgjax.estimators.tables import Tables
from pgjax.rows import take
from pgjax.sums import RunningSum


class TableWalker(NamedTuple):
    """Moves a row of episodes, and adds up the weights on their scores ∇ log π(a | s).

    The rollout does not look inside positions, steps or sums. Here a position and a step are both
    slots of the tables, and the sums hold one number for each state and action.
    """

    tables: Tables
    probs: jax.Array  # π, with a row for the sink.
    bounds: jax.Array
    baselines: jax.Array | None  # The user's, by state, and zero for the sink.

    @property
    def blank_step(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), jnp.int32)

    def reset(self, seed: jax.Array, stream: jax.Array, count: int) -> jax.Array:
        return self.tables.start(bits.uniform(hashing.random_words(seed, stream, count)))

    def idle_unless(self, busy: jax.Array, positions: jax.Array) -> jax.Array:
        return jnp.where(busy, positions, self.tables.sink_slot)

    def noise(self, seed: jax.Array, stream: jax.Array, steps: int, lanes: int) -> jax.Array:
        """Draws the randomness of a whole tile at once: one entry for each `step`."""
        return hashing.random_word_pairs(seed, stream, (steps, lanes // 2))

    def step(self, positions: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Acts once in each lane, and returns the new positions and the steps."""
        words = noise.ravel()
        pairs = bits.choose(self.bounds, self.observe(positions), bits.uniform(words))
        slots = self.tables.outcome(pairs, bits.second_uniform(words))
        return slots, slots

    def walk(self, positions: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Acts once for each row of noise."""
        return jax.lax.scan(self.step, positions, noise, unroll=unroll())

    def observe(self, positions: jax.Array) -> jax.Array:
        return take(self.tables.next_states, positions)

    def ended(self, positions: jax.Array) -> jax.Array:
        return self.observe(positions) == self.tables.sink

    def taken(self, steps: jax.Array) -> jax.Array:
        """Which steps come before the end of their episode."""
        return self.tables.pair(steps) < self.tables.sink * self.tables.num_actions

    def rewards(self, steps: jax.Array) -> jax.Array:
        """The reward of each step, which is zero for one not taken."""
        return take(self.tables.rewards, steps)

    def earnings(self, steps: jax.Array, weights: jax.Array) -> RunningSum:
        """Each reward times a weight."""
        parts = RunningSum(self.tables.rewards, self.tables.remainders)
        return jax.tree.map(lambda x: weights * take(x, steps), parts)

    def baseline(self, steps: jax.Array) -> jax.Array:
        assert self.baselines is not None
        return self.baselines.at[self.tables.state(steps)].get(mode="clip")

    def next_baseline(self, steps: jax.Array) -> jax.Array:
        """That of the state which each step leads to, or zero if it ends the episode."""
        assert self.baselines is not None
        return take(self.baselines, self.observe(steps))

    def zero_sums(self) -> jax.Array:
        return jnp.zeros_like(self.probs).ravel()

    def add_scores(self, sums: jax.Array, steps: jax.Array, weights: jax.Array) -> jax.Array:
        """Adds the weight of each step. One not taken goes to the sink, which avoids a branch."""
        pairs = self.tables.pair(steps)
        return sums.at[pairs].add(weights, mode="promise_in_bounds", wrap_negative_indices=False)

    def total_scores(self, steps: jax.Array, weights: jax.Array) -> jax.Array:
        """The sums of a whole tile, [steps, lanes].

        Lanes share several copies of a small table. With one, they would queue for its entries,
        and each sum would outgrow single precision.
        """
        size, lanes = self.probs.size, steps.shape[1]
        copies = max(min(16 * lanes // size, lanes), 1)
        places = (
            self.tables.pair(steps) + size * (jnp.arange(lanes, dtype=jnp.int32) % copies)[None]
        )
        places = jnp.where(self.taken(steps), places, copies * size)
        sums = jnp.zeros(copies * size, weights.dtype).at[places].add(weights, mode="drop")
        return sums.reshape(copies, size).sum(0)

    def by_state(self, sums: jax.Array) -> jax.Array:
        """Returns the sums as [S, A], without those of the steps not taken."""
        return sums.reshape(self.probs.shape)[:-1]


def make_walker(tables: Tables, probs: jax.Array, baselines: jax.Array | None) -> TableWalker:
    """Makes the walker of the policy whose π(a | s) is `probs`."""
    probs = jnp.pad(probs.astype(tables.probs.dtype), ((0, 1), (0, 0)), mode="edge")
    baselines = (
        None if baselines is None else jnp.pad(baselines.astype(tables.rewards.dtype), (0, 1))
    )
    return TableWalker(tables, probs, bits.lower_bounds(probs), baselines)
