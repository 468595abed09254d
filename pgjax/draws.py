"""The one place where an estimator is called, and held to its contract."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from pgjax._core.compiling import Jit
from pgjax._core.signatures import Signature
from pgjax._core.tracing import on_device, trace, unplaced
from pgjax.arguments import (
    Estimator,
    PyTree,
    any_traced,
    as_args,
    as_function,
    as_key,
    as_params,
    key_shape,
    named_leaves,
    other_structure,
    widened,
)
from pgjax.backend import aimed_at
from pgjax.failure import require, spoiled_unless


class Test(Protocol):
    """Tests by sampling what an estimator assumes. It is a pytree, and flags each cause."""

    @property
    def causes(self) -> tuple[str, ...]: ...

    def faults(
        self, key: jax.Array, params: PyTree, args: PyTree, grad: PyTree, draws: jax.Array
    ) -> jax.Array:
        """With an effort that suits a mean of so many draws. `grad` is a hint of where to look."""

    def now_and_then(self, key: jax.Array, params: PyTree, args: PyTree, grad: PyTree) -> jax.Array:
        """The same for a single draw. Most keys pass untested."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """An estimator for params and args of given shapes, with the user's functions in it traced."""

    draw: Estimator  # A pytree. It takes params in at least single precision.
    test: Test | None = None  # None if nothing is in doubt.

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[PyTree, PyTree]:
        return _tested_draw(self, key, params, args)


@Jit
def _tested_draw(
    reading: Reading, key: jax.Array, params: PyTree, args: PyTree
) -> tuple[PyTree, PyTree]:
    wide, test = jax.tree.map(widened, params), reading.test
    drawn = reading.draw(key, wide, *args)
    if test is not None:
        faults = test.now_and_then(key, wide, args, drawn[1])
        valid = [require(~faults[i], cause) for i, cause in enumerate(test.causes)]
        drawn = spoiled_unless(jnp.array(valid).all(), drawn)
    return drawn[0], jax.tree.map(lambda g, p: g.astype(p.dtype), drawn[1], params)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BuiltEstimator:
    """What a builder returns. It reads the user's functions at its first draw of each shape.

    Attributes:
        episodes: How many a draw has, if it is a policy gradient.
    """

    description: str
    read: Callable[[PyTree, tuple[Any, ...]], Reading]  # From the shapes of params and args.
    episodes: int | None = None
    _readings: dict[Signature, Reading] = dataclasses.field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return self.description

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[PyTree, PyTree]:
        params = as_params(params)
        with aimed_at(None, params):
            return self.reading(params, args)(as_key(key), params, *args)

    def reading(self, params: PyTree, args: tuple[Any, ...]) -> Reading:
        signature = Signature.of((params, args))
        if known := self._readings.get(signature):
            return known
        with unplaced():
            reading = self.read(*signature.shapes())
        if not any_traced(reading):  # A tracer must not outlive its trace.
            self._readings[signature] = reading = on_device(reading)
        return reading


def read(estimator: Estimator, params: PyTree, args: tuple[Any, ...]) -> Reading:
    """Reads any estimator. One of the user's own is traced each time, to see it as it is now."""
    if isinstance(estimator, Reading):
        return estimator
    if isinstance(estimator, BuiltEstimator):
        return estimator.reading(params, args)

    def checked(key: jax.Array, params: PyTree, *args: Any) -> tuple[PyTree, PyTree]:
        return draw(estimator, key, params, args)

    with unplaced():
        shapes = Signature.of((params, *args)).shapes()
        return Reading(trace("The estimator", checked, key_shape(), *shapes))


class Draws(NamedTuple):
    """An estimator's numbered draws. A draw's key depends on its number alone."""

    reading: Reading
    key: jax.Array
    params: PyTree
    args: tuple[Any, ...]

    def __call__(self, index: jax.Array) -> tuple[PyTree, PyTree]:
        return _numbered(self, index)


@Jit
def _numbered(draws: Draws, index: jax.Array) -> tuple[PyTree, PyTree]:
    params = jax.tree.map(widened, draws.params)
    return draws.reading.draw(jax.random.fold_in(draws.key, index), params, *draws.args)


def make_draws(estimator: Estimator, key: Any, params: PyTree, args: Any) -> Draws:
    key, params, args = as_key(key), as_params(params), as_args(args)
    return on_device(Draws(read(estimator, params, args), key, params, args))


def draw(
    estimator: Estimator, key: jax.Array, params: PyTree, args: tuple[Any, ...]
) -> tuple[PyTree, PyTree]:
    """Returns `(value, grad)` as arrays, where `grad` has the structure of `params`."""
    result = as_function(estimator)(key, params, *args)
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
