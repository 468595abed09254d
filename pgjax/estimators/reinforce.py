"""REINFORCE: ∇J = E[Σ_t γᵗ (G_t − b_t) ∇ log π(a_t | s_t)], where G_t is the reward to go."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree, as_count, as_key, as_pytree, widened
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.estimators.clock import Clock, make_clock
from pgjax.estimators.credit import Weighting
from pgjax.estimators.layout import Layout, make_layout
from pgjax.estimators.passes import Totals, run_batch
from pgjax.estimators.rollout import Rollout
from pgjax.estimators.scores import scored_policy
from pgjax.estimators.tables import Tables, device_tables
from pgjax.estimators.traps import NO_TRAP
from pgjax.estimators.walker import TableWalker, make_walker
from pgjax.failure import is_replaying, nan_unless, require
from pgjax.hashing import seed_of
from pgjax.policies import (
    Policy,
    Situations,
    require_in_range,
    situations_of,
)

Baseline = Callable[..., Any]
_NAMED = ("leave-one-out", None)


def reinforce(
    env: MDP,
    policy: Policy,
    *,
    episodes: int = 1024,
    baseline: Literal["leave-one-out"] | Baseline | None = "leave-one-out",
    reward_to_go: bool = True,
    max_steps: int | None = None,
) -> "Reinforce":
    """Makes an unbiased estimator `(key, params, *args) -> (J, ∇J)` from whole episodes.

    Args:
        env: The problem, which holds the discount and the horizon.
        policy: `policy(params, state) -> distribution`.
        episodes: How many one draw averages. Any number is unbiased.
        baseline: "leave-one-out" subtracts the mean over other episodes. None subtracts nothing. A
            function `baseline(state, *args) -> scalar` should be close to the state's value.
        reward_to_go: Whether a score is weighted by the rewards that follow it, or else by its
            episode's whole return.
        max_steps: An episode that outlasts it fails the draw; none is ever cut short. The default
            is 2,000,000 at γ = 1 with no horizon, and otherwise 2³⁰.
    """
    mdp, episodes = require_mdp(env), as_count("episodes", episodes)
    if mdp.average_reward:
        raise ValueError("reinforce needs episodes, and average reward has none. Use gpomdp.")
    if not (callable(baseline) or (isinstance(baseline, str | None) and baseline in _NAMED)):
        raise ValueError(
            f"baseline must be 'leave-one-out', None or a function of the state, not {baseline!r}."
        )
    layout = make_layout(episodes, mdp.horizon)
    return Reinforce(
        tables=device_tables(mdp),
        clock=make_clock(mdp.discount, mdp.horizon, max_steps, random_stops=not layout.fits),
        situations=situations_of(mdp),
        policy=as_pytree(policy),
        baseline=as_pytree(baseline) if callable(baseline) else None,
        episodes=episodes,
        layout=layout,
        weighting=Weighting(bool(reward_to_go), "user" if callable(baseline) else baseline),
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Reinforce:
    """The estimator that `reinforce` makes. Its tables are leaves, and so are not compiled in."""

    tables: Tables
    clock: Clock
    situations: Situations
    policy: Policy
    baseline: Baseline | None
    episodes: int = dataclasses.field(metadata={"static": True})
    layout: Layout = dataclasses.field(metadata={"static": True})
    weighting: Weighting = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        return (
            f"Reinforce({self.tables.num_states} states, episodes={self.episodes}, "
            f"baseline={self.weighting.baseline!r}, reward_to_go={self.weighting.reward_to_go})"
        )

    @jax.jit
    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[jax.Array, PyTree]:
        probs, gradient, valid = scored_policy(
            self.policy, params, self.situations, self.tables.num_actions
        )
        baselines = None
        if self.baseline is not None:
            baselines, valid_baselines = self._baselines(self.baseline, args)
            valid &= valid_baselines

        walker = make_walker(self.tables, probs, baselines)
        size = jnp.where(valid, jnp.int32(self.episodes), 0)
        totals = self._sample(walker, seed_of(as_key(key)), size)
        valid &= self._require_ended(totals)

        grad = gradient(walker.by_state(totals.sums) * (1 / self.episodes))
        return nan_unless(valid, (totals.returns / self.episodes, grad))

    def _baselines(self, baseline: Baseline, args: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
        """Evaluates the user's baseline in every state, and says whether that went well."""
        states = self.situations.states
        values = jax.vmap(lambda state: widened(baseline(state, *args)))(states)
        if values.size != len(states):
            raise ValueError(f"The baseline must return a scalar, not shape {values.shape[1:]}.")
        finite = jnp.isfinite(values.ravel())
        valid = require_in_range("baseline", lambda state: baseline(state, *args), len(values))
        return jax.lax.stop_gradient(values.ravel()), valid & require(
            finite.all(),
            "The baseline is not finite in state {state}.",
            state=states[finite.argmin()],
        )

    def _sample(self, walker: TableWalker, seed: jax.Array, size: jax.Array) -> Totals:
        def run(walker: TableWalker, clock: Clock, seed: jax.Array, size: jax.Array) -> Totals:
            return run_batch(Rollout(walker, clock, self.layout, seed, size), self.weighting)

        # A batched while_loop copies its tape at every turn, so on a CPU a loop is far faster.
        # A replay needs the loop too, since checkify refuses a batched while_loop.
        batched = self.layout.lockstep and not is_replaying()
        sample = run if batched else jax.custom_batching.sequential_vmap(run)
        return sample(walker, self.clock, seed, size)

    def _require_ended(self, totals: Totals) -> jax.Array:
        remedy = "Give the problem a horizon or a discount below 1"
        return require(
            totals.trap == NO_TRAP,
            "The policy never terminates: from state {state} it has no real chance to end an "
            f"episode within max_steps={{limit}}. {remedy}, or change the policy.",
            state=totals.trap,
            limit=self.clock.max_steps,
        ) & require(
            ~totals.too_long,
            "An episode did not terminate within max_steps={limit}, and cutting it short would "
            f"bias the estimate. {remedy}, or raise max_steps.",
            limit=self.clock.max_steps,
        )
