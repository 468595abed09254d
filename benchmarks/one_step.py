"""Races `score_function`, through `estimate`, against optax 0.2.6 and a handwritten surrogate.

Each takes 8,192 samples of a diagonal Gaussian, with the cost Σ (x − 1)². The peers are jitted, and
a ratio is to the faster of `estimate` called eagerly and under `jit`. The exit status is 1 if an
answer is wrong or a target is missed. optax 0.2.6 is installed into a temporary folder.
"""

import argparse
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import pgjax
from benchmarks import peers
from benchmarks.peers import Contender, Params
from benchmarks.timing import fresh_processes, machine, ms, timed
from pgjax.backend import on_cpu, room
from pgjax.estimators.one_step.noise import Independent
from pgjax.hashing import seed_of

SAMPLES, DRAWS = 1024, 8
TOTAL = SAMPLES * DRAWS


class Targets(NamedTuple):
    optax: float | None
    surrogate: float | None


TARGETS = {
    1: Targets(1, 1),
    10: Targets(None, None),
    100: Targets(None, 3),
    1000: Targets(150, 3),
    10_000: Targets(None, 3),
}
MOST_FOR_OPTAX = 1000  # Its Jacobians take samples × dimensions² operations.


def cost(x: jax.Array) -> jax.Array:
    return jnp.sum((x - 1) ** 2)


def gaussian(params: Params) -> pgjax.Normal:
    return pgjax.Normal(params[0], jnp.exp(params[1]))


def ours() -> Contender:
    estimator = pgjax.score_function(lambda params, x: cost(x), gaussian, samples=SAMPLES)

    def gradient(key: jax.Array, params: Params) -> tuple[Params, Params]:
        result = pgjax.estimate(estimator, key, params, draws=DRAWS)
        return result.grad, result.grad_stderr

    return gradient


def our_normals(dimensions: int) -> Contender:
    """The limit: pgjax's normals alone, in chunks for the cache, on the same threads."""
    chunks = Independent.divide(SAMPLES, max(room() // dimensions, 32), crossed=True)

    def draw(key: jax.Array, unused: jax.Array) -> tuple[jax.Array, jax.Array]:
        def chunk(index: jax.Array) -> jax.Array:
            z = Independent(seed_of(key), index, chunks).normals(dimensions, jnp.float32)
            return z[-1, -1] if on_cpu() else z.sum()  # A CPU has made them all by now.

        indices = jnp.arange(chunks.number)
        return (
            jax.lax.map(chunk, indices).sum() if len(indices) > 1 else chunk(indices[0])
        ), unused

    zero = jnp.zeros(())
    return lambda key, params: pgjax.estimate(draw, key, zero, draws=DRAWS).value


def race(dimensions: int, runs: int) -> tuple[str, bool]:
    """Returns a row of the table, and whether all is well."""
    params = (jnp.linspace(-0.5, 0.5, dimensions), jnp.linspace(-1, 0, dimensions))
    exact = np.concatenate([2 * (params[0] - 1), 2 * jnp.exp(2 * params[1])])
    contenders: dict[str, Contender] = {
        "pgjax": ours(),
        "jitted": jax.jit(ours()),
        "normals": our_normals(dimensions),
        "surrogate": peers.surrogate(cost, TOTAL),
        "optax": peers.old_optax(cost, TOTAL),
        "jax": jax.jit(lambda key, params: jax.random.normal(key, (TOTAL, dimensions))),
    }
    if dimensions > MOST_FOR_OPTAX:
        del contenders["optax"]
    first_call = timed(contenders["pgjax"], jax.random.key(0), params)[0]
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    squared_errors: dict[str, list[float]] = {name: [] for name in ("pgjax", "surrogate")}
    variances = []
    for run in range(runs + 1):  # In turns, so that all meet the same load. The first is not kept.
        for name, contender in contenders.items():
            if name == "optax" and run > 3 and dimensions >= 1000:
                continue
            calls = (
                1 if name == "optax" and dimensions > 1 else min(-(-2000 // dimensions), 200)
            )  # A single short call would time the core's waking.
            took, result = timed(_repeated, contender, calls, jax.random.key(run), params)
            seconds[name].append(took / calls)
            if name == "pgjax":
                result, stderr = result
                variances.append(np.square(np.concatenate(stderr)).sum())
            if name in squared_errors:
                squared_errors[name].append(np.square(np.concatenate(result) - exact).sum())

    time = {name: np.median(taken[1:]) for name, taken in seconds.items()}
    wrong = any(np.mean(errors) > 4 * np.mean(variances) for errors in squared_errors.values())
    cells, missed = [], False
    for name, target in TARGETS[dimensions]._asdict().items():
        ratio = time.get(name, np.nan) / min(time["pgjax"], time["jitted"])
        missed |= bool(target and ratio < target)
        goal = f" (target {target}×)" if target else ""
        cells.append(f"{ms(time[name])}, {ratio:,.1f}×{goal}" if name in time else "not run")
    verdict = "WRONG" if wrong else "missed" if missed else "met"
    limits = (ms(time[name]) for name in ("normals", "jax"))
    row = [
        f"{dimensions:,}",
        ms(time["pgjax"]),
        ms(time["jitted"]),
        *cells,
        *limits,
        f"{first_call:.1f} s",
        verdict,
    ]
    return f"| {' | '.join(row)} |", verdict == "met"


def _repeated(contender: Contender, calls: int, key: jax.Array, params: Params) -> Any:
    return [jax.block_until_ready(contender(key, params)) for _ in range(calls)][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", nargs="+", type=int, choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--runs", type=int, default=15, help="timed runs of each contender")
    options = parser.parse_args()
    print(machine(), end="\n\n")
    print("| dimensions | eager | jit | optax | surrogate | our normals | JAX's | first call | |")
    print("| --- " * 9 + "|")
    well = True
    with peers.optax_0_2_6(), fresh_processes() as processes:
        for dimensions in options.dimensions:
            row, met = processes.submit(race, dimensions, options.runs).result()
            print(row, flush=True)
            well &= met
    sys.exit(not well)


if __name__ == "__main__":
    main()
