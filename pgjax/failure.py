"""How compiled code fails: its result is NaN, and a replay under `checkify` tells why."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental import checkify

from pgjax.arguments import PyTree, named_leaves

# A check, even an inert one, takes its program off JAX's fast dispatch, so only replays hold any.
_replaying = jax.make_user_context(False)


def is_replaying() -> bool:
    return bool(_replaying.value)


def require(holds: jax.Array, message: str, **values: jax.Array) -> jax.Array:
    """Returns `holds`, and leaves `message`, formatted with `values`, for a replay to find."""
    if is_replaying():
        checkify.debug_check(holds, message, **values)
    return holds


def nan_unless(ok: jax.Array, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.where(ok, x, jnp.nan), tree)


def spoiled_unless(ok: jax.Array, tree: PyTree) -> PyTree:
    """Like `nan_unless`, but as a product, so that derivatives are NaN too."""
    return jax.tree.map(lambda x: x * jnp.where(ok, 1, jnp.nan).astype(x.dtype), tree)


def replay(function: Callable[..., PyTree], *args: PyTree) -> tuple[str | None, PyTree]:
    """Returns the message of the first requirement that does not hold, and the result."""
    with _replaying(True):
        error, result = jax.jit(checkify.checkify(function))(*args)
    message = error.get()
    return message and message.removesuffix(" (`check` failed)"), result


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
    try:
        message, result = replay(draw, *args)
    except ValueError:  # checkify refuses some programs, such as a vmap of a while_loop.
        message, result = None, draw(*args)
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
