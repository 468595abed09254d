"""Refusing a derivative, and testing whether one is zero."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree


def refusing_derivative(tree: PyTree, kind: type[Exception], message: str) -> PyTree:
    """Returns `tree`, and raises if it depends on anything that is being differentiated."""

    def refuse(primals: Any, tangents: Any) -> NoReturn:
        raise kind(message)

    identity = jax.custom_jvp(lambda tree: tree)
    identity.defjvp(refuse)
    return identity(tree)


def depends_on_params(tree: PyTree) -> bool:
    """Under `jax.jvp`, whether `tree` depends on what is being differentiated."""

    class Found(Exception):
        pass

    try:
        refusing_derivative(tree, Found, "")
    except Found:
        return True
    return False


def uneven(like: jax.Array) -> jax.Array:
    """Weights between 1 and 3, under which changes of opposite sign do not cancel."""
    return 2 + jnp.sin(jnp.arange(like.size, dtype=like.dtype)).reshape(like.shape)


def any_moves(grad: PyTree) -> jax.Array:
    """Whether a gradient is more than the rounding of zero."""
    return jnp.array([(jnp.abs(g) > 1e-6).any() for g in jax.tree.leaves(grad)]).any()
