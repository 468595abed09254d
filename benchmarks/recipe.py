"""The usual way to estimate a policy gradient in JAX, which pgjax is raced against.

It is a `vmap` over episodes of a `scan` to the time limit, then `jax.grad` of rlax's loss, with
each step's mean return as the baseline. It uses nothing of pgjax.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rlax

Step = tuple[jax.Array, jax.Array, jax.Array, jax.Array]  # state, action, reward, alive
Carry = tuple[jax.Array, jax.Array, jax.Array]  # key, state, alive
Network = Callable[[Any, jax.Array], jax.Array]


def make_recipe(
    env: Any, discount: float, episodes: int
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Returns `(key, logits) -> gradient` for a toy-text environment of Gymnasium."""
    inner, limit = env.unwrapped, env.spec.max_episode_steps
    shape = (inner.observation_space.n, inner.action_space.n)
    width = max(len(inner.P[s][a]) for s, a in np.ndindex(shape))
    table = np.zeros((*shape, width, 4))
    for s, a in np.ndindex(shape):
        table[s, a, : len(inner.P[s][a])] = inner.P[s][a]
    log_probs, rewards = jnp.log(table[..., 0]), jnp.asarray(table[..., 2])
    successors, goes_on = jnp.asarray(table[..., 1], int), jnp.asarray(table[..., 3] == 0)
    starts = jnp.flatnonzero(inner.initial_state_distrib)  # All are equally likely.

    def episode(key: jax.Array, logits: jax.Array) -> Step:
        def step(carry: Carry, _: None) -> tuple[Carry, Step]:
            key, state, alive = carry
            key, action_key, outcome_key = jax.random.split(key, 3)
            action = jax.random.categorical(action_key, logits[state])
            # A deterministic problem draws no outcome.
            k = jax.random.categorical(outcome_key, log_probs[state, action]) if width > 1 else 0
            after = (key, successors[state, action, k], alive * goes_on[state, action, k])
            return after, (state, action, alive * rewards[state, action, k], alive)

        key, start_key = jax.random.split(key)
        start = (key, jax.random.choice(start_key, starts), jnp.ones(()))
        return jax.lax.scan(step, start, length=limit)[1]

    return _gradient(episode, lambda logits, states: logits[states], discount, episodes)


def make_gymnax_recipe(
    env: Any, env_params: Any, network: Network, discount: float, episodes: int
) -> Callable[[jax.Array, Any], Any]:
    """Returns `(key, params) -> gradient`, where `network(params, observations)` gives logits."""

    def episode(key: jax.Array, params: Any) -> Step:
        def step(carry: Any, _: None) -> tuple[Any, Step]:
            key, seen, state, alive = carry
            key, action_key, step_key = jax.random.split(key, 3)
            action = jax.random.categorical(action_key, network(params, seen))
            after, state, reward, *ends, _ = env.step(step_key, state, action, env_params)
            goes_on = alive * (1 - (ends[0] | ends[-1]))
            return (key, after, state, goes_on), (seen, action, alive * reward, alive)

        key, start_key = jax.random.split(key)
        start = (key, *env.reset(start_key, env_params), jnp.ones(()))
        return jax.lax.scan(step, start, length=env_params.max_steps_in_episode)[1]

    return _gradient(episode, network, discount, episodes)


def _gradient(
    episode: Callable[[jax.Array, Any], Step], network: Network, discount: float, episodes: int
) -> Callable[[jax.Array, Any], Any]:
    def gradient(key: jax.Array, params: Any) -> Any:
        keys = jax.random.split(key, episodes)
        seen, actions, paid, alive = jax.vmap(episode, (0, None))(keys, params)
        returns = jax.vmap(rlax.discounted_returns, (0, 0, None))(paid, discount * alive, 0.0)
        baseline = returns.sum(0) / jnp.maximum(alive.sum(0), 1)
        limit = len(baseline)
        weights = alive * discount ** jnp.arange(limit)

        def objective(params: Any) -> jax.Array:
            loss = jax.vmap(rlax.policy_gradient_loss)
            return -limit * loss(network(params, seen), actions, returns - baseline, weights).mean()

        return jax.grad(objective)(params)

    return gradient


def batchings(draw: Callable[[jax.Array, Any], Any]) -> list[Callable[[jax.Array, Any], Any]]:
    """Ways to make a draw for each of several keys: a Python loop, `lax.map` and `vmap`."""
    draw = jax.jit(draw)
    return [
        lambda keys, params: jnp.stack([draw(key, params) for key in keys]),
        jax.jit(lambda keys, params: jax.lax.map(lambda key: draw(key, params), keys)),
        jax.jit(jax.vmap(draw, (0, None))),
    ]
