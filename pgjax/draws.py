"""The one place where an estimator is called, and held to its contract."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.arguments import (
    Estimator,
    PyTree,
    as_args,
    as_key,
    as_params,
    as_pytree,
    named_leaves,
    other_structure,
)


class Draws(NamedTuple):
    """An estimator's numbered draws. A draw's key depends on its number alone."""

    estimator: Estimator
    key: jax.Array
    params: PyTree
    args: tuple[Any, ...]

    @jax.jit
    def __call__(self, index: jax.Array) -> tuple[PyTree, PyTree]:
        return draw(self.estimator, jax.random.fold_in(self.key, index), self.params, self.args)


def make_draws(estimator: Estimator, key: Any, params: PyTree, args: Any) -> Draws:
    """Host arrays are copied now: once, and at the precision that the caller's thread has set."""
    draws = Draws(as_pytree(estimator), as_key(key), as_params(params), as_args(args))
    if all(isinstance(x, jax.Array) for x in jax.tree.leaves(draws)):
        return draws
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), draws)


def draw(
    estimator: Estimator, key: jax.Array, params: PyTree, args: tuple[Any, ...]
) -> tuple[PyTree, PyTree]:
    """Returns `(value, grad)` as arrays, where `grad` has the structure of `params`."""
    result = estimator(key, params, *args)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("An estimator must return a pair (value, grad), like jax.value_and_grad.")
    value, grad = jax.tree.map(jnp.asarray, tuple(result))
    got: object = jax.tree.structure(grad)
    if got != jax.tree.structure(params):
        raise other_structure("grad", grad, "params", params)
    for (name, g), p in zip(
        named_leaves("grad", grad).items(), jax.tree.leaves(params), strict=True
    ):
        if g.shape != p.shape:
            raise ValueError(f"The estimator's {name} has shape {g.shape}; params has {p.shape}.")
    return value, grad
