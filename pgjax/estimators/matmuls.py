"""Rewriting the products that sum a layer's gradient over a batch, for XLA's CPU backend.

Autodiff writes them as Xᵀ G, which runs up to several times more slowly there than if the narrower
of the two is transposed in memory first.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend import core

from pgjax.backend import on_cpu

T = TypeVar("T")

_OVER_ROWS = (((0,), (0,)), ((), ()))
_PLAIN = (((1,), (0,)), ((), ()))


def with_fast_products(compute: Callable[[], T]) -> T:
    """Returns `compute()`."""
    if not on_cpu():
        return compute()
    program, shapes = jax.make_jaxpr(compute, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(program, []))


def _evaluate(program: Any, inputs: list[Any]) -> list[Any]:
    jaxpr = program.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(variables: Any) -> list[Any]:
        return [x.val if isinstance(x, core.Literal) else known[x] for x in variables]

    for equation in jaxpr.eqns:
        arguments, primitive = read(equation.invars), equation.primitive
        if primitive.name == "jit":
            results = _evaluate(equation.params["jaxpr"], arguments)
        elif primitive.name == "dot_general" and _sums_over_rows(equation):
            results = [_product(equation, *arguments)]
        else:
            results = primitive.bind(*arguments, **primitive.get_bind_params(equation.params))
            results = results if primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _sums_over_rows(equation: core.JaxprEqn) -> bool:
    matrices = all(getattr(x.aval, "ndim", 0) == 2 for x in equation.invars)
    return matrices and equation.params["dimension_numbers"] == _OVER_ROWS


def _product(equation: core.JaxprEqn, x: jax.Array, y: jax.Array) -> jax.Array:
    if y.shape[1] < x.shape[1]:
        return _product(equation, y, x).T
    options = equation.params | {"dimension_numbers": _PLAIN}
    kept = jax.lax.optimization_barrier  # Or XLA would fold the transposes back in.
    return kept(equation.primitive.bind(kept(x.T), y, **options))
