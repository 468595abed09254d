"""Races `reinforce` with a 64×64 network on gymnax's CartPole against the usual rlax recipe.

Both return a gradient with standard errors from 4,096 episodes at γ = 0.99. The exit status is 1 if
they disagree or a target is missed.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import pgjax
from benchmarks.recipe import batchings, make_gymnax_recipe
from benchmarks.timing import first_and_warm, machine, ms, timed
from examples.network import Layers, layers, network, policy

DRAWS, EPISODES, DISCOUNT = 16, 256, 0.99
KEY = jax.random.key(0)


def flat(tree: Any) -> jax.Array:
    return ravel_pytree(tree)[0]


def matmul_limit() -> float:
    """Seconds for a step, if it took only the hidden layer's three products, at their best rate."""
    square = jnp.ones((2048, 2048))
    seconds = first_and_warm(lambda: square @ square)[1]
    return seconds * 3 * 64**2 / 2048**3


def fastest_recipe(cartpole: Any, params: Layers) -> Callable[[Layers], Any]:
    recipe = make_gymnax_recipe(cartpole[0], cartpole[1], network, DISCOUNT, EPISODES)

    def run(batched: Callable[..., jax.Array], params: Layers) -> tuple[jax.Array, jax.Array]:
        grads = batched(jax.random.split(KEY, DRAWS), params)
        return grads.mean(0), grads.std(0, ddof=1) / DRAWS**0.5

    ways = [functools.partial(run, way) for way in batchings(lambda *x: flat(recipe(*x)))]
    return min(ways, key=lambda way: min(timed(way, params)[0] for _ in range(2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs, cartpole = parser.parse_args().runs, gymnax.make("CartPole-v1")
    env = pgjax.envs.from_gymnax(*cartpole, discount=DISCOUNT)
    estimator = pgjax.reinforce(env, policy, episodes=EPISODES)

    def ours(params: Layers) -> pgjax.Estimate:
        return pgjax.estimate(estimator, KEY, params, draws=DRAWS)

    untrained = layers(KEY, 4, 2)
    first_call = timed(ours, untrained)[0]
    # Briefly, so that a few episodes still fail and the gradient is not zero.
    trained = pgjax.train(estimator, optax.adam(0.003), KEY, untrained, steps=25).params
    theirs, limit, met = fastest_recipe(cartpole, untrained), matmul_limit(), []
    lengths = pgjax.reinforce(pgjax.envs.from_gymnax(*cartpole), policy, episodes=EPISODES * DRAWS)

    print(f"{machine()}, gymnax {version('gymnax')}. The first call took {first_call:.1f} s.\n")
    print("| policy | mean length | pgjax | recipe | ratio | target | matmul limit | verdict |")
    print("| --- " * 8 + "|")
    for name, params, target in (("untrained", untrained, 25), ("trained", trained, 3)):
        turns = [(timed(ours, params), timed(theirs, params)) for _ in range(runs)]
        warm, other = (statistics.median(turn[i][0] for turn in turns) for i in (0, 1))
        (_, sampled), (_, (grad, stderr)) = turns[0]
        noise = np.linalg.norm(np.hypot(flat(sampled.grad_stderr), stderr))
        agree = np.linalg.norm(flat(sampled.grad) - grad) <= 4 * noise
        met.append(agree and other / warm >= target)
        length = lengths(KEY, params)[0]
        print(
            f"| {name} | {length:.0f} | {ms(warm)} | {ms(other)} | {other / warm:.1f}× | {target}× "
            f"| {ms(limit * length * DRAWS * EPISODES)} "
            f"| {'met' if met[-1] else 'missed' if agree else 'WRONG'} |"
        )
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
