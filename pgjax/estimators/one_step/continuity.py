"""Refusing a function that jumps as params move, since no derivative of it shows the jump.

Its program often tells. Where it cannot, as with `where`, some draws search a line for a jump.
"""

import jax
import jax.numpy as jnp

from pgjax import adapter, jaxprs
from pgjax.arguments import PyTree
from pgjax.derivatives import uneven
from pgjax.estimators.one_step.jumps import Change, Dependence, follow
from pgjax.failure import require
from pgjax.integrand import Function, Integrand

_PIECES, _ROUNDS = 8, 5
_SMALLEST, _SHARE_OF_RANGE = 2e-3, 0.01  # A jump must exceed their sum to be refused.
_SAMPLES_FOR_A_SEARCH = 512  # A search then adds about a tenth to the evaluations.


def require_continuous(
    distribution: Function, fixed: Integrand, key: jax.Array, samples: int, *, moving: bool
) -> jax.Array:
    """With `moving`, samples move with params, and any jump in x counts."""
    if adapter.is_discrete(adapter.unwrapped(fixed.q)):
        return jnp.array(True)

    def value(params: PyTree, x: PyTree) -> jax.Array:
        return fixed.at(params, x).sum()

    def drawn(params: PyTree, key: jax.Array) -> jax.Array:
        return value(params, adapter.sample(distribution(params) if moving else fixed.q, key))

    jaxpr = jax.make_jaxpr(drawn)(fixed.params, key).jaxpr
    inputs = [Dependence(change=Change.SMOOTH)] * (len(jaxpr.invars) - 1) + [Dependence(True)]
    change = follow(jaxpr, inputs)[0].change
    error = (
        f"{fixed.name} jumps as x moves, and a pathwise derivative misses that. Use score_function."
        if moving
        else f"{fixed.name} jumps at a place that moves with params, which its gradient misses."
    )
    if change.surely_jumps:
        raise ValueError(f"{error} If it is never reached, wrap it in jax.lax.stop_gradient.")
    # A simulator's noise, and the rounding of half precision, would look like jumps.
    if not change.may_jump or jaxprs.callbacks(jaxpr) or jaxprs.holds_half_precision(jaxpr):
        return jnp.array(True)

    def search() -> jax.Array:
        points = jax.vmap(lambda key: adapter.sample(fixed.q, key))(keys[1:])
        return _jumps(value, fixed.params, points, moving)

    keys = jax.random.split(key, 1 + _PIECES + 1)
    searching = jax.random.bernoulli(keys[0], min(samples / _SAMPLES_FOR_A_SEARCH, 1.0))
    return require(~jax.lax.cond(searching, search, lambda: jnp.array(False)), error)


def _between(points: PyTree, t: jax.Array) -> PyTree:
    """A point on the line between the first two."""

    def of(x: jax.Array) -> jax.Array:
        real = jnp.issubdtype(x.dtype, jnp.floating)
        return x[0] + t.astype(x.dtype) * (x[1] - x[0]) if real else x[0]

    return jax.tree.map(of, points)


def _jumps(value: Function, params: PyTree, points: PyTree, moving: bool) -> jax.Array:
    """Closes in on the most unusual step between two samples. Only a jump does not shrink."""

    def along(params: PyTree, t: jax.Array) -> jax.Array:
        return value(params, _between(points, t))

    def narrow(span: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        grid = jnp.linspace(span[0], span[1], _PIECES + 1)
        steps = jnp.diff(jax.vmap(along, (None, 0))(params, grid))
        unusual = jnp.abs(steps - jnp.median(steps))
        return jax.lax.dynamic_slice_in_dim(grid, unusual.argmax(), 2), unusual

    span, unusual = jax.lax.scan(narrow, jnp.arange(2.0), length=_ROUNDS)
    size, values = unusual[-1].max(), jax.vmap(value, (None, 0))(params, points)
    # Rounding makes true jumps too, as large as the last digit of whatever cancels inside f.
    rounding = 1e-5 * jnp.abs(values).max() + _SMALLEST
    found = (
        (size > 0.7 * unusual[-3].max())
        & (size > 50 * jnp.median(unusual[-1]))
        & (size > _SHARE_OF_RANGE * jnp.ptp(values) + rounding)
    )
    if moving:
        return found
    nudged = jax.tree.map(lambda p: p + 0.01 * uneven(p) * (1 + jnp.abs(p)), params)
    before, after = jax.vmap(along, (None, 0))(nudged, span)
    return found & (jnp.abs(after - before) < size / 20)  # It has moved away.
