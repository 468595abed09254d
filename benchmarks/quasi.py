"""Times Sobol points against independent samples, to 0.1% error on a smooth 10-dimensional cost.

Both go through `estimate(precision=0.001)`, and are checked against the closed form. The exit
status is 1 if an answer is wrong or the target is missed.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import pgjax
from benchmarks.peers import Params
from benchmarks.suite.gaussian import gaussian
from benchmarks.timing import machine, ms, timed

DIMENSIONS, PRECISION, TARGET, RUNS = 10, 1e-3, 10, 9
SIZES = (2**10, 2**12, 2**14)


def bump(params: Params, x: jax.Array) -> jax.Array:
    """A product over the coordinates, so that they all interact."""
    return jnp.exp(-jnp.mean((x - 1) ** 2) / 2)


def mean_of_bump(params: Params) -> jax.Array:
    width = DIMENSIONS + jnp.exp(2 * params[1])
    return jnp.prod(jnp.sqrt(DIMENSIONS / width) * jnp.exp(-((params[0] - 1) ** 2) / (2 * width)))


def time_to_precision(builder: Any, sampling: str, samples: int) -> tuple[float, int, float]:
    """Returns the median seconds and samples, and the root mean square of the true error."""
    params = (jnp.linspace(-0.5, 0.5, DIMENSIONS), jnp.linspace(-1, 0, DIMENSIONS))
    exact = np.concatenate(jax.grad(mean_of_bump)(params))
    estimator = builder(bump, gaussian, samples=samples, sampling=sampling)

    def run(seed: int) -> pgjax.Estimate:
        return pgjax.estimate(estimator, jax.random.key(seed), params, draws=8, precision=PRECISION)

    run(0)
    seconds, results = zip(*(timed(run, seed + 1) for seed in range(RUNS)), strict=True)
    errors = [np.linalg.norm(np.concatenate(x.grad) - exact) for x in results]
    error = np.sqrt(np.mean(np.square(errors))) / np.linalg.norm(exact)
    return float(np.median(seconds)), samples * int(np.median([x.draws for x in results])), error


def main() -> None:
    print(machine(), end="\n\n")
    print("| estimator | independent | Sobol | ratio | target | |")
    print("| --- " * 6 + "|")
    well = True
    for builder in (pgjax.score_function, pgjax.pathwise):
        plain, quasi = (
            min(time_to_precision(builder, sampling, samples) for samples in SIZES)
            for sampling in ("independent", "sobol")
        )
        ratio = plain[0] / quasi[0]
        wrong = max(plain[2], quasi[2]) > 2 * PRECISION
        verdict = "WRONG" if wrong else "missed" if ratio < TARGET else "met"
        well &= verdict == "met"
        cells = (f"{ms(s)}, {n:,} samples, error {error:.2%}" for s, n, error in (plain, quasi))
        row = [f"`{builder.__name__}`", *cells, f"{ratio:.1f}×", f"{TARGET}×", verdict]
        print(f"| {' | '.join(row)} |", flush=True)
    sys.exit(not well)


if __name__ == "__main__":
    main()
