"""Running means and variances that merge without losing digits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import scipy

from pgjax.arguments import PyTree, widened


class Moments(NamedTuple):
    """The moments of `n` draws. Leaves are flat: a short last axis would slow a CPU down."""

    n: jax.Array
    mean: PyTree
    squares: PyTree  # Σ (draw − mean)²

    def add(self, batch: PyTree, indices: jax.Array, wanted: jax.Array) -> "Moments":
        flat = jax.tree.map(lambda x: widened(x).reshape(len(x), x[0].size), batch)
        if len(wanted) == 1:
            draw = jax.tree.map(jnp.ravel, flat)
            return self.merge(Moments(jnp.int32(1), draw, jax.tree.map(jnp.zeros_like, draw)))
        n = wanted.astype(jnp.int32).sum(dtype=jnp.int32)

        def total(x: jax.Array) -> jax.Array:
            return jnp.where(wanted[:, None], x, 0).sum(0)

        # Measured from the first draw, so that equal draws have exactly their value and no spread.
        mean = jax.tree.map(lambda x: x[0] + total(x - x[:1]) / n.astype(x.dtype), flat)
        squares = jax.tree.map(lambda x, m: total((x - m[None]) ** 2), flat, mean)
        return self.merge(Moments(n, mean, squares))

    @jax.jit
    def merge(self, other: "Moments") -> "Moments":
        """Chan's update. `other` must hold a draw."""

        def share(like: jax.Array) -> jax.Array:
            return other.n.astype(like.dtype) / (self.n + other.n).astype(like.dtype)

        def squares(a: jax.Array, b: jax.Array, *within: jax.Array) -> jax.Array:
            return sum(within, (b - a) * (self.n.astype(a.dtype) * share(a)) * (b - a))

        return Moments(
            self.n + other.n,
            jax.tree.map(lambda a, b: a + (b - a) * share(a), self.mean, other.mean),
            jax.tree.map(squares, self.mean, other.mean, self.squares, other.squares),
        )

    def stderr(self) -> PyTree:
        """The standard error of the mean."""

        def of(squares: jax.Array) -> jax.Array:
            n = self.n.astype(squares.dtype)
            return jnp.sqrt(squares) / jnp.sqrt(n * (n - 1))

        return jax.tree.map(of, self.squares)


def no_moments(shapes: PyTree) -> Moments:
    """The moments of no draws of the given shapes, in at least single precision."""
    zeros = jax.tree.map(lambda like: widened(jnp.zeros(like.size, like.dtype)), shapes)
    return Moments(jnp.int32(0), zeros, zeros)


def t_interval(mean: PyTree, stderr: PyTree, draws: int, level: float) -> tuple[PyTree, PyTree]:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but is {level!r}.")
    t = float(scipy.special.stdtrit(draws - 1, (1 + level) / 2))
    return (
        jax.tree.map(lambda m, e: m - t * e, mean, stderr),
        jax.tree.map(lambda m, e: m + t * e, mean, stderr),
    )
