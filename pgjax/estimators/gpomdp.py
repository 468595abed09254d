"""GPOMDP (Baxter and Bartlett 2001): the mean over t of Σ_k βᵏ r_{t+k} ∇ log π(a_t | s_t).

That is their eligibility trace, summed by score so that the policy is pulled back only once.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree, as_count, as_function
from pgjax.backend import unroll
from pgjax.draws import BuiltEstimator, Reading
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.estimators.leave_one_out import others_mean
from pgjax.estimators.scores import scored_policy
from pgjax.estimators.tables import Tables, device_tables
from pgjax.estimators.walker import TableWalker, make_walker
from pgjax.failure import nan_unless
from pgjax.hashing import seed_of
from pgjax.policies import Policy, Situations, read_policy, situations_of

MAX_BLOCK = 2**26
"""The most steps × chains that are held at once."""

_NEGLIGIBLE = 1e-4  # The weight βᵏ past which a reward may be left out.
_SHORTEST_BLOCK = 64


def gpomdp(
    mdp: MDP,
    policy: Policy,
    *,
    beta: float,
    steps: int,
    chains: int = 64,
    warmup: int | None = None,
) -> BuiltEstimator:
    """Makes an estimator `(key, params) -> (gain, gradient)` for average reward. It is biased.

    Its mean tends to the gradient as β tends to 1, and its variance grows as 1 / (1 − β). The bias
    is small once 1 / (1 − β) is well above the time that the chain takes to mix.

    Args:
        mdp: A problem made with `average_reward=True`.
        policy: `policy(params, state) -> distribution`.
        beta: The discount on the rewards that follow an action, in [0, 1).
        steps: How many actions of each chain are scored.
        chains: How many run side by side. Each subtracts the mean reward of the others.
        warmup: The steps that come before those, by default `steps // 4`.
    """
    if not require_mdp(mdp).average_reward:
        raise ValueError("gpomdp needs an MDP made with average_reward=True. Use reinforce.")
    if np.ndim(beta) or not 0 <= beta < 1:
        raise ValueError(f"beta must be a number in [0, 1), not {beta!r}.")
    steps, chains = as_count("steps", steps), as_count("chains", chains)
    warmup = as_count("warmup", steps // 4 if warmup is None else warmup, least=0)
    reach = math.ceil(math.log(_NEGLIGIBLE) / math.log(beta)) if beta else 1
    # A long run has longer blocks, so that few enough of them are added up in single precision.
    block = max(reach, _SHORTEST_BLOCK, min(math.isqrt(steps), MAX_BLOCK // (64 * chains)))
    block = 1 << (block - 1).bit_length()  # Similar settings share a program.
    if block * chains > MAX_BLOCK:
        raise ValueError(
            f"At beta={beta:g}, {chains:,} chains look ahead {block:,} steps each, and the limit "
            f"is {MAX_BLOCK:,} in all. Use fewer chains, and more draws, or a smaller beta."
        )
    ahead = float(beta) ** np.arange(block, 0, -1.0)
    lengths, policy = (np.int32(steps), np.int32(-(-warmup // block))), as_function(policy)

    def read(params: PyTree, args: tuple[Any, ...]) -> Reading:
        problem = device_tables(mdp), read_policy(policy, params, mdp), situations_of(mdp)
        return Reading(Gpomdp(chains, *problem, ahead, *lengths))

    text = (
        f"gpomdp(beta={float(beta):.6}, steps={steps}, chains={chains}), "
        "which is biased: its mean nears the gradient only as beta nears 1"
    )
    return BuiltEstimator(text, read)


class _Block(NamedTuple):
    """Steps [block, lanes], and the sums of βᵏ (r − b) that follow each within the block."""

    steps: jax.Array
    returns: jax.Array
    rewards: jax.Array


class _Progress(NamedTuple):
    positions: jax.Array
    pending: _Block  # It waits for the returns of the next block.
    gains: jax.Array  # Each lane's mean reward so far.
    sums: jax.Array
    total: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Gpomdp:
    chains: int = dataclasses.field(metadata={"static": True})
    tables: Tables
    policy: Traced
    situations: Situations
    ahead: Any  # βᵏ, from each step of a block to the first of the next.
    steps: Any
    warmup_blocks: Any

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[jax.Array, PyTree]:
        probs, gradient, valid = scored_policy(self.policy, params, self.situations)
        walker = make_walker(self.tables, probs, None)
        sums, total = self._run(walker, seed_of(key))
        count = self.steps.astype(sums.dtype) * self.chains
        return nan_unless(valid, (total / count, gradient(walker.by_state(sums) / count)))

    def _run(self, walker: TableWalker, seed: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the weights on the scores, and the total reward, of the scored steps."""
        length, lanes = len(self.ahead), self.chains + self.chains % 2  # Noise comes in pairs.

        def advance(index: jax.Array, now: _Progress) -> _Progress:
            noise = walker.noise(seed, index + 1, length, lanes)
            positions, steps = walker.walk(now.positions, noise)
            steps = steps[:, : self.chains]
            earned = walker.earnings(steps, jnp.ones(()))
            rewards = earned.high
            gains = now.gains + (rewards.mean(0) - now.gains) / (index + 1).astype(rewards.dtype)
            block = _Block(steps, self._returns(earned.above(others_mean(gains)[None])), rewards)

            time = (index - 1 - self.warmup_blocks) * length + jnp.arange(length, dtype=jnp.int32)
            scored = ((time >= 0) & (time < self.steps))[:, None]
            returns = now.pending.returns + self.ahead[:, None] * block.returns[:1]
            sums = walker.total_scores(now.pending.steps, jnp.where(scored, returns, 0))
            total = jnp.where(scored, now.pending.rewards, 0).sum()
            return _Progress(positions, block, gains, now.sums + sums, now.total + total)

        zeros = jnp.zeros((length, self.chains), self.ahead.dtype)
        start = _Progress(
            positions=walker.reset(seed, jnp.int32(0), lanes),
            pending=_Block(zeros.astype(jnp.int32), zeros, zeros),
            gains=zeros[0],
            sums=walker.zero_sums(),
            total=zeros[0, 0],
        )
        blocks = self.warmup_blocks + (self.steps + length - 1) // length + 1
        end = jax.lax.fori_loop(jnp.int32(0), blocks, advance, start)
        return end.sums, end.total

    def _returns(self, rewards: jax.Array) -> jax.Array:
        def back(later: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (reward + self.ahead[-1] * later,) * 2

        end = jnp.zeros_like(rewards[0])
        return jax.lax.scan(back, end, rewards, reverse=True, unroll=unroll())[1]
