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

    def gradient(key: jax.Array, logits: jax.Array) -> jax.Array:
        keys = jax.random.split(key, episodes)
        states, actions, paid, alive = jax.vmap(episode, (0, None))(keys, logits)
        returns = jax.vmap(rlax.discounted_returns, (0, 0, None))(paid, discount * alive, 0.0)
        baseline = returns.sum(0) / jnp.maximum(alive.sum(0), 1)
        weights = alive * discount ** jnp.arange(limit)

        def objective(logits: jax.Array) -> jax.Array:
            loss = jax.vmap(rlax.policy_gradient_loss)
            return -limit * loss(logits[states], actions, returns - baseline, weights).mean()

        return jax.grad(objective)(logits)

    return gradient
