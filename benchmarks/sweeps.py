"""Time and memory over many calls, each with a new function. It reads Linux's /proc."""

import gc
import pathlib
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

import pgjax

MDP = pgjax.envs.gridworld(["S..", ".#.", "..G"], horizon=20)


def _estimator(i: int) -> Callable[..., tuple[jax.Array, jax.Array]]:
    def policy(params: jax.Array, state: jax.Array) -> pgjax.Categorical:
        return pgjax.Categorical(logits=params[state] / (2 + i / 1000))

    return pgjax.reinforce(MDP, policy, episodes=64)


def temperatures(i: int) -> object:
    return pgjax.estimate(_estimator(i), jax.random.key(i), jnp.zeros((9, 4)), draws=4)


def learning_rates(i: int) -> object:
    optimizer = optax.adam(0.1 + i / 10_000)
    return pgjax.train(_estimator(i), optimizer, jax.random.key(i), jnp.zeros((9, 4)), steps=4)


def programs(i: int) -> object:
    """Each exponent makes a program of its own."""
    return pgjax.iid_mean(
        lambda key: jax.random.uniform(key) ** (i + 2), jax.random.key(i), draws=4
    )


def _held() -> tuple[float, int]:
    gc.collect()
    here = pathlib.Path("/proc/self")
    pages = int((here / "statm").read_text().split()[1])
    return pages / 256, len((here / "maps").read_text().splitlines())


def main() -> None:
    print("| sweep | a call | MiB after 100 calls, and at the end | mappings |")
    print("| --- | --- | --- | --- |")
    for call, calls in ((temperatures, 1000), (learning_rates, 1000), (programs, 200)):
        for i in range(100):
            call(i)
        before, began = _held(), time.perf_counter()
        for i in range(100, calls):
            call(i)
        seconds, after = (time.perf_counter() - began) / (calls - 100), _held()
        memory = f"{before[0]:.0f}, {after[0]:.0f} | {before[1]:,}, {after[1]:,}"
        print(
            f"| {call.__name__.replace('_', ' ')} | {1000 * seconds:.0f} ms | {memory} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
