"""`reinforce`, through `estimate`, against the usual recipe. Both give standard errors."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

import pgjax
from benchmarks import problems, recipe
from benchmarks.suite.case import Answer, Case, Contest, Peer, Side, gradient, installed
from benchmarks.timing import first_and_warm, timed
from examples.network import layers, network, policy
from pgjax.backend import on_cpu

DISCOUNT = 0.99


def recipes(make: Callable[..., Any], params: Any, draws: int, target: float) -> list[Peer]:
    """`make(losses)` gives one draw. Draws run in the fastest of the usual three ways."""

    def fastest(losses: Callable[[], recipe.Losses]) -> Side:
        draw = make(losses())

        def run(batched: Callable[..., jax.Array], key: jax.Array) -> Answer:
            grads = batched(jax.random.split(key, draws), params)
            return Answer(grads.mean(0), grads.std(0, ddof=1) / draws**0.5)

        batchings = recipe.batchings(lambda *x: ravel_pytree(draw(*x))[0])
        ways = [functools.partial(run, way) for way in batchings]
        best = min(ways, key=lambda way: first_and_warm(lambda: way(jax.random.key(0)), 1)[1])
        jax.clear_caches()  # So that its compilation is timed too.
        return Side(best, lambda answer: answer)

    peers = [Peer("rlax recipe", lambda: fastest(recipe.rlax_losses), target, "rlax")]
    plain = Peer("plain recipe", lambda: fastest(recipe.plain_losses), target)
    return peers if installed("rlax") else [*peers, plain]


def tabular(make: Callable[..., pgjax.envs.MDP], cpu_target: float, card_target: float) -> Contest:
    mdp, (draws, episodes) = make(), (32, 1024) if on_cpu() else (8, 2**15)
    logits = jax.random.normal(jax.random.key(0), (mdp.num_states, mdp.num_actions)) / 2
    estimator = pgjax.reinforce(mdp, pgjax.softmax_policy, episodes=episodes)
    undiscounted = pgjax.solve(make(discount=1), pgjax.softmax_policy, logits)
    return Contest(
        Side(lambda key: pgjax.estimate(estimator, key, logits, draws=draws), gradient),
        pgjax.solve(mdp, pgjax.softmax_policy, logits).grad,
        recipes(
            lambda losses: recipe.for_table(mdp, episodes, losses),
            logits,
            draws,
            cpu_target if on_cpu() else card_target,
        ),
        steps=float(undiscounted.visits.sum()) * draws * episodes,
    )


def matmul_seconds(steps: float) -> float:
    """For the hidden layer's three products alone, at the rate of one large product."""
    size = 2048 if on_cpu() else 8192
    square = jnp.ones((size, size))
    return min(timed(jnp.matmul, square, square)[0] for _ in range(5)) * steps * 3 * 64**2 / size**3


def cartpole(from_gymnax: bool, trained: bool) -> Contest:
    env: Any = problems.CartPole()
    if from_gymnax:
        import gymnax

        env = gymnax.make("CartPole-v1")[0]
    (draws, episodes), key = (16, 256) if on_cpu() else (4, 2**13), jax.random.key(0)
    problem, params = pgjax.envs.from_gymnax(env, discount=DISCOUNT), layers(key, 4, 2)
    if trained:  # Briefly, so that a few episodes still fail and the gradient is not zero.
        learner = pgjax.reinforce(problem, policy, episodes=256)
        params = pgjax.train(learner, optax.adam(0.003), key, params, steps=32).params
    length = pgjax.reinforce(pgjax.envs.from_gymnax(env), policy)(key, params)[0]
    jax.clear_caches()
    estimator, steps = (
        pgjax.reinforce(problem, policy, episodes=episodes),
        float(length) * draws * episodes,
    )
    return Contest(
        Side(lambda key: pgjax.estimate(estimator, key, params, draws=draws), gradient),
        peers=recipes(
            lambda losses: recipe.for_gymnax(env, network, DISCOUNT, episodes, losses),
            params,
            draws,
            (3 if trained else 25) if on_cpu() else 2,
        ),
        steps=steps,
        limit=lambda: matmul_seconds(steps),
    )


partial = functools.partial
CASES = [
    Case("FrozenLake8x8", partial(tabular, partial(problems.lake, 8), 40, 10), quick=True),
    *(
        Case(f"lake {n}×{n}", partial(tabular, partial(problems.lake, n), 40, 1))
        for n in (64, 256, 512)
    ),
    Case("Taxi", partial(tabular, problems.taxi, 18, 3), quick=True),
    Case("gymnax's CartPole, untrained", partial(cartpole, True, False), needs="gymnax"),
    Case("gymnax's CartPole, trained", partial(cartpole, True, True), needs="gymnax"),
    Case("plain CartPole, trained", partial(cartpole, False, True), quick=True),
]
