"""Races default `reinforce`, through `estimate`, against the usual rlax recipe.

Both make 32 draws of 1,024 episodes at γ = 0.99, and return a mean with standard errors. The exit
status is 1 if an answer is wrong or a target is missed.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import pgjax
from benchmarks.recipe import batchings, make_recipe
from benchmarks.timing import machine, timed

DRAWS, EPISODES, DISCOUNT = 32, 1024, 0.99
MAX_FIRST_CALL = 3.0

Contender = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
"""`key -> (gradient, its standard errors)`."""


def lake(size: int | None) -> Any:
    # Holes cost 1. With the goal's reward alone, the gradient is lost in noise and proves nothing.
    desc = size and generate_random_map(size, p=0.9, seed=size)
    return gymnasium.make("FrozenLake8x8-v1", desc=desc, reward_schedule=(1, -1, 0))


class Problem(NamedTuple):
    make: Callable[[], Any]
    target: float


PROBLEMS = {
    "FrozenLake8x8": Problem(functools.partial(lake, None), 40),
    **{f"lake{n}": Problem(functools.partial(lake, n), 40) for n in (16, 64, 128, 256, 512)},
    "Taxi": Problem(lambda: gymnasium.make("Taxi-v4"), 18),
}


def fastest_recipe(env: Any, logits: jax.Array) -> Contender:
    """Tries the recipe's draws in a Python loop, in `lax.map` and under `vmap`."""
    ways = batchings(make_recipe(env, DISCOUNT, EPISODES))

    def run(batched: Callable[..., jax.Array], key: jax.Array) -> tuple[jax.Array, jax.Array]:
        grads = batched(jax.random.split(key, DRAWS), logits)
        return grads.mean(0), grads.std(0, ddof=1) / DRAWS**0.5

    def warm_time(contender: Contender) -> float:
        return min(timed(contender, jax.random.key(0))[0] for _ in range(2))

    return min((functools.partial(run, batched) for batched in ways), key=warm_time)


def race(name: str, runs: int) -> bool:
    """Prints a row of the table, and returns whether all is well."""
    env, target = PROBLEMS[name].make(), PROBLEMS[name].target
    mdp = pgjax.envs.from_gymnasium(env, discount=DISCOUNT)
    logits = 0.5 * jax.random.normal(jax.random.key(0), (mdp.num_states, mdp.num_actions))
    exact = pgjax.solve(mdp, pgjax.softmax_policy, logits).grad
    estimator = pgjax.reinforce(mdp, pgjax.softmax_policy, episodes=EPISODES)

    def ours(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        result = pgjax.estimate(estimator, key, logits, draws=DRAWS)
        return result.grad, result.grad_stderr

    jax.clear_caches()
    first_call = timed(ours, jax.random.key(0))[0]
    contenders = (ours, fastest_recipe(env, logits))
    seconds, variances, squared_errors = np.zeros((3, 2, runs))
    for run, i in np.ndindex(runs, 2):  # In turns, so that both meet the same load.
        seconds[i, run], (grad, stderr) = timed(contenders[i], jax.random.key(run + 1))
        variances[i, run] = np.square(stderr).sum()
        squared_errors[i, run] = np.square(np.asarray(grad) - exact).sum()

    our_time, their_time = np.median(seconds, axis=1)
    error_ratio = np.sqrt(variances[0].mean() / variances[1].mean())
    doubt = (
        error_ratio / 2 * np.sqrt((variances.var(1, ddof=1) / variances.mean(1) ** 2).sum() / runs)
    )
    faults = {
        "WRONG": (squared_errors.sum(1) > 4 * variances.sum(1)).any(),
        "SLOW": their_time < target * our_time,
        "NOISIER": error_ratio > 1 + 3 * doubt,
        "SLOW TO COMPILE": first_call > MAX_FIRST_CALL,
    }
    verdict = ", ".join(fault for fault, found in faults.items() if found) or "met"
    print(
        f"| {name} | {mdp.num_states:,} | {our_time * 1e3:.1f} ms | {their_time * 1e3:,.0f} ms "
        f"| {their_time / our_time:.0f}× | {target}× | {error_ratio:.3f} ± {doubt:.3f} "
        f"| {first_call:.1f} s | {verdict} |",
        flush=True,
    )
    return verdict == "met"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--runs", type=int, default=15, help="timed runs of each contender")
    options = parser.parse_args()
    print(machine(), end="\n\n")
    print("| problem | states | pgjax | recipe | ratio | target | error ratio | first call | |")
    print("| --- " * 9 + "|")
    results = [race(name, options.runs) for name in options.problems]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
