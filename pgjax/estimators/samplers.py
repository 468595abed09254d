"""A problem and a policy, set up to run episodes and to sum over their steps.

An MDP and an Env share the rollout, the weights and the passes. They differ in how a step is taken,
and in how the weighted scores are summed.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree, as_count, as_key, as_pytree, widened
from pgjax.backend import on_cpu
from pgjax.batching import one_at_a_time
from pgjax.envs.env import Env, Simulator, require_problem
from pgjax.envs.mdp import MDP
from pgjax.estimators import traps
from pgjax.estimators.clock import Clock, make_clock
from pgjax.estimators.collectors import Collector, Gradient, Reservoir, TableSums
from pgjax.estimators.credit import Weighting
from pgjax.estimators.env_walker import EnvWalker, require_sound
from pgjax.estimators.layout import TAPE_STEPS, Layout, env_layout, rough_horizon, table_layout
from pgjax.estimators.passes import Job, Totals, run_batch
from pgjax.estimators.rollout import Rollout
from pgjax.estimators.scores import scored_policy, undifferentiable
from pgjax.estimators.tables import Tables, device_tables
from pgjax.estimators.walker import make_walker
from pgjax.failure import is_replaying, require
from pgjax.hashing import seed_of
from pgjax.policies import Policy, Situations, require_in_range, situations_of, tabulate

_STATIC = {"static": True}
_REMEDY = "Give the problem a horizon or a discount below 1"


class Critic(NamedTuple):
    """A baseline, `function(params, observation)`. With params of None it does not learn."""

    name: str
    function: Callable[[PyTree, PyTree], Any]
    params: PyTree = None

    def at(self, params: PyTree, observation: PyTree) -> jax.Array:
        value = widened(self.function(params, observation))
        if value.size != 1:
            raise ValueError(f"The {self.name} must return a scalar, not shape {value.shape}.")
        return value.reshape(())


class Gradients(NamedTuple):
    """The means over episodes of the return, of Σ weight ∇ log π, and of Σ weight ∇ critic."""

    value: jax.Array
    policy: PyTree
    critic: PyTree
    valid: jax.Array


class Visits(NamedTuple):
    """Decisions whose `shares` are, in the mean, in proportion to μ(s) π(a | s)."""

    log_probs: Callable[[PyTree], jax.Array]  # Of each, as a function of params.
    shares: jax.Array
    valid: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler(abc.ABC):
    clock: Clock
    policy: Policy
    episodes: int = dataclasses.field(metadata=_STATIC)

    @abc.abstractmethod
    def gradients(
        self, key: jax.Array, params: PyTree, weighting: Weighting, critic: Critic | None
    ) -> Gradients: ...

    @abc.abstractmethod
    def visits(self, key: jax.Array, params: PyTree, most: int) -> Visits:
        """An Env keeps `most` decisions. An MDP has room for all."""

    def _run(
        self, key: jax.Array, walker: Any, layout: Layout, job: Job, valid: jax.Array
    ) -> tuple[Totals, jax.Array]:
        size = jnp.where(valid, jnp.int32(self.episodes), 0)
        rollout = Rollout(walker, self.clock, layout, seed_of(as_key(key)), size)
        # A batched while_loop copies its tape at every turn, so on a CPU a loop is far faster.
        # A replay needs the loop too, since checkify refuses a batched while_loop.
        if on_cpu() or is_replaying():
            totals = one_at_a_time(lambda: run_batch(rollout, job))
        else:
            totals = run_batch(rollout, job)
        return totals, valid & require(
            ~totals.too_long & (totals.trap != traps.OUTLASTED),
            "An episode did not terminate within max_steps={limit}, and cutting it short would "
            f"bias the estimate. {_REMEDY}, or raise max_steps.",
            limit=self.clock.max_steps,
        ) & require(
            totals.trap < 0,
            "The policy never terminates: from state {state} it has no real chance to end an "
            f"episode within max_steps={{limit}}. {_REMEDY}, or change the policy.",
            state=totals.trap,
            limit=self.clock.max_steps,
        )


def make_sampler(env: Env | MDP, policy: Policy, episodes: int, max_steps: int | None) -> Sampler:
    env, episodes = require_problem(env), as_count("episodes", episodes)
    long = env.horizon is None or env.horizon > TAPE_STEPS
    clock = make_clock(env.discount, env.horizon, max_steps, random_stops=long)
    if isinstance(env, Env):
        endless = env.horizon is None and env.discount == 1
        return EnvSampler(
            clock, as_pytree(policy), episodes, Simulator.of(env), env.horizon, endless
        )
    if env.average_reward:
        raise ValueError("This estimator needs episodes, and average reward has none. Use gpomdp.")
    return TableSampler(
        clock,
        as_pytree(policy),
        episodes,
        device_tables(env),
        situations_of(env),
        rough_horizon(env.horizon),
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TableSampler(Sampler):
    """The policy and the critic run once for each state. The tables are leaves, not constants."""

    tables: Tables
    situations: Situations
    rough_horizon: int | None = dataclasses.field(metadata=_STATIC)

    def gradients(
        self, key: jax.Array, params: PyTree, weighting: Weighting, critic: Critic | None
    ) -> Gradients:
        probs, gradient, valid = scored_policy(
            self.policy, params, self.situations, self.tables.num_actions
        )
        if critic is None:
            value, weights, valid = self._weights(key, probs, None, weighting, valid)
            return Gradients(value, gradient(weights), None, valid)

        states = self.situations.states
        values, pullback = jax.vjp(
            lambda p: jax.vmap(critic.at, (None, 0))(p, states), critic.params
        )
        finite = jnp.isfinite(values)
        valid &= require_in_range(critic.name, lambda s: critic.at(critic.params, s), len(states))
        valid &= require(
            finite.all(),
            f"The {critic.name} is not finite in state {{state}}.",
            state=states[finite.argmin()],
        )
        baselines = jax.lax.stop_gradient(values)
        value, weights, valid = self._weights(key, probs, baselines, weighting, valid)
        (fit,) = pullback(weights.sum(1).astype(values.dtype))
        return Gradients(value, gradient(weights), fit, valid)

    def visits(self, key: jax.Array, params: PyTree, most: int) -> Visits:
        situations, count = self.situations, self.tables.num_actions
        probs, _, valid = scored_policy(self.policy, params, situations, count)
        _, weights, valid = self._weights(key, probs, None, Weighting("visits"), valid)
        shares = weights.sum(1, keepdims=True).astype(probs.dtype) * probs

        def log_probs(params: PyTree) -> jax.Array:
            return jnp.where(
                probs > 0, tabulate(self.policy, params, situations, count).log_probs, 0
            )

        return Visits(log_probs, shares / jnp.where(shares.any(), shares.sum(), 1), valid)

    def _weights(
        self,
        key: jax.Array,
        probs: jax.Array,
        baselines: jax.Array | None,
        weighting: Weighting,
        valid: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The mean return, the mean weight of each state and action, and whether all went well."""
        walker = make_walker(self.tables, probs, baselines)
        job = Job(weighting, TableSums(walker), traps.search_table)
        totals, valid = self._run(
            key, walker, table_layout(self.episodes, self.rough_horizon), job, valid
        )
        weights = walker.by_state(totals.sums) * (1 / self.episodes)
        return totals.returns / self.episodes, weights, valid


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class EnvSampler(Sampler):
    """The policy and the critic run at each step, and once more for their gradients."""

    simulator: Simulator
    horizon: int | None = dataclasses.field(metadata=_STATIC)
    endless: bool = dataclasses.field(metadata=_STATIC)

    def gradients(
        self, key: jax.Array, params: PyTree, weighting: Weighting, critic: Critic | None
    ) -> Gradients:
        walker = self._walker(params, critic)
        both = walker.params, critic and critic.params

        def score(both: PyTree, observation: PyTree, choice: PyTree) -> jax.Array:
            log_prob = walker.actor.log_prob(both[0], observation, choice)
            if critic is None or critic.params is None:
                return log_prob
            return log_prob + critic.at(both[1], observation).astype(log_prob.dtype)

        totals, valid = self._collect(
            key, walker, weighting, Gradient(score, both, walker.blank_step)
        )
        means = jax.tree.map(
            lambda g, p: (g / self.episodes).astype(p.dtype), totals.sums.result, both
        )
        return Gradients(totals.returns / self.episodes, *means, valid)

    def visits(self, key: jax.Array, params: PyTree, most: int) -> Visits:
        walker = self._walker(params, None)
        totals, valid = self._collect(
            key, walker, Weighting("visits"), Reservoir(most, walker.blank_step)
        )
        log_probs = jax.vmap(walker.actor.log_prob, (None, 0, 0))
        decisions = totals.sums.result.decisions
        return Visits(lambda p: log_probs(p, *decisions), jnp.full(most, 1 / most), valid)

    def _walker(self, params: PyTree, critic: Critic | None) -> EnvWalker:
        def baseline(observation: PyTree) -> jax.Array:
            assert critic is not None
            return jax.lax.stop_gradient(critic.at(critic.params, observation))

        fixed = undifferentiable(params)
        return EnvWalker(
            self.simulator, self.clock.horizon, self.policy, fixed, critic and baseline
        )

    def _collect(
        self, key: jax.Array, walker: EnvWalker, weighting: Weighting, collector: Collector
    ) -> tuple[Totals, jax.Array]:
        layout = env_layout(self.episodes, self.horizon, walker.position, walker.blank_step)
        job = Job(weighting, collector, traps.run_ahead if self.endless else None)
        totals, valid = self._run(key, walker, layout, job, walker.require_fixed_support())
        return totals, require_sound(totals.sums.status) & valid
