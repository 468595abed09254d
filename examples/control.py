"""Trains gymnax's CartPole, Acrobot and Pendulum: `python -m examples.control [seeds]`."""

import sys
import time
from collections.abc import Callable
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax

import pgjax
from examples.network import Layers, layers, network, policy
from pgjax.envs import Env, bounded, from_gymnax

Learn = Callable[[jax.Array], Any]


def discrete(
    name: str, discount: float, episodes: int, rate: float, steps: int
) -> tuple[Env, Any, Learn]:
    env, env_params = gymnax.make(name)
    estimator = pgjax.reinforce(from_gymnax(env, discount=discount), policy, episodes=episodes)
    optimizer, inputs = optax.adam(rate), env.observation_space(env_params).shape[0]

    def learn(key: jax.Array) -> Layers:
        start, key = jax.random.split(key)
        params = layers(start, inputs, env.num_actions)
        return pgjax.train(estimator, optimizer, key, params, steps=steps).params

    return from_gymnax(env), policy, learn


def pendulum() -> tuple[Env, Any, Learn]:
    env, scale = gymnax.make("Pendulum-v1")[0], jnp.array([1, 1, 1 / 4])

    def actor(params: Layers, observation: jax.Array) -> pgjax.Normal:
        return pgjax.Normal(network(params, scale * observation), 1.0)

    def critic(params: Layers, observation: jax.Array) -> jax.Array:
        return 100 * network(params, scale * observation)

    problem, optimizer = bounded(from_gymnax(env, discount=0.98), -2, 2), optax.adam(0.003)
    estimator = pgjax.actor_critic(problem, actor, critic, episodes=64, gae_lambda=0.95)

    def learn(key: jax.Array) -> Layers:
        first, second, key = jax.random.split(key, 3)
        params = {"policy": layers(first, 3, 1), "critic": layers(second, 3, 1)}
        return pgjax.train(estimator, optimizer, key, params, steps=300).params["policy"]

    return bounded(from_gymnax(env), -2, 2), actor, learn


TASKS = {
    "CartPole": lambda: discrete("CartPole-v1", 0.99, episodes=16, rate=0.01, steps=50),
    "Acrobot": lambda: discrete("Acrobot-v1", 1, episodes=32, rate=0.005, steps=100),
    "Pendulum": pendulum,
}


def main(seeds: int) -> None:
    print("| problem | median return | worst | median time |\n| --- | --- | --- | --- |")
    for name, make in TASKS.items():
        env, acting, learn = make()
        judge, returns, seconds = pgjax.reinforce(env, acting), [], []
        for seed in range(seeds):
            began, params = time.perf_counter(), learn(jax.random.key(seed))
            seconds.append(time.perf_counter() - began)
            returns.append(judge(jax.random.key(seeds), params)[0])
        typical, worst = np.median(returns), min(returns)
        print(f"| {name} | {typical:.0f} | {worst:.0f} | {np.median(seconds):.1f} s |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
