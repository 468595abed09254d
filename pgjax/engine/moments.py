"""Running means and variances that merge without losing digits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.arguments import PyTree, widened


class Moments(NamedTuple):
    """The moments of `n` draws. The methods work alike on JAX and NumPy arrays."""

    n: Any
    mean: PyTree
    squares: PyTree  # Σ (draw − mean)²

    def merge(self, other: "Moments") -> "Moments":
        """Chan's update. `other` must hold a draw."""

        def mean(a: Any, b: Any) -> Any:
            return a + (b - a) * share(a)

        def squares(a: Any, b: Any, a_squares: Any, b_squares: Any) -> Any:
            return a_squares + b_squares + (b - a) * (self.n.astype(a.dtype) * share(a)) * (b - a)

        def share(like: Any) -> Any:
            return other.n.astype(like.dtype) / (self.n + other.n).astype(like.dtype)

        return Moments(
            self.n + other.n,
            jax.tree.map(mean, self.mean, other.mean),
            jax.tree.map(squares, self.mean, other.mean, self.squares, other.squares),
        )

    def stderr(self) -> PyTree:
        """The standard error of the mean."""

        def of(squares: Any) -> Any:
            n = self.n.astype(squares.dtype)
            return (squares / (n * (n - 1))) ** 0.5

        return jax.tree.map(of, self.squares)

    def on_host(self) -> "Moments":
        return jax.tree.map(lambda x: np.asarray(x, np.float64), self)


def no_moments(shapes: PyTree) -> Moments:
    """The moments of no draws of the given shapes, in at least single precision."""

    zeros = jax.tree.map(lambda like: widened(jnp.zeros(like.shape, like.dtype)), shapes)
    return Moments(jnp.int32(0), zeros, zeros)


def batch_moments(batch: PyTree, wanted: jax.Array, like: Moments) -> Moments:
    """The moments of the `wanted` draws along axis 0, which must include the first."""
    n = wanted.sum(dtype=jnp.int32)
    batch = jax.tree.map(lambda x, mean: x.astype(mean.dtype), batch, like.mean)

    def total(x: jax.Array) -> jax.Array:
        return jnp.where(wanted.reshape(-1, *[1] * (x.ndim - 1)), x, 0).sum(0)

    # Measured from the first draw, so that equal draws have exactly their value and no spread.
    mean = jax.tree.map(lambda x: x[0] + total(x - x[:1]) / n.astype(x.dtype), batch)
    return Moments(n, mean, jax.tree.map(lambda x, m: total((x - m[None]) ** 2), batch, mean))
