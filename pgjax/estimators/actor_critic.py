"""Actor-critic: ∇J ≈ E[Σ_t γᵗ A_t ∇ log π(a_t | s_t)], with A_t from GAE(λ).

    A_t = δ_t + γλ A_{t+1},    δ_t = r_t + γ V(s_{t+1}) − V(s_t)

A_t is also the λ-return less V(s_t), so the same weights on ∇V(s_t) move the critic toward it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree, any_traced, as_function, has_critic
from pgjax.draws import BuiltEstimator, Reading
from pgjax.envs.env import Env
from pgjax.envs.mdp import MDP
from pgjax.estimators.credit import Weighting
from pgjax.estimators.sampler import Critic, Sampler, read_critic
from pgjax.estimators.samplers import episodic
from pgjax.estimators.scores import undifferentiable
from pgjax.failure import nan_unless, require
from pgjax.policies import Policy

_RANGE = "gae_lambda must be a number in [0, 1]"


def actor_critic(
    env: Env | MDP,
    policy: Policy,
    critic: Callable[[PyTree, PyTree], Any],
    *,
    episodes: int = 1024,
    gae_lambda: Any = 1.0,
    max_steps: int | None = None,
) -> BuiltEstimator:
    """Makes an estimator for `params = {"policy": ..., "critic": ...}`, from whole episodes.

    `grad["policy"]` estimates ∇J. It is unbiased at λ = 1, and otherwise only as far as the critic
    is right. `grad["critic"]` is −∇ ½ Σ_t γᵗ (V(s_t) − G_t)², with the λ-returns G_t held fixed.

    Args:
        env: The problem, which holds the discount and the horizon.
        policy: `policy(params["policy"], observation) -> distribution`.
        critic: `critic(params["critic"], observation) -> scalar`.
        episodes: How many one draw averages.
        gae_lambda: λ, in [0, 1]. A new value compiles nothing.
        max_steps: As in `reinforce`.
    """
    traced = any_traced(gae_lambda)
    if np.ndim(gae_lambda) or not (traced or 0 <= np.asarray(gae_lambda) <= 1):
        raise ValueError(f"{_RANGE}, not {gae_lambda!r}.")
    problem, critic = episodic(env, policy, episodes, max_steps), as_function(critic)

    def read(params: PyTree, args: tuple[Any, ...]) -> Reading:
        if not has_critic(params):
            raise ValueError('actor_critic needs params = {"policy": ..., "critic": ...}.')
        sampler = problem.sampler(params["policy"])
        value = read_critic("critic", critic, params["critic"], sampler.observation, learns=True)
        decay = gae_lambda if traced else np.float64(gae_lambda)
        return Reading(ActorCritic(sampler, value, decay), sampler.test("policy"))

    shown = "traced" if traced else f"{float(gae_lambda):.6}"
    text = f"ActorCritic(episodes={problem.episodes}, gae_lambda={shown})"
    return BuiltEstimator(text, read, problem.episodes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ActorCritic:
    sampler: Sampler
    critic: Traced
    gae_lambda: Any

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[jax.Array, PyTree]:
        critic = Critic("critic", self.critic, undifferentiable(params["critic"]))
        weighting = Weighting("reward to go", gae_lambda=jnp.asarray(self.gae_lambda, float))
        found = self.sampler.gradients(key, params["policy"], weighting, critic)
        valid = found.valid & require(jnp.abs(self.gae_lambda - 0.5) <= 0.5, f"{_RANGE}.")
        grad = type(params)({"policy": found.policy, "critic": found.critic})
        return nan_unless(valid, (found.value, grad))
