"""Sutton and Barto's Figures 13.1 and 13.2: REINFORCE on the short corridor, over 100 seeds.

Run it as `python examples/corridor.py [picture.png]`. It needs matplotlib.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import pgjax

# A run that steps too far may almost never reach the goal. The horizon ends its episodes.
HORIZON, STALLED, BEST = 1000, -500, -11.657
CORRIDOR = pgjax.envs.short_corridor(horizon=HORIZON)
START = np.log([0.05, 0.95])
EXPONENTS = [-12, -13, -14, -9, -7, -6]


def policy(logits: jax.Array, state: jax.Array) -> pgjax.Categorical:
    return pgjax.Categorical(logits=logits)


def learning_curves(seeds: int = 100, episodes: int = 1000) -> dict[str, np.ndarray]:
    """The return of each episode, [seeds, episodes], with one update after each."""
    plain = pgjax.reinforce(CORRIDOR, policy, episodes=1, baseline=None)
    # At λ = 1, a critic that is one number is the book's learned baseline.
    with_baseline = pgjax.actor_critic(CORRIDOR, policy, lambda w, state: w, episodes=1)
    keys = jax.random.split(jax.random.key(0), seeds)

    def without(rate: jax.Array, key: jax.Array) -> jax.Array:
        return pgjax.train(plain, optax.sgd(rate), key, START, steps=episodes).values

    def learned(key: jax.Array) -> jax.Array:
        # The book moves w by 2⁻⁶ at each step. Summed over a long episode, that would diverge.
        rates = {"policy": optax.sgd(2**-9), "critic": optax.sgd(2**-9)}
        optimizer = optax.partition(rates, {name: name for name in rates})
        params = {"policy": START, "critic": 0.0}
        return pgjax.train(with_baseline, optimizer, key, params, steps=episodes).values

    over_rates_and_seeds = jax.vmap(jax.vmap(without, (None, 0)), (0, None))
    curves = over_rates_and_seeds(2.0 ** jnp.array(EXPONENTS), keys)
    names = [f"$α = 2^{{{exponent}}}$" for exponent in EXPONENTS]
    named = dict(zip(names, np.asarray(curves), strict=True))
    return named | {"with a baseline, $α = 2^{-9}$": np.asarray(jax.vmap(learned)(keys))}


def draw(curves: dict[str, np.ndarray]) -> Any:
    panels = {
        "Figure 13.1: REINFORCE": [0, 1, 2],
        "Figure 13.2: with and without a baseline": [1, 6],
        "Larger steps": [3, 4, 5],
    }
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    for ax, (title, shown) in zip(axes, panels.items(), strict=True):
        for i in shown:
            name, returns = list(curves.items())[i]
            stalled = len(returns) - (returns[:, -20:].mean(1) > STALLED).sum()
            ax.plot(returns.mean(0), f"C{i}", linewidth=0.7, label=f"{name}: {stalled} stall")
        ax.axhline(BEST, color="grey", linestyle="--", linewidth=0.8)
        ax.set(title=title, xlabel="episode", ylabel=f"mean return of all {len(returns)} runs")
        ax.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    draw(learning_curves()).savefig(sys.argv[1] if sys.argv[1:] else "corridor.png", dpi=90)
