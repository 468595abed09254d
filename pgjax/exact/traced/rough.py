"""Rough solvers of (I − γP) x = b or its transpose, for b of size about 1. None checks itself."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import optax

from pgjax.derivatives import uneven
from pgjax.exact.traced.flows import Flows
from pgjax.rows import take
from pgjax.sums import segment_sums

Rough: TypeAlias = Callable[[jax.Array], jax.Array]
_Sweeping: TypeAlias = tuple[jax.Array, jax.Array, jax.Array]

_MOST_STEPS = 4000
_PATIENCE = 500  # Steps of BiCGSTAB with no new best.


def lu(flows: Flows, transpose: bool) -> Rough:
    factors = jax.scipy.linalg.lu_factor(flows.dense().T)
    return lambda b: jax.scipy.linalg.lu_solve(factors, b, trans=int(not transpose))


def sweeps(flows: Flows, transpose: bool) -> Rough:
    """Slow, but sure to converge, as on a long ring where BiCGSTAB does not."""
    product, diagonal = _scaled(flows, transpose)

    def sweep(carry: _Sweeping) -> _Sweeping:
        steps, x, residual = carry
        return steps + 1, x + residual, residual - product(residual)

    def solve(b: jax.Array) -> jax.Array:
        _, x, _ = jax.lax.while_loop(
            lambda carry: (carry[0] < _MOST_STEPS) & (jnp.abs(carry[2]).max() > 1e-4),
            sweep,
            (jnp.int32(0), jnp.zeros_like(b), b),
        )
        return x / diagonal

    return solve


class _Krylov(NamedTuple):
    x: jax.Array
    residual: jax.Array
    direction: jax.Array
    rho: jax.Array
    steps: jax.Array
    best: tuple[jax.Array, jax.Array, jax.Array]  # x, its squared residual, and its step.


def bicgstab(flows: Flows, transpose: bool) -> Rough:
    """Unlike JAX's own, it returns its best iterate, and a sparse b does not break it down."""
    product, diagonal = _scaled(flows, transpose)

    def solve(b: jax.Array) -> jax.Array:
        shadow, goal = b + (uneven(b) - 2) * jnp.abs(b).mean(), _dot(b, b) * jnp.finfo(b.dtype).eps

        def step(now: _Krylov) -> _Krylov:
            along = product(now.direction)
            alpha = now.rho / _dot(shadow, along)
            half = now.residual - alpha * along
            across = product(half)
            omega = jnp.nan_to_num(_dot(across, half) / _dot(across, across))
            x, residual = now.x + alpha * now.direction + omega * half, half - omega * across
            rho, square = _dot(shadow, residual), _dot(residual, residual)
            direction = residual + rho / now.rho * alpha / omega * (now.direction - omega * along)
            best = optax.tree.where(square < now.best[1], (x, square, now.steps), now.best)
            return _Krylov(x, residual, direction, rho, now.steps + 1, best)

        def unfinished(now: _Krylov) -> jax.Array:
            patient = now.steps < jnp.minimum(now.best[2] + _PATIENCE, _MOST_STEPS)
            return patient & (now.best[1] > goal / 10) & jnp.isfinite(now.rho)

        zeros, zero = jnp.zeros_like(b), jnp.int32(0)
        first = _Krylov(zeros, b, b, _dot(shadow, b), zero, (zeros, _dot(b, b), zero))
        return jax.lax.while_loop(unfinished, step, first).best[0] / diagonal

    return solve


def _scaled(flows: Flows, transpose: bool) -> tuple[Rough, jax.Array]:
    """The product with the matrix once its columns are divided by its diagonal, and that."""
    diagonal = flows.diagonal()
    into, out_of = (flows.there, flows.here) if transpose else (flows.here, flows.there)
    rates = flows.rates / take(diagonal, out_of)
    return lambda x: x - segment_sums(rates * take(x, out_of), into, len(x)), diagonal


def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return (x * y).sum()  # A matmul would have fewer digits on an accelerator.
