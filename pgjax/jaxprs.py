"""What a traced program holds, from which batches are sized."""

import math
from collections.abc import Iterable, Iterator

from jax.extend import core


def nested(equations: Iterable[core.JaxprEqn]) -> Iterator[core.JaxprEqn]:
    """Yields the equations, and those of the calls and loops among them."""
    for equation in equations:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from nested(inner.eqns)


def largest(equations: Iterable[core.JaxprEqn]) -> int:
    """The size of the largest array that the equations make."""
    outputs = (out for equation in nested(equations) for out in equation.outvars)
    return max([1, *(math.prod(getattr(out.aval, "shape", ())) for out in outputs)])


def after_inputs(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Yields the equations that depend on the inputs, and not only on what was closed over."""
    reached = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(isinstance(x, core.Var) and x in reached for x in equation.invars):
            reached.update(equation.outvars)
            yield equation


def callbacks(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    return [equation for equation in nested(jaxpr.eqns) if "callback" in equation.primitive.name]


def holds_half_precision(jaxpr: core.Jaxpr) -> bool:
    outputs = (out for equation in nested(jaxpr.eqns) for out in equation.outvars)
    return any(str(getattr(out.aval, "dtype", "")).endswith("float16") for out in outputs)
