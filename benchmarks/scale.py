"""Builds, solves and samples problems of up to a million states, each in a process of its own."""

import itertools
import math

import jax
import numpy as np
from scipy import sparse

import pgjax
from benchmarks.problems import grid
from benchmarks.timing import first_and_warm, fresh_processes, machine, peak_memory, timed
from pgjax.envs import MDP


def with_a_dense_row(size: int) -> MDP:
    """Random, with five successors, but one action of one state can lead anywhere."""
    successors = np.random.default_rng(0).integers(size, size=5 * (4 * size - 1), dtype=np.int32)
    successors = np.append(successors, np.arange(size, dtype=np.int32))
    probs = np.repeat([1 / 5, 1 / size], [len(successors) - size, size])
    offsets = np.append(np.arange(0, 20 * size, 5), len(probs)).astype(np.int32)
    rewards = np.random.default_rng(1).normal(size=(size, 4))
    transitions = sparse.csr_array((probs, successors, offsets))
    return pgjax.envs.from_arrays(transitions, rewards, 0, discount=0.99)


PROBLEMS = {
    "random": lambda size: pgjax.envs.garnet(size, 4, 5, discount=0.99),
    "one dense row": with_a_dense_row,
    "grid": lambda size: grid(math.isqrt(size), math.isqrt(size), 0.99),
}


def measure(case: tuple[str, int]) -> str:
    build, mdp = timed(PROBLEMS[case[0]], case[1])
    key, policy = jax.random.key(0), pgjax.softmax_policy
    params = jax.random.normal(key, (mdp.num_states, mdp.num_actions)) / 2
    first, warm = first_and_warm(lambda: pgjax.solve(mdp, policy, params), 3)
    exact = pgjax.solve(mdp, policy, params)
    sampling, sampled = timed(lambda: pgjax.estimate(pgjax.reinforce(mdp, policy), key, params))
    assert abs(sampled.value - exact.value) < 4 * sampled.value_stderr + 1e-5 * abs(exact.value)
    return (
        f"| {case[0]} | {mdp.num_states:,} | {build:.2f} s | {warm:.2f} s ({first:.2f} s) "
        f"| {exact.method} | {sampling:.1f} s | {peak_memory():,.0f} MiB |"
    )


def main() -> None:
    with fresh_processes() as pool:
        print(pool.submit(machine).result(), end="\n\n")
        print("| problem | states | build | `solve` (first) | method | `estimate` | peak memory |")
        print("| --- " * 7 + "|")
        for row in pool.map(measure, itertools.product(PROBLEMS, [10**5, 10**6])):
            print(row, flush=True)


if __name__ == "__main__":
    main()
