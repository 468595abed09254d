"""Times each public function on small and large problems, each in a process of its own."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

import pgjax
from benchmarks.timing import first_and_warm, fresh_processes, machine, peak_memory, timed


def open_grid(size: int, **objective: Any) -> pgjax.envs.MDP:
    cells = np.where(np.random.default_rng(0).random((size, size)) < 0.02, "G", ".")
    return pgjax.envs.gridworld(["".join(row) for row in cells], slip=0.2, **objective)


PROBLEMS: dict[str, Callable[[], pgjax.envs.MDP]] = {
    "corridor, γ = 1": pgjax.envs.short_corridor,
    "grid 20×20, horizon 100": lambda: open_grid(20, horizon=100),
    "grid 300×300, γ = 1": lambda: open_grid(300),
    "Garnet 100, γ = 0.99": lambda: pgjax.envs.garnet(100, 4, 5, discount=0.99),
    "Garnet 100,000, γ = 0.9": lambda: pgjax.envs.garnet(100_000, 4, 5),
}
CALLS = ["`solve`", "`estimate`", "step", "`train`", "`sample_episodes`", "`check`"]


def measure(name: str) -> str:
    build, mdp = timed(PROBLEMS[name])
    key, optimizer, policy = jax.random.key(0), optax.adam(0.01), pgjax.softmax_policy
    params = jax.random.normal(key, (mdp.num_states, mdp.num_actions)) / 2
    estimator = pgjax.reinforce(mdp, policy)
    step, opt_state = pgjax.make_step(estimator, optimizer), optimizer.init(params)
    exact = np.ones(params.shape)  # With so few draws, the work does not depend on it.
    calls: list[Callable[[], Any]] = [
        lambda: pgjax.solve(mdp, policy, params),
        lambda: pgjax.estimate(estimator, key, params),
        lambda: step(key, params, opt_state),
        lambda: pgjax.train(estimator, optimizer, key, params, steps=100),
        lambda: pgjax.sample_episodes(mdp, policy, key, params, episodes=1024, max_steps=100),
        lambda: pgjax.check(estimator, key, params, exact, max_draws=64),
    ]
    cells = [name, f"{build * 1e3:,.0f} ms"]
    for call in calls:
        first, warm = first_and_warm(call)
        cells.append(f"{warm * 1e3:,.1f} ms ({first:.1f} s)")
    cells.append(peak_memory())
    return f"| {' | '.join(cells)} |"


def main() -> None:
    with fresh_processes() as pool:
        print(pool.submit(machine).result(), end="\n\nWarm time (first call):\n\n")
        print(f"| problem | build | {' | '.join(CALLS)} | peak memory |")
        print("| --- " * (len(CALLS) + 3) + "|")
        for row in pool.map(measure, PROBLEMS):
            print(row, flush=True)


if __name__ == "__main__":
    main()
