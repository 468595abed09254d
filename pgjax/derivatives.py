"""Refusing a derivative, and testing whether one is zero."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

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


def uneven(tree: PyTree) -> PyTree:
    """Weights from 1 to 3 with no pattern, under which changes of opposite sign do not cancel."""
    leaves, structure = jax.tree.flatten(tree)
    weights, first = [], 0
    for x in leaves:  # The fractions of n² times the golden ratio.
        n = jnp.arange(first, first := first + x.size, dtype=jnp.uint32).reshape(x.shape)
        weights.append(1 + (n * n * np.uint32(0x9E3779B9)).astype(x.dtype) * 2.0**-31)
    return jax.tree.unflatten(structure, weights)


def any_moves(grad: PyTree) -> jax.Array:
    """Whether a gradient is more than the rounding of zero."""
    return jnp.array([(jnp.abs(g) > 1e-6).any() for g in jax.tree.leaves(grad)]).any()
