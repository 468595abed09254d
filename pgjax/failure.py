"""How compiled code fails: its result is NaN, and a replay that reports to the host tells why."""

import functools
import itertools
import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.arguments import PyTree, named_leaves

# A callback takes its program off JAX's fast dispatch, so only replays hold any.
_replaying = jax.make_user_context(False)
_numbers, _one_replay = itertools.count(), threading.RLock()
_broken: list[tuple[int, str]] = []  # Each requirement's number and message.


def require(holds: jax.Array, message: str, **values: jax.Array) -> jax.Array:
    """Returns `holds`, and leaves `message`, formatted with `values`, for a replay to find."""
    if not _replaying.value:
        return holds
    # Unlike checkify, a callback works beside a batched loop, which many samplers have.
    report, like = (
        functools.partial(_report, next(_numbers), message),
        jax.ShapeDtypeStruct((), bool),
    )
    values = jax.lax.stop_gradient(values)
    return jax.pure_callback(report, like, holds, values, vmap_method="broadcast_all")


def _report(number: int, message: str, holds: jax.Array, values: PyTree) -> np.ndarray:
    found = np.asarray(holds)
    if not found.all():
        first = {name: np.asarray(x).flat[found.argmin()] for name, x in values.items()}
        _broken.append((number, message.format(**first)))
    return found


def nan_unless(ok: jax.Array, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.where(ok, x, jnp.nan), tree)


def spoiled_unless(ok: jax.Array, tree: PyTree) -> PyTree:
    """Like `nan_unless`, but as a product, so that derivatives are NaN too."""
    return jax.tree.map(lambda x: x * jnp.where(ok, 1, jnp.nan).astype(x.dtype), tree)


def replay(function: Callable[..., PyTree], *args: PyTree) -> tuple[str | None, PyTree]:
    """Returns the message of the first requirement that does not hold, and the result."""
    with _one_replay, _replaying(True):
        _broken.clear()
        result = jax.block_until_ready(jax.jit(lambda *args: function(*args))(*args))
        return min(_broken)[1] if _broken else None, result


def _checked_leaves(value: PyTree, grad: PyTree) -> dict[str, jax.Array]:
    """The gradient and the estimate of J. A container of metrics may hold what it likes."""
    checked = {"grad": grad, "value": value if isinstance(value, jax.Array) else None}
    return {k: x for name, tree in checked.items() for k, x in named_leaves(name, tree).items()}


def is_finite(value: PyTree, grad: PyTree) -> jax.Array:
    """Whether a draw succeeded."""
    return jnp.array(
        [jnp.isfinite(x.ravel()).all() for x in _checked_leaves(value, grad).values()]
    ).all()


def cause_of_failure(draw: Callable[..., tuple[PyTree, PyTree]], *args: PyTree) -> str | None:
    """Makes `draw(*args)` again, and says what is wrong with it, if anything."""
    message, result = replay(draw, *args)
    if message:
        return message
    for name, leaf in _checked_leaves(*result).items():
        if len(places := jnp.argwhere(~jnp.isfinite(leaf))):
            place = places[0].tolist()
            return (
                f"{name}{place or ''} is {leaf[tuple(place)]}, which is not finite. Look for NaN "
                "in params and args, an overflow, or the log or square root of zero."
            )
    return None
