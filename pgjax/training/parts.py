"""Replacing the parts of an Optax optimiser, however it was put together.

An optimiser is a nest of closures, so a part is known by the code of its `update`, and its settings
are the variables that it closes over. The optimiser that was given is left as it is.
"""

import copy
import operator
import types
from collections.abc import Callable
from typing import Any, TypeAlias

Update: TypeAlias = Callable[..., tuple[Any, Any]]
"""`update(updates, state, params, **extras) -> (updates, state)`."""


def settings_of(function: Any) -> dict[str, Any]:
    """The variables that a function closes over."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def with_settings(function: Any, **changes: Any) -> Any:
    """A copy of a function that closes over other values."""
    cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
    closure = tuple(types.CellType(changes[name]) if name in changes else c for name, c in cells)
    changed = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, closure
    )
    changed.__kwdefaults__ = function.__kwdefaults__
    return changed


def map_parts(change: Callable[[Any], Any], node: Any, path: tuple[int, ...] = ()) -> Any:
    """Applies `change` to each function that `node` holds, innermost first.

    Whatever holds no changed function is returned itself, and not a copy.
    """
    if id(node) in path:
        return node

    def visit(child: Any) -> Any:
        return map_parts(change, child, (*path, id(node)))

    def changes(children: dict[Any, Any]) -> dict[Any, Any]:
        return {name: new for name, old in children.items() if (new := visit(old)) is not old}

    if isinstance(node, types.FunctionType):
        changed = changes(settings_of(node))
        return change(with_settings(node, **changed) if changed else node)
    if isinstance(node, types.MethodType):
        owner = visit(node.__self__)
        return node if owner is node.__self__ else types.MethodType(node.__func__, owner)
    if isinstance(node, tuple | list):
        items = [*map(visit, node)]
        same = all(map(operator.is_, items, node))
        return node if same else getattr(node, "_make", type(node))(items)
    if isinstance(node, dict):
        return node | changed if (changed := changes(node)) else node
    wraps = hasattr(node, "init") and hasattr(node, "update")  # As optax.MultiSteps does.
    if wraps and (changed := changes(getattr(node, "__dict__", {}))):
        node = copy.copy(node)
        vars(node).update(changed)
    return node
