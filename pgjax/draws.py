"""The one place where an estimator is called, and held to its contract."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.arguments import Estimator, PyTree, as_args, as_key, as_params, as_pytree, named_leaves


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
    return Draws(as_pytree(estimator), as_key(key), as_params(params), as_args(args))


def draw(
    estimator: Estimator, key: jax.Array, params: PyTree, args: tuple[Any, ...]
) -> tuple[PyTree, PyTree]:
    """Returns `(value, grad)` as arrays, where `grad` has the structure of `params`."""
    result = estimator(key, params, *args)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("An estimator must return a pair (value, grad), like jax.value_and_grad.")
    value, grad = jax.tree.map(jnp.asarray, tuple(result))
    got: object = jax.tree.structure(grad)
    if got != (expected := jax.tree.structure(params)):
        raise ValueError(f"The estimator's grad has the structure {got}; params has {expected}.")
    for (name, g), p in zip(
        named_leaves("grad", grad).items(), jax.tree.leaves(params), strict=True
    ):
        if g.shape != p.shape:
            raise ValueError(f"The estimator's {name} has shape {g.shape}; params has {p.shape}.")
    return value, grad
