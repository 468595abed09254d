"""Where a program jumps as params change, which automatic differentiation does not see.

∇ E[g] = E[∇g] fails if g jumps at a place that depends on both params and a continuous sample.
This follows both dependencies through a traced program.
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from pgjax._core import jaxprs, rules

_ROUNDINGS = {"floor", "ceil", "round", "sign"}
_CALLS = {*rules.CALLS, "jit", "closed_call", "checkpoint", "remat2"}
_SUMS = {"add", "add_any", "reduce_sum", "broadcast_in_dim", "reshape", "squeeze", "transpose"}
_LINEAR = _SUMS | {"sub", "neg", "convert_element_type", "copy", "concatenate"}
_SCALINGS = {"mul", "div", "dot_general"}
_CONTINUOUS = _LINEAR | {
    *("mul", "dot_general", "conv_general_dilated", "square", "sqrt", "abs", "max", "min", "clamp"),
    *("exp", "expm1", "log", "log1p", "logistic", "tanh", "sin", "cos", "erf", "lgamma"),
    *("reduce_max", "reduce_min", "reduce_prod", "cumsum", "select_n", "gather", "dynamic_slice"),
    *("slice", "split", "stack", "unstack", "pad", "rev", "scatter-add", "dynamic_update_slice"),
}


class Change(enum.Enum):
    """How a value changes with params."""

    NONE = enum.auto()
    SMOOTH = enum.auto()
    STEP = enum.auto()  # It is constant but for jumps.
    JUMP = enum.auto()  # A step plus something smooth.
    UNKNOWN = enum.auto()  # Made from steps, which may cancel, as in where(x > 0, x, 0).

    @property
    def surely_jumps(self) -> bool:
        return self in (Change.STEP, Change.JUMP)

    @property
    def may_jump(self) -> bool:
        return self not in (Change.NONE, Change.SMOOTH)


class Dependence(NamedTuple):
    random: bool = False
    change: Change = Change.NONE
    positive: bool = False  # Then its sign is no step. `logsumexp` takes that of its sum.
    doubtful: bool = False  # It may jump with no step in sight, as x / |x| does.

    @property
    def continuous(self) -> bool:
        """Whether it surely is, in params."""
        return not (self.change.may_jump or self.doubtful)


def follow(jaxpr: core.Jaxpr, inputs: Sequence[Dependence]) -> list[Dependence]:
    """Returns how each output depends on the noise and on params, given that of each input."""
    known: dict[Any, Dependence] = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(x: Any) -> Dependence:
        return known.get(x, Dependence()) if isinstance(x, core.Var) else Dependence()

    for equation in jaxpr.eqns:
        operands = list(map(read, equation.invars))
        if equation.primitive.name in _CALLS:
            results = follow(next(core.jaxprs_in_params(equation.params)), operands)
            if equation.primitive.name in rules.CALLS:  # The rule may allow for a rounding.
                results = [
                    x._replace(change=Change.UNKNOWN) if x.change.may_jump else x for x in results
                ]
        else:
            random, name = any(x.random for x in operands), equation.primitive.name
            positive = name == "exp" or (name in _SUMS and all(x.positive for x in operands))
            doubtful = any(x.doubtful for x in operands) or _is_doubtful(equation, operands)
            results = [
                Dependence(random, _change(equation, output, operands), positive, doubtful)
                for output in equation.outvars
            ]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _is_doubtful(equation: core.JaxprEqn, operands: list[Dependence]) -> bool:
    name = equation.primitive.name
    if name in _CONTINUOUS or (name == "integer_pow" and equation.params["y"] >= 0):
        return False
    risky = [x for x in operands[1:] if not x.positive] if name == "div" else operands
    return any(x.random for x in risky) and any(x.change != Change.NONE for x in risky)


def _change(equation: core.JaxprEqn, output: Any, operands: list[Dependence]) -> Change:
    name, random = equation.primitive.name, any(x.random for x in operands)
    changes: list[Change] = [x.change for x in operands if x.change != Change.NONE]
    if not changes or name == "stop_gradient":
        return Change.NONE
    if set(changes) == {Change.STEP}:
        return Change.STEP
    if _is_step(equation, output):
        # Without noise it is flat at almost all params. So is a test for NaN, or for one value.
        alone = len(changes) == 1 or len(set(map(id, equation.invars))) == 1
        guard = name == "is_finite" or (name in ("eq", "ne") and alone)
        guard |= name == "ge" and operands[0].positive and _is_zero(equation.invars[1])
        return Change.STEP if random and not guard else Change.NONE
    if set(changes) == {Change.SMOOTH}:
        inside = (_is_step(e, x) for e in jaxprs.nested([equation]) for x in e.outvars[:1])
        doubtful = name == "rem" or any(inside)  # A loop or a branch is not followed.
        return Change.UNKNOWN if random and doubtful else Change.SMOOTH
    linear = name in _LINEAR or (name in _SCALINGS and len(changes) == 1)
    alone = sum(change.may_jump for change in changes) == 1  # Two may cancel.
    return Change.JUMP if linear and alone and Change.UNKNOWN not in changes else Change.UNKNOWN


def _is_zero(x: Any) -> bool:
    return isinstance(x, core.Literal) and not np.any(x.val)


def _is_step(equation: core.JaxprEqn, output: Any) -> bool:
    """Whether it turns real numbers into whole numbers or truth values."""

    def real(x: Any) -> bool:
        return jnp.issubdtype(getattr(x.aval, "dtype", bool), jnp.inexact)

    if equation.primitive.name in ("scan", "while", "cond", *_CALLS):
        return False
    whole = equation.primitive.name in _ROUNDINGS or not real(output)
    return whole and any(map(real, equation.invars))
