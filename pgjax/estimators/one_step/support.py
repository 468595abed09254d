"""Whether a distribution's support moves with params, which its score does not show."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax import adapter
from pgjax.arguments import PyTree, widened
from pgjax.derivatives import any_moves, refusing_derivative, uneven
from pgjax.distributions import given_probs
from pgjax.failure import require

_MOVES = "The support of the distribution moves with params, so the score would miss part of ∇J."
_FAR = 1e12  # Stands for infinity, whose derivatives are NaN.


def require_fixed_support(
    distribution: Callable[[PyTree], Any], params: PyTree, remedies: tuple[str, str]
) -> jax.Array:
    """Raises for a stated bound that depends on params. Other edges are tested where they are.

    The `remedies` are those for the end of a range, and for a probability of 0.
    """
    valid = jnp.array(True)
    for edges, remedy in (
        (lambda q: _ends_of_ranges(q, remedies[0]), remedies[0]),
        (_zero_probabilities, f"A probability of 0 changes. {remedies[1]}"),
    ):
        found, pullback = jax.vjp(lambda p, edges=edges: edges(distribution(p)), params)
        if found:
            moves = any_moves(pullback([uneven(x) for x in found]))
            valid &= require(~moves, f"{_MOVES} {remedy}")
    return valid


def _zero_probabilities(q: Any) -> list[jax.Array]:
    """Probabilities, where they were given as such and are zero, and elsewhere constants."""
    tables = []
    for part in [q] if adapter.native(q) else adapter.parts(q):
        given = getattr(part, "__dict__", {})
        if own := adapter.native(part):
            tables.append(given_probs(own.distribution))
        elif (probs := given.get("probs", given.get("_probs"))) is not None:  # Such as a Binomial.
            tables += [widened(probs), 1 - widened(probs)]
    return [jnp.where(probs == 0, probs, 0) for probs in tables if probs is not None]


def _ends_of_ranges(q: Any, remedy: str) -> list[jax.Array]:
    """Refuses stated bounds that depend on params, and returns the ends that transforms make."""
    parts = [] if adapter.native(q) else list(adapter.parts(q))
    bounds = [_stated_bounds(part) for part in parts if not adapter.is_transformed(part)]
    refusing_derivative(bounds, ValueError, f"{_MOVES} {remedy}")
    return [_end(part, side) for part in parts if adapter.is_transformed(part) for side in (-1, 1)]


def _stated_bounds(q: Any) -> list[jax.Array]:
    names = ["low", "high", "minimum", "maximum", "support"]
    if adapter.is_a(q, "Deterministic", "Delta"):
        names += ["loc", "v"]
    found = jax.tree.leaves([getattr(q, name, None) for name in names])
    return [x for x in found if isinstance(x, jax.Array)]


def _end(q: Any, side: int) -> jax.Array:
    """The image of the base's lower or upper end, where that is finite, and elsewhere zero."""
    base, transform = adapter.chain(q)
    example = jax.eval_shape(lambda: adapter.sample(base, jax.random.key(0)))
    like = widened(jnp.zeros_like(example))
    low, high = _range(adapter.unwrapped(base))

    def point(distance: float) -> jax.Array:
        return jnp.clip(side * distance * uneven(like), low, high)

    near, far = (jax.lax.stop_gradient(transform(point(x))) for x in (_FAR, _FAR * 1e3))
    finite = jnp.isfinite(near) & (jnp.abs(near - far) <= 1e-3 * (1 + jnp.abs(near)))
    # An infinite image would turn the whole gradient into NaN, so those entries start inside.
    from_end = finite if finite.shape == like.shape else finite.all()
    image = transform(jnp.where(from_end, point(_FAR), jnp.clip(like + 0.5, low, high)))
    return jnp.where(finite & from_end, image, 0)


def _range(q: Any) -> tuple[Any, Any]:
    """Bounds on each variable. None stands for no bound."""
    if adapter.is_a(q, "Beta", "Dirichlet") or adapter.is_discrete(q):
        return 0, 1
    if adapter.is_a(q, "Gamma"):
        return 0, None
    if hasattr(q, "support"):  # NumPyro
        support = getattr(q.support, "base_constraint", q.support)
        return getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
    low, high = ("minimum", "maximum") if adapter.is_a(q, "Clipped") else ("low", "high")
    return getattr(q, low, None), getattr(q, high, None)
