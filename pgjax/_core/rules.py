"""Custom derivatives in a traced program. JAX keeps each as a Python closure, and runs it later."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from pgjax._core import jaxprs

CALLS = ("custom_jvp_call", "custom_vjp_call")


@functools.lru_cache(maxsize=64)
def derivative(equation: jaxprs.Equation) -> Any:
    """The closed jaxpr of a call's rule, or else the text of the error that the rule raises.

    It takes the call's operands. For a JVP it then takes a tangent for each of `_moving`.
    """
    moving, count = _moving(equation), len(equation.invars)

    def rule(*inputs: jax.Array) -> Any:
        def call(*moved: jax.Array) -> list[Any]:
            operands = dict(enumerate(inputs[:count])) | dict(zip(moving, moved, strict=True))
            return jaxprs.bind(equation, list(operands.values()))

        primals = tuple(inputs[i] for i in moving)
        if equation.primitive.name == "custom_jvp_call":
            return jax.jvp(call, primals, inputs[count:])
        results, pullback = jax.vjp(lambda *x: list(filter(_is_real, call(*x))), *primals)
        return pullback(results)

    avals = [x.aval for x in equation.invars]
    try:
        return jax.make_jaxpr(rule)(*avals, *(avals[i] for i in moving))
    except Exception as error:  # A rule may refuse, which matters only if it is ever used.
        return repr(error)


def self_contained(equation: jaxprs.Equation, variables: set[Any]) -> jaxprs.Equation:
    """Makes operands of those `variables` of the program which a JVP rule closes over.

    They would be gone by the time that it runs. The sampler of distrax's VonMises has such a rule.
    """
    if equation.primitive.name != "custom_jvp_call" or isinstance(
        rule := derivative(equation), str
    ):
        return equation
    closed = {i: x.val for i, x in enumerate(rule.consts) if isinstance(x, jax.core.Tracer)}
    if not closed or not all(isinstance(x, core.Var) and x in variables for x in closed.values()):
        return equation

    @jax.custom_jvp
    def call(operands: list[jax.Array], extra: list[jax.Array]) -> list[jax.Array]:
        return core.jaxpr_as_fun(equation.params["call_jaxpr"])(*operands)

    @call.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        constants = dict(enumerate(rule.consts)) | dict(zip(closed, primals[1], strict=True))
        inputs = [*constants.values(), *primals[0], *(tangents[0][i] for i in _moving(equation))]
        results = jax.core.eval_jaxpr(jaxprs.opened(rule.jaxpr), [], *inputs)
        return results[: len(equation.outvars)], results[len(equation.outvars) :]

    operands = [list(equation.invars), list(closed.values())]
    (whole,) = jax.make_jaxpr(call)(*([x.aval for x in group] for group in operands)).eqns
    return whole.replace(invars=[*operands[0], *operands[1]], outvars=equation.outvars)


def _moving(equation: jaxprs.Equation) -> list[int]:
    """The places of the operands that it can be differentiated by."""
    operands = list(enumerate(equation.invars))[equation.params["num_consts"] :]
    return [i for i, x in operands if _is_real(x.aval)]


def _is_real(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)
