"""Knowing that a function has not changed, without the milliseconds that tracing it takes.

That is possible only if all it can reach is immutable. Any other function is traced again.
"""

import dataclasses
import dis
import functools
import types
from collections.abc import Hashable
from typing import Any

import jax

_STATELESS = {"chex", "distrax", "jax", "jaxlib", "math", "numpyro", "optax", "pgjax"}
_PRYING = {"__import__", "eval", "exec", "globals", "id", "input", "open", "vars"}
_VALUES = (type(None), bool, int, str, jax.ShapeDtypeStruct, jax.sharding.Mesh)
_DEEPEST, _LARGEST_ARRAY = 12, 2**16  # A larger one is not worth keeping alive.


class _Mutable(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class _Same:
    """Equal for one object, which it keeps alive so that no other gets its address."""

    address: int
    kept: Any = dataclasses.field(compare=False)


def state_of(function: Any) -> Hashable | None:
    """Its code and all that it reads, or None if any of that could change unseen."""
    try:
        return _state(function, _DEEPEST)
    except _Mutable:
        return None


def _state(x: Any, depth: int) -> Any:
    kind = type(x)
    if kind in _VALUES:
        return kind, x
    if kind is float:
        return x.hex()
    if not depth:
        raise _Mutable
    if kind is types.FunctionType:
        return x.__code__, _state(_read_by(x), depth - 1)
    if kind is tuple or (isinstance(x, tuple) and _is_stateless(kind)):
        return kind, *(_state(item, depth - 1) for item in x)
    if kind is functools.partial:
        return kind, _state((x.func, x.args, *x.keywords.items()), depth)
    if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer):
        if x.size <= _LARGEST_ARRAY:
            return _Same(id(x), x)
    elif isinstance(x, types.ModuleType | type) and _is_stateless(x):
        return x
    raise _Mutable


def _is_stateless(x: Any) -> bool:
    """Whether a module, a class or a function is of a library that has no settings of its own."""
    name = x.__name__ if isinstance(x, types.ModuleType) else x.__module__
    return str(name).partition(".")[0] in _STATELESS


def _read_by(function: types.FunctionType) -> tuple[Any, ...]:
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable that has no value yet.
        raise _Mutable from None
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    found = function.__globals__
    if str(found.get("__name__")).partition(".")[0] in _STATELESS:
        return (*cells, *defaults)
    names = _global_names(function.__code__)
    if function.__dict__ or _PRYING.intersection(names):
        raise _Mutable
    return (*cells, *defaults, *(found.get(name) for name in names))


@functools.lru_cache(maxsize=256)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    """With those of the functions inside it. An import counts as a use of `__import__`."""
    names = [
        "__import__" if x.opname == "IMPORT_NAME" else x.argval
        for x in dis.get_instructions(code)
        if x.opname in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME")
    ]
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return (*names, *(name for x in inner for name in _global_names(x)))
