"""Arguments as users write them, turned into the one form that the rest of pgjax takes."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

PyTree: TypeAlias = Any
Estimator: TypeAlias = Callable[..., tuple[PyTree, PyTree]]
"""A pure function `(key, params, *args) -> (value, grad)`."""

MAX_COUNT = 2**30
"""The most episodes, steps or draws: twice as many still fit a device's 32-bit counter."""


def as_count(name: str, value: Any, *, least: int = 1) -> int:
    """Returns a whole number, such as `64` or `1e4`, as an int."""
    if type(value) is int and least <= value <= MAX_COUNT:
        return value
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf" or number != np.floor(number):
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    if not least <= number <= MAX_COUNT:
        raise ValueError(f"{name} must be between {least} and {MAX_COUNT:,}, not {value!r}.")
    return int(number)


def as_floating(x: Any) -> jax.Array:
    """Returns a JAX array that keeps its dtype if that is floating, and is never weakly typed."""
    if isinstance(x, jax.Array) and x.dtype == np.float32 and not x.weak_type:
        return x  # The usual case, ten times faster than through the conversions below.
    if callable(x):
        raise TypeError(
            f"Expected arrays, but found {x!r:.60}. Split a model into its arrays and the rest, "
            "with equinox.partition or nnx.split."
        )
    array = jnp.asarray(x)
    if jnp.iscomplexobj(array):
        raise TypeError("Complex numbers are not supported. Pass their real and imaginary parts.")
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float)
    return array.astype(array.dtype) if array.weak_type else array


def as_params(params: PyTree) -> PyTree:
    """Makes every leaf a floating array, which is all that JAX differentiates."""
    return jax.tree.map(as_floating, params)


def has_critic(params: PyTree) -> bool:
    """Whether params is laid out for `actor_critic`."""
    return isinstance(params, Mapping) and set(params) == {"policy", "critic"}


def widened(x: Any) -> jax.Array:
    """Returns `x` in at least single precision: half precision is too coarse for sums."""
    array = as_floating(x)
    return array if array.dtype.itemsize >= 4 else array.astype(jnp.float32)


def as_args(args: Any) -> tuple[Any, ...]:
    """Returns an estimator's trailing arguments. A bare array would be unpacked row by row."""
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}. Write args=(x,).")
    return tuple(args)


def as_key(key: Any) -> jax.Array:
    """Returns one typed key, given a typed or a legacy one."""
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    if not (isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise TypeError(f"key must come from jax.random.key(seed), but it is {key!r:.60}.")
    if key.ndim:
        raise ValueError(f"key must be one key, not {key.shape} of them. Batch with jax.vmap.")
    return key


def named_leaves(name: str, tree: PyTree) -> dict[str, Any]:
    """Returns each leaf under the expression that reaches it, such as `grad['w']`."""
    return {name + jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(tree)}


def other_structure(name: str, tree: PyTree, like_name: str, like: PyTree) -> ValueError:
    """The error for a tree whose structure is not that of `like`. It names the leaves at fault."""
    got, wanted = named_leaves("", tree), named_leaves("", like)
    missing = [f"{like_name}{path} is missing from {name}" for path in wanted if path not in got]
    extra = [f"{name}{path} is not in {like_name}" for path in got if path not in wanted]
    containers = f"{jax.tree.structure(tree)} is not {jax.tree.structure(like)}"
    faults = "; ".join(missing[:2] + extra[:2]) or containers
    return ValueError(f"{name} and {like_name} differ in structure: {faults}.")


def any_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` in a form that can be passed to a jitted function.

    A pytree of arrays passes as it is, so that only its shapes are compiled in.
    """
    if not callable(function):
        raise TypeError(f"Expected a function, but got {type(function).__name__}.")
    if all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(function)):
        return function
    return jax.tree_util.Partial(function)


def is_list_of_numbers(x: Any) -> bool:
    """Whether `x` is an array that was written as lists."""
    return (
        isinstance(x, list | tuple)
        and all(isinstance(item, int | float | np.number) or is_list_of_numbers(item) for item in x)
        and len(x) > 0
    )
