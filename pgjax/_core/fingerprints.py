"""What makes two traced programs the same, whichever Python functions they came from."""

import dataclasses
import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from pgjax._core import jaxprs
from pgjax._core.indexing import is_unguarded
from pgjax._core.rules import CALLS, derivative

_known: weakref.WeakKeyDictionary[Any, "Fingerprint"] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Equal for programs that compute alike, and whose first derivatives do too."""

    digest: int
    parts: tuple[Hashable, ...]

    def __hash__(self) -> int:
        return self.digest


def fingerprint(program: Any, *, rules: bool = True) -> Fingerprint:
    """Of a jaxpr, open or closed. Without `rules`, custom derivatives are passed over."""
    if rules and program in _known:  # A jitted function gives the same object at every call.
        return _known[program]
    jaxpr = getattr(program, "jaxpr", program)
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    numbers: dict[Any, Hashable] = {x: i for i, x in enumerate(inputs)}

    def name(x: Any) -> Hashable:
        return (x.aval, contents(x.val)) if isinstance(x, core.Literal) else numbers[x]

    parts: list[Hashable] = [*(x.aval for x in inputs), _frozen(getattr(program, "consts", ()))]
    for equation in jaxpr.eqns:
        settings = _settings(equation, rules), is_unguarded(equation), equation.ctx
        parts.append((equation.primitive, *map(name, equation.invars), settings))
        numbers.update({x: (len(parts), i) for i, x in enumerate(equation.outvars)})
    whole = (*parts, *map(name, jaxpr.outvars))
    result = Fingerprint(hash(whole), whole)
    if rules:
        _known[program] = result
    return result


def contents(array: Any) -> bytes:
    """An array's bytes, or their digest if they are many."""
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            array = jax.random.key_data(array)
    data = np.asarray(array).tobytes()
    return data if len(data) <= 64 else hashlib.blake2b(data).digest()


def _settings(equation: jaxprs.Equation, rules: bool) -> Hashable:
    if equation.primitive.name not in CALLS:
        return _frozen(equation.params, rules)
    # The rule is new at every trace, so what it computes stands for it.
    rule = _frozen(derivative(equation), rules=False) if rules else None
    return _frozen(equation.params["call_jaxpr"], rules), rule


def _frozen(x: Any, rules: bool = True) -> Hashable:
    if isinstance(x, core.Jaxpr | core.ClosedJaxpr):
        return fingerprint(x, rules=rules)
    if isinstance(x, dict):
        return tuple((name, _frozen(item, rules)) for name, item in x.items())
    if isinstance(x, tuple | list):
        return tuple(_frozen(item, rules) for item in x)
    if isinstance(x, jax.core.Tracer):
        return object()
    if isinstance(x, float | np.generic) or hasattr(x, "__array__"):  # NaN is not equal to itself.
        return np.shape(x), contents(x)
    return x if isinstance(x, Hashable) else object()
