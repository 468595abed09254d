"""Races `solve` and `optimal` against handwritten code and QuantEcon, all in float64."""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from quantecon import markov

import pgjax
from benchmarks import handwritten
from benchmarks.problems import grid
from benchmarks.timing import machine, ms, timed
from pgjax.envs import MDP, garnet

TOLERANCE = 1e-9  # On the relative difference between the two sides.


class Race(NamedTuple):
    problem: Callable[[], MDP]
    peer: str
    target: float


def random(size: int, discount: float = 0.99, branching: int = 5) -> Callable[[], MDP]:
    return lambda: garnet(size, 4, branching, discount=discount)


RACES = {
    "16 random": Race(random(16), "dense `jax.grad`", 0),
    "2,000 random": Race(random(2000), "dense `jax.grad`", 20),
    "500 fully dense": Race(random(500, branching=500), "dense `jax.grad`", 1),
    "100,000 random": Race(random(100_000), "BiCGSTAB", 2),
    "100,000 random, 2 successors, γ = 0.999": Race(random(100_000, 0.999, 2), "BiCGSTAB", 2),
    "500,000 random": Race(random(500_000), "BiCGSTAB", 2),
    "grid 200×400, γ = 0.99999": Race(lambda: grid(200, 400, 0.99999), "SuperLU", 1.3),
    "`optimal`, 100,000 random": Race(random(100_000), "QuantEcon", 2),
    "`optimal`, 100,000 random, γ = 0.9": Race(random(100_000, 0.9), "QuantEcon", 2),
}


def sides(mdp: MDP, peer: str) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """pgjax and its peer. Each returns the arrays that are compared."""
    arrays = handwritten.arrays_of(mdp)
    if peer == "QuantEcon":  # Its other methods take over ten times as long.
        states, actions = np.divmod(np.arange(arrays.rewards.size), mdp.num_actions)
        ddp = markov.DiscreteDP(
            arrays.rewards.ravel(), arrays.transitions, mdp.discount, states, actions
        )
        return lambda: [pgjax.optimal(mdp).v], lambda: [ddp.solve("mpi", epsilon=1e-7).v]

    if solver := {"BiCGSTAB": handwritten.bicgstab, "SuperLU": handwritten.superlu}.get(peer):
        gradient = handwritten.by_the_theorem(arrays, solver)
    else:
        gradient = handwritten.through_a_dense_solve(arrays)
    logits = np.random.default_rng(0).normal(size=arrays.rewards.shape) / 2

    def ours() -> tuple[float, np.ndarray]:
        solution = pgjax.solve(mdp, pgjax.softmax_policy, logits)
        return solution.value, solution.grad

    return ours, lambda: gradient(logits)


def run(name: str, runs: int) -> bool:
    problem, peer, target = RACES[name]
    calls = sides(problem(), peer)
    (first, ours), (_, theirs) = map(timed, calls)
    gap = max(np.linalg.norm(x - y) / np.linalg.norm(x) for x, y in zip(ours, theirs, strict=True))
    turns = [[timed(call, pause=0.3)[0] for call in calls] for _ in range(runs)]
    warm, other = map(statistics.median, zip(*turns, strict=True))
    met = gap < TOLERANCE and (other / warm >= target if target else warm < 2e-3)
    print(
        f"| {name} | {ms(warm)} | {peer} | {ms(other)} | {other / warm:.1f}× "
        f"| {f'{target}×' if target else '2 ms'} | {gap:.0e} | {ms(first)} "
        f"| {'met' if met else 'missed'} |",
        flush=True,
    )
    return bool(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--only", default="", help="a part of the names to run")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(machine(), end="\n\n")
    print("| states | pgjax | peer | its time | ratio | target | gap | first call | verdict |")
    print("| --- " * 9 + "|")
    verdicts = [run(name, options.runs) for name in RACES if options.only in name]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
