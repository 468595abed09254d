"""Score-function gradients as people get them without pgjax."""

import contextlib
import functools
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

Params = tuple[jax.Array, jax.Array]
"""A Gaussian's mean, and the log of its standard deviation."""
Cost = Callable[[jax.Array], jax.Array]
Contender = Callable[[jax.Array, Params], Any]


def surrogate(cost: Cost, samples: int) -> Contender:
    """`jax.grad` of the usual surrogate, with the batch's mean as baseline. It gives no error."""

    @jax.jit
    def gradient(key: jax.Array, params: Params) -> Params:
        x = params[0] + jnp.exp(params[1]) * jax.random.normal(key, (samples, *params[0].shape))
        values = jax.vmap(cost)(x)

        def loss(params: Params) -> jax.Array:
            log_probs = jax.scipy.stats.norm.logpdf(x, params[0], jnp.exp(params[1])).sum(-1)
            return jnp.mean((values - values.mean()) * log_probs)

        return jax.grad(loss)(params)

    return gradient


def old_optax(cost: Cost, samples: int, method: str = "score_function") -> Contender:
    """The mean and standard error of optax's Jacobians. It needs `optax_0_2_6`."""
    import optax

    warnings.filterwarnings("ignore", category=DeprecationWarning)
    jacobians = getattr(optax.monte_carlo, f"{method}_jacobians")

    @jax.jit
    def gradient(key: jax.Array, params: Params) -> tuple[Params, Params]:
        each = tuple(jacobians(cost, params, optax.multi_normal, key, samples))
        stderr = jax.tree.map(lambda x: x.std(0, ddof=1) / samples**0.5, each)
        return jax.tree.map(functools.partial(jnp.mean, axis=0), each), stderr

    return gradient


@contextlib.contextmanager
def optax_0_2_6() -> Iterator[None]:
    """Puts the last optax with `monte_carlo` first on the path of processes that start inside."""
    with tempfile.TemporaryDirectory() as folder:
        install = ["install", "--quiet", "--no-deps", "--target", folder, "optax==0.2.6"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        sys.path.insert(0, folder)
        try:
            yield
        finally:
            sys.path.remove(folder)
