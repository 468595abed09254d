"""Edges of a distribution's support that move with params, which its score does not show."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree, widened
from pgjax.derivatives import any_moves, depends_on_params, uneven
from pgjax.distributions import adapter
from pgjax.distributions.families import given_probs
from pgjax.failure import require

_MOVES = "The support of the distribution moves with params, so the score would miss part of ∇J."


def require_fixed_bounds(
    distributions: Callable[..., PyTree], params: PyTree, args: tuple[Any, ...], remedy: str
) -> None:
    """Raises if a distribution in the pytree states a bound that depends on params."""

    def survey(params: PyTree, args: tuple[Any, ...]) -> None:
        for q in jax.tree.leaves(distributions(params, *args), is_leaf=adapter.is_distribution):
            if depends_on_params([_stated_bounds(part) for part in adapter.parts(q)]):
                raise ValueError(f"{_MOVES} {remedy}")

    jax.eval_shape(lambda p, args: jax.jvp(lambda p: survey(p, args), (p,), (p,)), params, args)


def _stated_bounds(q: Any) -> list[jax.Array]:
    if type(q).__name__ == "TransformedDistribution":
        return []  # Its ends may be 0 times a scale. A subclass such as Pareto states its own.
    names = ["low", "high", "minimum", "maximum", "support"]
    if adapter.is_a(q, "Deterministic", "Delta"):
        names += ["loc", "v"]
    found = jax.tree.leaves([getattr(q, name, None) for name in names])
    return [x for x in found if isinstance(x, jax.Array)]


def zero_probabilities(q: Any) -> list[jax.Array]:
    """Probabilities, where they were given as such and are zero, and elsewhere constants."""
    tables = []
    for part in adapter.parts(q):
        given = getattr(part, "__dict__", {})
        if own := adapter.native(part):
            tables.append(given_probs(own))
        elif (probs := given.get("probs", given.get("_probs"))) is not None:  # Such as a Binomial.
            tables += [widened(probs), 1 - widened(probs)]
    return [jnp.where(probs == 0, probs, 0) for probs in tables if probs is not None]


def require_fixed_zeros(
    zeros: Callable[[PyTree], list[jax.Array]], params: PyTree, remedy: str
) -> jax.Array:
    """Requires that no probability of 0 changes with params."""
    if not jax.eval_shape(zeros, params):
        return jnp.array(True)
    found, pullback = jax.vjp(zeros, params)
    moves = any_moves(pullback(uneven(found)))
    return require(~moves, f"{_MOVES} A probability of 0 changes. {remedy}")
