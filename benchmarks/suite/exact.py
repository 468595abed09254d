"""`solve` and `optimal` against handwritten code and QuantEcon, all in float64."""

import functools
from collections.abc import Callable

import jax
import numpy as np

import pgjax
from benchmarks import handwritten
from benchmarks.problems import grid
from benchmarks.suite.case import Case, Contest, Peer, Side, certain
from pgjax.envs import MDP, garnet

PEERS: dict[str, Callable[[handwritten.Arrays], handwritten.Gradient]] = {
    "dense `jax.grad`": handwritten.through_a_dense_solve,
    "BiCGSTAB": functools.partial(handwritten.by_the_theorem, solver=handwritten.bicgstab),
    "SuperLU": functools.partial(handwritten.by_the_theorem, solver=handwritten.superlu),
}


def random(size: int, discount: float = 0.99, branching: int = 5) -> MDP:
    return garnet(size, 4, branching, discount=discount)


def solving(mdp: MDP, peer: str, target: float | None) -> Contest:
    jax.config.update("jax_enable_x64", True)
    logits = np.random.default_rng(0).normal(size=(mdp.num_states, mdp.num_actions)) / 2

    def theirs() -> Side:
        gradient = PEERS[peer](handwritten.arrays_of(mdp))
        return Side(lambda _: gradient(logits), certain)

    def ours(_: jax.Array) -> tuple[float, np.ndarray]:
        solution = pgjax.solve(mdp, pgjax.softmax_policy, logits)
        return solution.value, solution.grad

    return Contest(Side(ours, certain), peers=[Peer(peer, theirs, target)], rtol=1e-9)


def optimising(mdp: MDP) -> Contest:
    def theirs() -> Side:
        """Modified policy iteration is its fastest method here."""
        from quantecon import markov

        transitions, rewards, _, discount = handwritten.arrays_of(mdp)
        pairs = np.divmod(np.arange(rewards.size), mdp.num_actions)
        ddp = markov.DiscreteDP(rewards.ravel(), transitions, discount, *pairs)
        return Side(lambda _: ddp.solve("mpi", epsilon=1e-7).v, certain)

    ours = Side(lambda _: pgjax.optimal(mdp).v, certain)
    return Contest(ours, peers=[Peer("QuantEcon", theirs, 2, "quantecon")], rtol=1e-9)


CASES = [
    Case(
        "`solve`, 16 random states",
        lambda: solving(random(16), "dense `jax.grad`", None)._replace(most_seconds=2e-3),
    ),
    Case("`solve`, 2,000 random", lambda: solving(random(2000), "dense `jax.grad`", 20)),
    Case(
        "`solve`, 500 fully dense", lambda: solving(random(500, 0.99, 500), "dense `jax.grad`", 1)
    ),
    Case("`solve`, 100,000 random", lambda: solving(random(10**5), "BiCGSTAB", 2), quick=True),
    Case(
        "`solve`, 500,000, 2 successors, γ = 0.999",
        lambda: solving(random(500_000, 0.999, 2), "BiCGSTAB", 2),
    ),
    Case(
        "`solve`, grid of 80,000, γ = 0.99999",
        lambda: solving(grid(200, 400, 0.99999), "SuperLU", 1.3),
    ),
    Case("`optimal`, 100,000 random", lambda: optimising(random(10**5)), needs="quantecon"),
]
