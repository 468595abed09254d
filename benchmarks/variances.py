"""Measures the variance of each one-step estimator, for one sample, on several costs.

A cell is the variance of a draw of 256 samples, times 256, summed over the gradient. x is a
standard Gaussian shifted to 1, and the gradient is by its mean and its standard deviation.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import pgjax
from benchmarks.timing import machine

SAMPLES, DRAWS = 256, 2048

COSTS = {
    "x²": (1, lambda params, x: jnp.sum(x**2)),
    "cos 5x": (1, lambda params, x: jnp.sum(jnp.cos(5 * x))),
    "x > 0": (1, lambda params, x: jnp.sum(x > 0)),
    "log(1 + ‖x‖²), 30 variables": (30, lambda params, x: jnp.log1p(x @ x)),
}
_score = functools.partial(functools.partial, pgjax.score_function)
ESTIMATORS: dict[str, Any] = {
    "`score_function`, `baseline=None`": _score(baseline=None),
    "`score_function`": _score(),
    '`score_function`, `sampling="antithetic"`': _score(sampling="antithetic"),
    '`score_function`, `sampling="sobol"`': _score(sampling="sobol"),
    '`score_function`, `control="delta"`': _score(control="delta"),
    "`measure_valued`": pgjax.measure_valued,
    "`pathwise`": pgjax.pathwise,
    '`pathwise`, `sampling="sobol"`': functools.partial(pgjax.pathwise, sampling="sobol"),
}


def cell(builder: Any, dimensions: int, cost: Any) -> str:
    estimator = builder(cost, lambda params: pgjax.Normal(*params), samples=SAMPLES)
    try:
        sampled = pgjax.estimate(
            estimator, jax.random.key(0), jnp.ones((2, dimensions)), draws=DRAWS
        )
    except ValueError:
        return "refused"
    return f"{np.square(sampled.grad_stderr).sum() * DRAWS * SAMPLES:.3g}"


def main() -> None:
    print(machine(), end="\n\n")
    print(f"| estimator | {' | '.join(COSTS)} |\n" + "| --- " * (1 + len(COSTS)) + "|")
    for name, builder in ESTIMATORS.items():
        print(f"| {name} | {' | '.join(cell(builder, *cost) for cost in COSTS.values())} |")


if __name__ == "__main__":
    main()
