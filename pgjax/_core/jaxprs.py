"""Reading, running and rewriting traced programs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
from jax.extend import core

Equation: TypeAlias = core.JaxprEqn
Override: TypeAlias = Callable[[Equation, list[Any]], Sequence[Any] | None]
"""Gives an equation's results from its operands, or None to leave it as it is."""


def nested(equations: Iterable[Equation]) -> Iterator[Equation]:
    """Yields the equations, and those of the calls and loops among them."""
    for equation in equations:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from nested(inner.eqns)


def primitives(jaxpr: core.Jaxpr) -> set[str]:
    return {equation.primitive.name for equation in nested(jaxpr.eqns)}


def largest(equations: Iterable[Equation]) -> int:
    """The size of the largest array that the equations make."""
    outputs = (out for equation in nested(equations) for out in equation.outvars)
    return max([1, *(math.prod(getattr(out.aval, "shape", ())) for out in outputs)])


def after_inputs(jaxpr: core.Jaxpr) -> Iterator[Equation]:
    """Yields the equations that depend on the inputs, and not only on what was closed over."""
    reached = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(isinstance(x, core.Var) and x in reached for x in equation.invars):
            reached.update(equation.outvars)
            yield equation


def callbacks(jaxpr: core.Jaxpr) -> list[Equation]:
    return [equation for equation in nested(jaxpr.eqns) if "callback" in equation.primitive.name]


def opened(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """The same program, taking its constants before its arguments."""
    return jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])


def bind(equation: Equation, operands: Sequence[Any]) -> list[Any]:
    """Applies an equation to operands."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def evaluate(program: Any, inputs: Sequence[Any], override: Override) -> list[Any]:
    """Runs a closed jaxpr. `override` sees its equations, and those of jitted calls in it."""
    jaxpr = program.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(variables: Any) -> list[Any]:
        return [x.val if isinstance(x, core.Literal) else known[x] for x in variables]

    for equation in jaxpr.eqns:
        operands = read(equation.invars)
        if equation.primitive.name == "jit":
            results: Any = evaluate(equation.params["jaxpr"], operands, override)
        elif (results := override(equation, operands)) is None:
            results = bind(equation, operands)
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def overridden(compute: Callable[[], Any], override: Override) -> Any:
    """Returns `compute()`, as `evaluate` runs it."""
    program, shapes = jax.make_jaxpr(compute, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(program, [], override))


def with_stops_held(function: Callable[[Any], Any], origin: Any, moved: Any) -> Any:
    """`function(moved)`, where all that passes through `stop_gradient` stays as it is at `origin`.

    Its differences are then those that the derivative of `function` describes.
    """
    held: list[list[Any]] = []

    def hold(equation: Equation, operands: list[Any]) -> None:
        if equation.primitive.name == "stop_gradient":
            held.append(operands)

    def release(equation: Equation, operands: list[Any]) -> list[Any] | None:
        return bind(equation, held.pop(0)) if equation.primitive.name == "stop_gradient" else None

    program, shapes = jax.make_jaxpr(function, return_shape=True)(origin)
    evaluate(program, jax.tree.leaves(origin), hold)
    results = evaluate(program, jax.tree.leaves(moved), release)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
