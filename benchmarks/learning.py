"""Races `train` against Rejax's PPO to a mean return of 475 on CartPole, over 10 seeds.

Each side trains in short turns. Between them, off the clock, one judge plays 256 episodes of its
stochastic policy. Rejax runs only with gymnax 0.0.9, which `pip install ".[rejax]"` brings.
"""

import math
import statistics
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnax
import jax
import optax

import pgjax
from benchmarks.timing import fresh_processes, machine, timed
from examples.network import layers, policy

GOAL, SEEDS, MOST_TURNS = 475, 10, 100


class Learner(NamedTuple):
    begin: Callable[[jax.Array], Any]
    turn: Callable[[Any], Any]
    policy: Callable[[Any, jax.Array], Any]
    params: Callable[[Any], Any]


def ours() -> Learner:
    env = pgjax.envs.from_gymnax(*gymnax.make("CartPole-v1"), discount=0.99)
    estimator, optimizer = pgjax.reinforce(env, policy, episodes=16), optax.adam(0.01)

    @jax.jit
    def begin(key: jax.Array) -> tuple[jax.Array, pgjax.Run]:
        start, key = jax.random.split(key)
        params = layers(start, 4, 2)
        return key, pgjax.Run(params, optimizer.init(params), None, None, 0)

    def turn(last: tuple[jax.Array, pgjax.Run]) -> tuple[jax.Array, pgjax.Run]:
        key, run = last
        resume = {"opt_state": run.opt_state, "start_step": run.step}
        return key, pgjax.train(estimator, optimizer, key, run.params, steps=2, **resume)

    return Learner(begin, turn, policy, lambda state: state[1].params)


def rejax_ppo() -> Learner:
    """With the settings that Rejax's repository gives for CartPole, and 1,000 steps a turn."""
    import rejax

    ppo = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh"},
        **{"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5},
        **{"learning_rate": 0.00075, "max_grad_norm": 0.5, "gamma": 0.99, "gae_lambda": 0.95},
        **{"clip_eps": 0.2, "ent_coef": 0.01, "vf_coef": 0.5},
    )

    def acting(params: Any, observation: jax.Array) -> pgjax.Categorical:
        actions = ppo.actor.apply(params, observation[None], method="_action_dist")
        return pgjax.Categorical(logits=actions.logits[0])

    return Learner(
        jax.jit(ppo.init_state),
        jax.jit(lambda ts: jax.lax.fori_loop(0, 2, lambda _, ts: ppo.train_iteration(ts), ts)),
        acting,
        lambda ts: ts.actor_ts.params,
    )


def measure(make: Callable[[], Learner]) -> tuple[float, list[float]]:
    """Returns the seconds of compilation, and those that each seed needs."""
    learner, key = make(), jax.random.PRNGKey(SEEDS)
    first, again = (timed(lambda: learner.turn(learner.begin(key)))[0] for _ in range(2))
    env = pgjax.envs.from_gymnax(*gymnax.make("CartPole-v1"))
    judge = pgjax.reinforce(env, learner.policy, episodes=256)

    def seconds(seed: int) -> float:
        total, state = timed(learner.begin, jax.random.PRNGKey(seed))
        for _ in range(MOST_TURNS):
            spent, state = timed(learner.turn, state, pause=0.01)
            total += spent
            if judge(key, learner.params(state))[0] >= GOAL:
                return total
        return math.inf

    return first - again, [seconds(seed) for seed in range(SEEDS)]


def main() -> None:
    with fresh_processes() as pool:
        print(pool.submit(machine).result(), end="\n\n")
        results = list(pool.map(measure, (ours, rejax_ppo)))
    print("| learner | seeds that reach it | median, warm | slowest | median, with compilation |")
    print("| --- " * 5 + "|")
    warm = [statistics.median(times) for _, times in results]
    cold = [compiling + median for (compiling, _), median in zip(results, warm, strict=True)]
    reached = [sum(map(math.isfinite, times)) for _, times in results]
    for i, name in enumerate(("pgjax", "Rejax's PPO")):
        slowest = max(results[i][1])
        print(f"| {name} | {reached[i]} | {warm[i]:.2f} s | {slowest:.2f} s | {cold[i]:.1f} s |")
    met = reached[0] >= 9 and warm[1] >= 2 * warm[0] and cold[1] >= cold[0]
    print(f"\n{warm[1] / warm[0]:.1f}× warm, and {cold[1] / cold[0]:.1f}× with compilation.")
    print("The targets are 2× and 1×:", "met" if met else "missed")
    sys.exit(not met)


if __name__ == "__main__":
    main()
