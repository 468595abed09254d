"""I − γP on the device, in a form that single precision can hold.

    ((I − γP) v)(s) = leak(s) v(s) + Σ_s' γ P(s, s') (v(s) − v(s')),   leak = 1 − γ + γ P(end)

The leak is worked out in float64. Rounding any term then changes v by as little, however close γ is
to 1, whereas rounding γ itself would change v by 1 / (1 − γ) times as much.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.envs.mdp import MDP
from pgjax.envs.memo import device_copy
from pgjax.exact import graph
from pgjax.exact.bellman import always_ends
from pgjax.exact.dynamics import dynamics_of
from pgjax.exact.horizon import steps_that_matter
from pgjax.policies import Situations, situations_of
from pgjax.rows import row_sums, take
from pgjax.sums import careful_segment_sums, segment_sums


class Flows(NamedTuple):
    """The matrix of one policy: its leak [S], and γ P(s, s') on each edge between two states."""

    leak: jax.Array
    rates: jax.Array
    here: jax.Array
    there: jax.Array

    def times(self, x: jax.Array, transpose: bool = False, careful: bool = False) -> jax.Array:
        """The product with x. If `careful`, all that leaves one state arrives in another."""
        sums = careful_segment_sums if careful else segment_sums
        if not transpose:
            drops = self.rates * (take(x, self.here) - take(x, self.there))
            return self.leak * x + sums(drops, self.here, len(x))
        flows, ends = self.rates * take(x, self.here), jnp.append(self.here, self.there)
        return self.leak * x + sums(jnp.append(flows, -flows), ends, len(x))

    def diagonal(self) -> jax.Array:
        return self.leak + segment_sums(self.rates, self.here, len(self.leak))

    def dense(self) -> jax.Array:
        return jnp.diag(self.diagonal()).at[self.here, self.there].add(-self.rates)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """An MDP's arrays. Each move has a pair, an edge, and its probability times γ."""

    situations: Situations
    start: jax.Array
    rewards: jax.Array  # [S, A]
    leak: jax.Array  # [S, A]
    longest: jax.Array | None  # 1 / (1 − γ), if that is finite.
    pairs: jax.Array
    edges: jax.Array
    rates: jax.Array
    here: jax.Array
    there: jax.Array
    horizon: int | None = dataclasses.field(metadata={"static": True})
    average_reward: bool = dataclasses.field(metadata={"static": True})
    wide: bool = dataclasses.field(metadata={"static": True})  # Whether plain sums lose digits.

    def under(self, policy: jax.Array) -> tuple[Flows, jax.Array]:
        """The matrix and the rewards of π [S, A]."""
        rates = self.rates * take(policy.ravel(), self.pairs)
        leak, rewards = (row_sums(policy * x)[:, 0] for x in (self.leak, self.rewards))
        rates = segment_sums(rates, self.edges, len(self.here))
        return Flows(leak, rates, self.here, self.there), rewards

    def advantages(self, high: jax.Array, low: jax.Array) -> jax.Array:
        """q − v for v = high + low, with no difference of large numbers in it."""
        rises = jnp.add(*(take(v, self.there) - take(v, self.here) for v in (high, low)))
        sums = careful_segment_sums if self.wide else segment_sums
        ahead = sums(self.rates * take(rises, self.edges), self.pairs, self.leak.size)
        return self.rewards - self.leak * (high + low)[:, None] + ahead.reshape(self.leak.shape)


@device_copy
def device_problem(mdp: MDP) -> Problem:
    dynamics, size = dynamics_of(mdp), mdp.num_states
    horizon, start = steps_that_matter(mdp), np.where(mdp.terminal, 0, mdp.start)
    leak = (1 - mdp.discount) + mdp.discount * dynamics.exits
    if not (always_ends(mdp.discount) or horizon or mdp.average_reward):
        leak[~graph.reachable_from(dynamics.possible_moves(), start > 0)] = 1  # They may be traps.

    moves = graph.edges(dynamics.moves).tocoo()
    pairs, next_states = moves.coords
    links, edges = np.unique(
        pairs.astype(np.int64) // mdp.num_actions * size + next_states, return_inverse=True
    )
    indices = {"pairs": pairs, "edges": edges, "here": links // size, "there": links % size}
    arrays = {
        "start": start,
        "rewards": dynamics.rewards,
        "leak": leak,
        "longest": np.float64(1 / (1 - mdp.discount)) if always_ends(mdp.discount) else None,
        "rates": mdp.discount * moves.data,
        **{name: x.astype(np.int32) for name, x in indices.items()},
    }
    return Problem(
        situations_of(mdp),
        **jax.device_put(arrays),
        horizon=horizon,
        average_reward=mdp.average_reward,
        wide=dynamics.widest > 256,
    )
