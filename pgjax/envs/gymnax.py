"""Envs from gymnax, which is not imported."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree, any_traced
from pgjax.envs.env import Env


def from_gymnax(env: Any, env_params: PyTree = None, *, discount: float = 1.0) -> Env:
    """Makes an Env of a gymnax environment, wrapped or not. Its time limit is the horizon.

    Args:
        env: From gymnax 0.0.9 or 1.x.
        env_params: Its parameters, or else its defaults. They are traced, so new values compile
            nothing.
        discount: γ, in [0, 1].
    """
    if not all(hasattr(env, name) for name in ("reset", "step", "default_params")):
        hint = " Write from_gymnax(*gymnax.make(name))." * isinstance(env, tuple | str)
        raise TypeError(f"Expected a gymnax environment, but got {type(env).__name__}.{hint}")
    env_params = env.default_params if env_params is None else env_params
    limit = getattr(env_params, "max_steps_in_episode", None)
    # The environment ends its own episodes in any case. In 0.0.9 it may ignore the default of 1.
    known = not any_traced(limit) and limit is not None and 1 < limit < 2**30
    count = None
    with contextlib.suppress(NotImplementedError):
        count = getattr(env.action_space(env_params), "n", None)
    held = _Gymnax(jax.tree.map(jnp.asarray, env_params), env)
    return Env(
        held.reset,
        held.step,
        discount=discount,
        horizon=limit if known else None,
        num_actions=count if isinstance(count, int) else None,
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _Gymnax:
    params: PyTree
    env: Any

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        observation, state = self.env.reset(key, self.params)
        return state, observation

    def step(self, key: jax.Array, state: PyTree, action: PyTree) -> tuple[PyTree, ...]:
        # gymnax's own `step` also resets at every step, in case the episode has ended. A wrapper's
        # cannot be skipped like that, since it passes `step_env` straight to what it wraps.
        plain = getattr(self.env.step, "__module__", "") == "gymnax.environments.environment"
        plain &= hasattr(type(self.env), "step_env")
        step = self.env.step_env if plain else self.env.step
        observation, state, reward, *ends, _ = step(key, state, action, self.params)
        if plain and hasattr(self.env, "is_truncated"):
            ends.append(self.env.is_truncated(state, self.params))
        return state, observation, _scalar(reward), _scalar(jnp.logical_or(ends[0], ends[-1]))


def _scalar(x: jax.Array) -> jax.Array:
    """Some of gymnax's environments give the shape of the action to their results."""
    return jnp.reshape(x, ()) if jnp.size(x) == 1 else x
