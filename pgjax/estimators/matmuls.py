"""Rewriting the products that sum a layer's gradient over a batch, for XLA's CPU backend.

Autodiff writes them as Xᵀ G, which runs up to several times more slowly there than if the narrower
of the two is transposed in memory first.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from pgjax._core import jaxprs
from pgjax.backend import on_cpu

T = TypeVar("T")

_OVER_ROWS = (((0,), (0,)), ((), ()))
_PLAIN = (((1,), (0,)), ((), ()))


def with_fast_products(compute: Callable[[], T]) -> T:
    """Returns `compute()`."""
    return jaxprs.overridden(compute, _override) if on_cpu() else compute()


def _override(equation: jaxprs.Equation, operands: list[Any]) -> list[jax.Array] | None:
    sums_over_rows = (
        equation.primitive.name == "dot_general"
        and equation.params["dimension_numbers"] == _OVER_ROWS
        and all(x.ndim == 2 for x in operands)
    )
    return [_product(equation, *operands)] if sums_over_rows else None


def _product(equation: jaxprs.Equation, x: jax.Array, y: jax.Array) -> jax.Array:
    if y.shape[1] < x.shape[1]:
        return _product(equation, y, x).T
    options = equation.params | {"dimension_numbers": _PLAIN}
    kept = jax.lax.optimization_barrier  # Or XLA would fold the transposes back in.
    return kept(equation.primitive.bind(kept(x.T), y, **options))
