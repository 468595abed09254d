"""One distribution at one point, through one estimator."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import pgjax
from benchmarks.distributions.table import Row

ESTIMATORS = ("score_function", "pathwise", "reinforce")


class Cell(NamedTuple):
    verdict: Literal["agrees", "refused", "WRONG"]
    detail: str


def _cost(xp: Any, x: Any, window: np.ndarray) -> Any:
    """Smooth and bounded, and sensitive to both the place and the width of x."""
    y = xp.tanh((x - window[0]) / window[1])
    return y + y**2 / 2


def exact_gradient(row: Row, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the window that the cost is set to, and the gradient by central differences."""
    with np.errstate(all="ignore"):
        low, middle, high = row.law(*params).quantiles(0.01, 0.5, 0.99)
        width = (high - low) / 2
        window = np.array([middle, width if width > 1e-5 * abs(middle) + 1e-20 else 1], np.float32)

        def mean(params: np.ndarray) -> float:
            return row.law(*params).mean(lambda x: _cost(np, x, window.astype(float)))

        steps = 1e-6 * np.diag(np.where(params == 0, min(window[1], 1), np.abs(params)))
        return window, np.array(
            [(mean(params + h) - mean(params - h)) / (2 * h.sum()) for h in steps]
        )


def measure(row: Row, point: tuple[float, ...], estimator: str, seed: int = 0) -> Cell:
    """It agrees if each entry is within 5 standard errors and 0.5%, or too small to matter."""
    params = np.array(point, np.float32)
    window, exact = exact_gradient(row, params.astype(float))

    def cost(x: Any) -> jax.Array:
        return _cost(jnp, jax.tree.leaves(x)[0].ravel()[0], window)

    if estimator == "reinforce":
        env = pgjax.envs.Env(lambda key: (0, 0), lambda key, s, x: (0, 0, cost(x), True), horizon=1)
        built = pgjax.reinforce(env, lambda p, observation: row.make(*p))
    else:
        built = getattr(pgjax, estimator)(lambda p, x: cost(x), lambda p: row.make(*p))
    try:
        sampled = pgjax.estimate(built, jax.random.key(seed), params)
    except (TypeError, ValueError) as error:
        return Cell("refused", str(error))
    grad, stderr = np.asarray(sampled.grad), np.asarray(sampled.grad_stderr)
    negligible = 1e-4 / np.where(params == 0, 1, np.abs(params))
    right = np.abs(grad - exact) <= 5 * stderr + 0.005 * np.abs(exact) + negligible
    return Cell("agrees" if right.all() else "WRONG", f"{grad} ± {stderr} for {exact}")
