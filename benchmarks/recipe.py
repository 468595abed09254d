"""The usual way to estimate a policy gradient in JAX, which pgjax is raced against.

It is a `vmap` over episodes of a `scan` to the time limit, then `jax.grad` of rlax's loss, with
each step's mean return as the baseline. Of pgjax it uses only a problem's table.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.envs import MDP

Step = tuple[jax.Array, jax.Array, jax.Array, jax.Array]  # state, action, reward, alive
Carry = tuple[jax.Array, jax.Array, jax.Array]  # key, state, alive
Network = Callable[[Any, jax.Array], jax.Array]


class Losses(NamedTuple):
    """Each is for one episode."""

    returns: Callable[..., jax.Array]
    loss: Callable[..., jax.Array]


def rlax_losses() -> Losses:
    import rlax

    return Losses(lambda *x: rlax.discounted_returns(*x, 0.0), rlax.policy_gradient_loss)


def plain_losses() -> Losses:
    """The same two functions, for a host without rlax."""

    def returns(*steps: jax.Array) -> jax.Array:
        return jax.lax.scan(
            lambda g, x: (x[0] + x[1] * g,) * 2, jnp.zeros(()), steps, reverse=True
        )[1]

    def loss(logits: jax.Array, actions: jax.Array, advantages: Any, weights: Any) -> jax.Array:
        chosen = jax.nn.one_hot(actions, logits.shape[-1]) * jax.nn.log_softmax(logits)
        return -jnp.mean(chosen.sum(-1) * advantages * weights)

    return Losses(returns, loss)


def for_table(mdp: MDP, episodes: int, losses: Losses) -> Callable[[jax.Array, jax.Array], Any]:
    """Returns `(key, logits) -> gradient`, for a problem whose starts are equally likely."""
    pairs, *columns = mdp.outcomes
    places = np.arange(len(pairs)) - np.searchsorted(pairs, pairs)
    width, limit = places.max() + 1, mdp.horizon
    table = np.zeros((4, mdp.num_states, mdp.num_actions, width))
    table[:, *np.divmod(pairs, mdp.num_actions), places] = columns
    successors, log_probs = jnp.asarray(table[0], int), jnp.log(table[1])
    rewards, goes_on = jnp.asarray(table[2]), jnp.asarray(table[3] == 0)
    starts = jnp.flatnonzero(mdp.start)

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

    return _gradient(episode, lambda logits, states: logits[states], mdp.discount, episodes, losses)


def for_gymnax(
    env: Any, network: Network, discount: float, episodes: int, losses: Losses
) -> Callable[[jax.Array, Any], Any]:
    """Returns `(key, params) -> gradient`, where `network(params, observations)` gives logits."""
    env_params = env.default_params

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

    return _gradient(episode, network, discount, episodes, losses)


def _gradient(
    episode: Callable[[jax.Array, Any], Step],
    network: Network,
    discount: float,
    episodes: int,
    losses: Losses,
) -> Callable[[jax.Array, Any], Any]:
    def gradient(key: jax.Array, params: Any) -> Any:
        keys = jax.random.split(key, episodes)
        seen, actions, paid, alive = jax.vmap(episode, (0, None))(keys, params)
        returns = jax.vmap(losses.returns)(paid, discount * alive)
        baseline = returns.sum(0) / jnp.maximum(alive.sum(0), 1)
        limit = len(baseline)
        weights = alive * discount ** jnp.arange(limit)

        def objective(params: Any) -> jax.Array:
            loss = jax.vmap(losses.loss)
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
