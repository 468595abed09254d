"""REINFORCE: ∇J = E[Σ_t γᵗ (G_t − b_t) ∇ log π(a_t | s_t)], where G_t is the reward to go."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax

from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree
from pgjax.draws import BuiltEstimator, Reading
from pgjax.envs.env import Env
from pgjax.envs.mdp import MDP
from pgjax.estimators.credit import Weighting
from pgjax.estimators.sampler import Critic, Sampler, read_critic
from pgjax.estimators.samplers import episodic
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
) -> BuiltEstimator:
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
    problem = episodic(env, policy, episodes, max_steps)
    target: Any = "reward to go" if reward_to_go else "whole return"
    weighting = Weighting(target, "user" if callable(baseline) else baseline)

    def read(params: PyTree, args: tuple[Any, ...]) -> Reading:
        sampler, traced = problem.sampler(params), None
        if callable(baseline):
            traced = read_critic("baseline", baseline, sampler.observation, *args, learns=False)
        return Reading(Reinforce(sampler, traced, weighting), sampler.test())

    text = f"Reinforce(episodes={problem.episodes}, {target}, baseline={weighting.baseline!r})"
    return BuiltEstimator(text, read, problem.episodes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Reinforce:
    sampler: Sampler
    baseline: Traced | None
    weighting: Weighting = dataclasses.field(metadata={"static": True})

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[jax.Array, PyTree]:
        critic = None
        if (baseline := self.baseline) is not None:
            critic = Critic("baseline", lambda _, observation: baseline(observation, *args))
        found = self.sampler.gradients(key, params, self.weighting, critic)
        return nan_unless(found.valid, (found.value, found.policy))
