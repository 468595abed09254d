"""Measures the bias and the variance of `actor_critic` over λ, with `check`."""

import jax
import numpy as np

import pgjax


def table(values: jax.Array, state: jax.Array) -> jax.Array:
    return values[state]


def main() -> None:
    mdp = pgjax.envs.gridworld(["S...", ".#..", "..#.", "...G"], slip=0.2, discount=0.95)
    rng, key = np.random.default_rng(0), jax.random.key(0)
    logits = rng.normal(size=(mdp.num_states, mdp.num_actions)) / 2
    exact = pgjax.solve(mdp, pgjax.softmax_policy, logits)
    critics = {"exact": exact.v, "rough": exact.v + rng.normal(size=16), "zero": np.zeros(16)}
    size = np.linalg.norm(exact.grad)
    print("| λ |", " | ".join(f"{name}: bias | variance" for name in critics), "|")
    print("| --- " * 7 + "|")
    for gae_lambda in (0, 0.5, 0.9, 0.99, 1):
        estimator = pgjax.actor_critic(mdp, pgjax.softmax_policy, table, gae_lambda=gae_lambda)
        cells = []
        for values in critics.values():
            report = pgjax.check(estimator, key, {"policy": logits, "critic": values}, exact)
            variance = 1024 * report.variance / size**2
            cells.append(f"{report.bias / size:.0%}, {report.verdict} | {variance:,.0f}")
        print(f"| {gae_lambda} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
