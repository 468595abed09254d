"""Arguments as users write them, turned into the one form that the rest of pgjax takes."""

import functools
import re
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

THREEFRY = "threefry2x32"
_SPLIT = "nnx.split(model, nnx.Param, ...)"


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
            f"Expected arrays, but found {x!r:.60}. Split a model into its weights and the rest, "
            f"with equinox.partition or {_SPLIT}."
        )
    array = jnp.asarray(x)
    if jnp.iscomplexobj(array):
        raise TypeError("Complex numbers are not supported. Pass their real and imaginary parts.")
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float)
    return array.astype(array.dtype) if array.weak_type else array


def as_params(params: PyTree) -> PyTree:
    """Makes every leaf a floating array, which is all that JAX differentiates."""
    leaves, structure = jax.tree.flatten(params)
    _require_weights(structure)
    return jax.tree.unflatten(structure, map(as_floating, leaves))


@functools.lru_cache(maxsize=16)
def _require_weights(structure: Any) -> None:
    """Flax keeps running means and random streams beside the weights. Neither is to be trained."""
    if found := re.search(r"\b(BatchStat|RngKey|RngCount)\b|'batch_stats'", str(structure)):
        raise TypeError(
            f"params holds Flax's {found[0]}, which is state and not a weight. Close over it, and "
            f"pass only the weights: those of {_SPLIT}, or Linen's variables['params']."
        )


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
    """Returns one typed Threefry key, given a typed or a legacy key of any generator.

    Only Threefry gives a key the same numbers in a batch as alone, and on every device.
    """
    if (dtype := getattr(key, "dtype", None)) == key_shape().dtype and not key.shape:
        return key  # The usual case.
    if dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key, impl=THREEFRY if len(key) == 2 else "rbg")
    if not (isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise TypeError(f"key must come from jax.random.key(seed), but it is {key!r:.60}.")
    if key.ndim:
        raise ValueError(f"key must be one key, not {key.shape} of them. Batch with jax.vmap.")
    if key.dtype == key_shape().dtype:
        return key
    words = jax.random.key_data(key).ravel()
    seed = jax.random.wrap_key_data(jnp.zeros(2, jnp.uint32), impl=THREEFRY)
    return functools.reduce(jax.random.fold_in, words, seed)


@functools.cache
def key_shape() -> jax.ShapeDtypeStruct:
    """That of the keys which a user's functions are given."""
    return jax.ShapeDtypeStruct((), jax.eval_shape(any_key).dtype)


def any_key() -> jax.Array:
    return jax.random.key(0, impl=THREEFRY)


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


def is_tracing(inputs: PyTree) -> bool:
    """Whether what is computed from these would be traced. Under `jit` even a constant is."""
    return any_traced((inputs, _constant()))


@jax.jit
def _constant() -> jax.Array:
    return jnp.int32(0)


def as_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """If it is a pytree, such as a `Partial`, its NumPy arrays become JAX's when it is called."""
    if not callable(function):
        raise TypeError(f"Expected a function, but got {type(function).__name__}.")
    if not any(isinstance(x, np.ndarray) for x in jax.tree.leaves(function)):
        return function
    return lambda *args: jax.tree.map(
        lambda x: jnp.asarray(x) if isinstance(x, np.ndarray) else x, function
    )(*args)


def is_list_of_numbers(x: Any) -> bool:
    """Whether `x` is an array that was written as lists."""
    return (
        isinstance(x, list | tuple)
        and all(isinstance(item, int | float | np.number) or is_list_of_numbers(item) for item in x)
        and len(x) > 0
    )
