"""How often `estimate` refuses a sound problem. The target is at most 1 run in 1,000.

Each problem is one whose program does not show that it is sound, so the witness has to.
"""

import sys
from collections.abc import Callable
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd

import pgjax

_WEIGHTS = np.random.default_rng(0).normal(size=(2, 16, 16)).astype(np.float32) / 4


def _rounded_network(params: jax.Array, x: jax.Array) -> jax.Array:
    """Its products are rounded to bfloat16, as a TPU's are."""
    for weights in _WEIGHTS:
        x = jax.nn.leaky_relu(jax.lax.reduce_precision(x, 8, 7) @ weights)
    return x.sum()


def _steps_that_cancel(x: jax.Array) -> jax.Array:
    bent = jnp.sign(x) * jnp.log1p(jnp.abs(x)) + jnp.interp(
        x, jnp.arange(3.0), jnp.array([0, 2, 1])
    )
    return bent + jnp.abs(x - jnp.round(x)) + jnp.floor(x) + (x - jnp.floor(x))


def _normal(p: jax.Array) -> pgjax.Normal:
    return pgjax.Normal(p[0], p[1])


def _pathwise(f: Callable[[Any], Any], q: Callable[..., Any] = _normal, **options: Any) -> Any:
    return pgjax.pathwise(lambda p, x: f(x), q, **options)


def _score(make: Callable[..., Any], **options: Any) -> Any:
    return pgjax.score_function(lambda p, x: jnp.tanh(x).sum(), lambda p: make(*p), **options)


def _policy(make: Callable[..., Any]) -> Any:
    env = pgjax.envs.Env(lambda key: (0, 0), lambda key, s, x: (0, 0, jnp.tanh(x), True), horizon=1)
    return pgjax.reinforce(env, lambda p, observation: make(*p), episodes=64)


def _huber(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(x) < 1, x**2 / 2, jnp.abs(x) - 0.5)


PROBLEMS: dict[str, Callable[[], Any]] = {
    "steps that cancel": lambda: _pathwise(_steps_that_cancel),
    "a cusp and a steep rise": lambda: _pathwise(
        lambda x: jnp.where(x > 1, (jnp.abs(x - 1) + 1e-12) ** 0.5, jnp.tanh(300 * (x - 1)))
    ),
    "a rare ramp": lambda: _pathwise(lambda x: jnp.where(x > 4, x - 4, 0)),
    "a fast wave": lambda: _pathwise(lambda x: jnp.where(x > 0, jnp.cos(50 * x), 1)),
    "rounding inside f": lambda: _pathwise(lambda x: (jax.nn.elu(x - 12) + 1000) - 1000),
    "rounded products": lambda: pgjax.pathwise(
        _rounded_network, lambda p: pgjax.Normal(p[0] + _WEIGHTS[0, 0], p[1] / 100)
    ),
    "stopped gradients": lambda: pgjax.pathwise(
        lambda p, x: _huber(x - jax.lax.stop_gradient(p[0])),
        lambda p: pgjax.Normal(p[0], jax.lax.stop_gradient(p[1])),
    ),
    "Huber, 4 samples": lambda: _pathwise(_huber, samples=4),
    "Huber of a Cauchy": lambda: _pathwise(_huber, lambda p: nd.Cauchy(*p)),
    "Huber of a wide LogNormal": lambda: _pathwise(_huber, lambda p: nd.LogNormal(p[0], 3 * p[1])),
    "a Pareto of index 1.5": lambda: _pathwise(jnp.abs, lambda p: nd.Pareto(p[1], 1.5)),
    "the score of a kink in params": lambda: pgjax.score_function(
        lambda p, x: _huber(x - p[1]), _normal
    ),
    "the score of a Cauchy": lambda: _score(nd.Cauchy),
    "the score of a Student t": lambda: _score(lambda *p: nd.StudentT(1.5 * p[1], *p)),
    "the score of a Weibull": lambda: _score(lambda a, b: nd.Weibull(jnp.exp(a), b / 3)),
    "the score of a rare Poisson": lambda: _score(lambda a, b: nd.Poisson(jnp.exp(a - 8 * b))),
    "the score of 200 Laplaces": lambda: _score(
        lambda a, b: distrax.Laplace(a * jnp.ones(200), b), samples=64
    ),
    "the score of a truncated Normal": lambda: _score(lambda *p: nd.TruncatedNormal(*p, low=0.0)),
    "a Gumbel policy": lambda: _policy(distrax.Gumbel),
    "a policy with a stopped scale": lambda: _policy(
        lambda a, b: distrax.Logistic(a, jax.lax.stop_gradient(b))
    ),
}
QUICK = (
    "a cusp and a steep rise",
    "rounded products",
    "stopped gradients",
    "the score of a Cauchy",
)


def refused(name: str, runs: int) -> int:
    """Each run has a key, params and a number of draws of its own."""
    estimator, rng, count = PROBLEMS[name](), np.random.default_rng(0), 0
    for run in range(runs):
        params = np.array([rng.normal() * rng.choice([0, 1e-3, 1]), np.exp(rng.normal() / 3)])
        try:
            pgjax.estimate(estimator, jax.random.key(run), params, draws=rng.choice([2, 64, 256]))
        except ValueError as error:
            print(f"  {name}, at {params}: {error}")
            count += 1
    return count


def main(runs: int = 250) -> None:
    counts = []
    for name in PROBLEMS:
        counts.append(refused(name, runs))
        print(f"{counts[-1]} of {runs} refused: {name}", flush=True)
    print(f"{sum(counts)} of {runs * len(counts):,} in all")
    sys.exit(1000 * sum(counts) > runs * len(counts))


if __name__ == "__main__":
    main()
