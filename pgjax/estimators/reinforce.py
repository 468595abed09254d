"""REINFORCE: ∇J = E[Σ_t γᵗ (G_t − b_t) ∇ log π(a_t | s_t)], where G_t is the reward to go."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax

from pgjax.arguments import PyTree, as_pytree
from pgjax.envs.env import Env
from pgjax.envs.mdp import MDP
from pgjax.estimators.credit import Weighting
from pgjax.estimators.sampler import Critic, Sampler
from pgjax.estimators.samplers import make_sampler
from pgjax.failure import nan_unless
from pgjax.policies import Policy

Baseline = Callable[..., Any]
_NAMED = ("leave-one-out", None)


def reinforce(
    env: Env | MDP,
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
        policy: `policy(params, observation) -> distribution`.
        episodes: How many one draw averages. Any number is unbiased.
        baseline: "leave-one-out" subtracts the mean over other episodes. None subtracts nothing. A
            function `baseline(observation, *args) -> scalar` should be close to its value.
        reward_to_go: Whether a score is weighted by the rewards that follow it, or else by its
            episode's whole return.
        max_steps: An episode that outlasts it fails the draw; none is ever cut short. The default
            is 2,000,000 at γ = 1 with no horizon, and otherwise 2³⁰.
    """
    if not (callable(baseline) or (isinstance(baseline, str | None) and baseline in _NAMED)):
        raise ValueError(
            f"baseline must be 'leave-one-out', None or a function of the state, not {baseline!r}."
        )
    return Reinforce(
        make_sampler(env, policy, episodes, max_steps),
        as_pytree(baseline) if callable(baseline) else None,
        Weighting(
            "reward to go" if reward_to_go else "whole return",
            "user" if callable(baseline) else baseline,
        ),
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Reinforce:
    """The estimator that `reinforce` makes."""

    sampler: Sampler
    baseline: Baseline | None
    weighting: Weighting = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        target, baseline, _ = self.weighting
        return f"Reinforce(episodes={self.sampler.episodes}, {target}, baseline={baseline!r})"

    @jax.jit
    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[jax.Array, PyTree]:
        critic = None
        if (baseline := self.baseline) is not None:
            critic = Critic("baseline", lambda _, observation: baseline(observation, *args))
        found = self.sampler.gradients(key, params, self.weighting, critic)
        return nan_unless(found.valid, (found.value, found.policy))
