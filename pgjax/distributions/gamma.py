"""Gamma and Dirichlet variables, drawn and scored in logs.

At a small concentration most samples round to an end of their range, and the score of such a
sample is lost. Its logarithm keeps it. Each `sample` here is log x, and `log_prob` is the log
density of x itself.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln


@dataclasses.dataclass(frozen=True, eq=False)
class LogGamma:
    concentration: jax.Array
    log_rate: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return _log_gamma(key, self.concentration) - self.log_rate

    def log_prob(self, log_x: jax.Array) -> jax.Array:
        a, scaled = self.concentration, log_x + self.log_rate
        return a * scaled - jnp.exp(scaled) - log_x - gammaln(a)

    @staticmethod
    def value(log_x: jax.Array) -> jax.Array:
        """x, kept inside its open range so that an f may take its logarithm."""
        return jnp.maximum(jnp.exp(log_x), jnp.finfo(log_x.dtype).tiny)


@dataclasses.dataclass(frozen=True, eq=False)
class LogDirichlet:
    """Along the last axis. A Beta variable is the first of two."""

    concentration: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        logs = _log_gamma(key, self.concentration)
        # log_softmax, but with the digits of the largest entry's logarithm, which is near zero.
        largest = jax.nn.one_hot(logs.argmax(-1), logs.shape[-1], dtype=bool)
        logs -= jnp.where(largest, logs, 0).sum(-1, keepdims=True)
        return logs - jnp.log1p(jnp.where(largest, 0, jnp.exp(logs)).sum(-1, keepdims=True))

    def log_prob(self, log_x: jax.Array) -> jax.Array:
        a = self.concentration
        return ((a - 1) * log_x - gammaln(a)).sum(-1) + gammaln(a.sum(-1))

    @staticmethod
    def value(log_x: jax.Array) -> jax.Array:
        """x, kept inside its open range. A clip would also take away its derivative near 1."""
        x, most = LogGamma.value(log_x), 1 - jnp.finfo(log_x.dtype).epsneg
        return x - jax.lax.stop_gradient(jnp.maximum(x - most, 0))


def _log_gamma(key: jax.Array, a: jax.Array) -> jax.Array:
    """Gamma(a) is Gamma(a + 1) U^(1/a) (Stuart 1962).

    `jax.random.loggamma` draws it so too, but its derivative is wrong where the sample underflows.
    """
    first, second = jax.random.split(key)
    log_u = -jax.random.exponential(second, a.shape, a.dtype)
    log_x = jnp.log(jax.random.gamma(first, a + 1, dtype=a.dtype)) + log_u / a
    return jnp.where(a > 0, log_x, jnp.nan)
