"""The two functions behind E[f(params, x)], x ~ distribution(params), held to their contract."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pgjax._core import jaxprs
from pgjax._core.tracing import Traced, trace_by_params
from pgjax.arguments import PyTree, widened
from pgjax.backend import room
from pgjax.distributions import Normal, adapter, all_probs
from pgjax.distributions.variables import Opaque, Variable, variables
from pgjax.failure import require

Function = Callable[..., Any]


def read_distribution(
    distribution: Function,
    params: PyTree,
    args: tuple[Any, ...],
    *,
    pathwise: bool = False,
    coupled_key: jax.ShapeDtypeStruct | None = None,
) -> Traced:
    """Traces it as a function `(params, *args) -> Variable`, with the options of `variables`."""

    def checked(params: PyTree, *args: Any) -> Any:
        if not adapter.is_distribution(q := distribution(params, *args)):
            raise TypeError(
                "distribution(params) must return one distribution, such as pgjax.Normal or any of "
                f"distrax or NumPyro, not {type(q).__name__}. distrax.Joint combines several."
            )
        return q

    def variable(params: PyTree, *args: Any) -> Variable:
        return variables(
            lambda params: checked(params, *args),
            params,
            pathwise=pathwise,
            coupled_key=coupled_key,
        )

    return trace_by_params("The distribution", variable, params, *args)


def read_function(
    name: str, f: Function, params: PyTree, x: PyTree, args: tuple[Any, ...], batch: tuple[int, ...]
) -> Traced:
    """Traces a function of one sample like `x`, whose leading independent axes are `batch`."""

    def checked(params: PyTree, x: PyTree, *args: Any) -> jax.Array:
        try:
            result = f(params, x, *args)
        except TypeError as error:
            error.add_note(f"{name} is called as {name}(params, x, *args), for one sample.")
            raise
        if not jax.tree_util.all_leaves([result]):
            raise TypeError(f"{name} must return one array, not {type(result).__name__}.")
        if (result := widened(result)).shape != batch[: result.ndim] or not result.size:
            choices = " or ".join(str(batch[:rank]) for rank in range(len(batch) + 1))
            raise ValueError(
                f"{name} returned shape {result.shape} for one sample, but must return "
                f"{choices}: a scalar, or one value for each index of the distribution's leading "
                "independent axes."
            )
        return result

    return trace_by_params(name, checked, params, x, *args)


class Integrand:
    """A function and a variable, at given params and args.

    Attributes:
        native: What `q` draws, if that is one of pgjax's public distributions.
        rows: The shape of the function's value: () or some leading axes of `q`.
        size: The largest array that one sample leads to.
    """

    def __init__(
        self, f: Traced, q: Variable, params: PyTree, args: tuple[Any, ...], name: str = "f"
    ) -> None:
        self.f, self.q, self.params, self.args, self.name = f, q, params, args, name
        self.native, self.rows = None if isinstance(q.base, Opaque) else q.base, f.shapes.shape
        self._callbacks = jaxprs.callbacks(f.program.jaxpr)

    @functools.cached_property
    def size(self) -> int:
        program = jax.make_jaxpr(self.__call__)(example := self.q.value.shapes)
        sizes = [x.size for x in jax.tree.leaves(example)]
        return max(jaxprs.largest(jaxprs.after_inputs(program.jaxpr)), *sizes)

    def __call__(self, x: PyTree) -> jax.Array:
        """The function's value at one sample, with one entry for each row."""
        return self.at(self.params, x)

    def at(self, params: PyTree, x: PyTree) -> jax.Array:
        return self.f(params, x, *self.args).reshape(self.num_rows)

    @property
    def num_rows(self) -> int:
        return math.prod(self.rows)

    @functools.cached_property
    def _batches(self) -> bool:
        """False for a callback that has not said how to."""
        return all(call.params.get("vmap_method", True) for call in self._callbacks)

    def over(self, samples: PyTree) -> jax.Array:
        """The values at samples along axis 0, as `by_sample` shapes them."""
        values = jax.vmap(self)(samples) if self._batches else jax.lax.map(self, samples)
        return self.by_sample(values)

    def by_sample(self, x: jax.Array) -> jax.Array:
        """Reshapes to [samples, rows], or for one row to [samples], which a CPU sums far faster."""
        return x.reshape(len(x), *self.row_axis)

    @property
    def row_axis(self) -> tuple[int, ...]:
        return (self.num_rows,) if self.num_rows > 1 else ()

    def map(self, function: Function, count: int, *, samples: int = 1) -> PyTree:
        """Stacks `function(i)` for i < count, where each call evaluates so many samples."""
        batch = min(room() // (samples * self.size), count) if self._batches else 1
        if batch <= 1:
            return jax.lax.map(function, jnp.arange(count, dtype=jnp.int32))
        # Whole batches, since a remainder would compile the function a second time.
        indices = jnp.minimum(jnp.arange(-(-count // batch) * batch, dtype=jnp.int32), count - 1)
        return jax.tree.map(lambda y: y[:count], jax.lax.map(function, indices, batch_size=batch))

    def by_row(self, x: jax.Array, *, trailing: int = 0) -> jax.Array:
        """Reshapes an array with one entry for each variable, to [rows, variables, ...]."""
        return x.reshape(self.num_rows, -1, *x.shape[x.ndim - trailing :])

    def require_valid(self) -> jax.Array:
        """Requires parameters that define a distribution, where they can be read."""
        if self.native is None:
            return jnp.array(True)
        if isinstance(own := self.native, Normal):
            scale = own.parameters()[1]
            return require(
                (scale > 0).all(),
                "A Normal's scale must be positive, but is {scale}. Try the exponential of a log.",
                scale=scale.min(),
            )
        return require(
            (all_probs(own) >= 0).all(),
            "A probability is negative, above 1 or NaN. Look for NaN or +inf in params, or a "
            "variable whose every category is masked.",
        )

    def require_own_rows(self, key: jax.Array) -> jax.Array:
        """Requires that a row's value stays the same when some other rows are drawn again."""
        if self.num_rows == 1 or self._callbacks:  # A simulator may have noise of its own.
            return jnp.array(True)
        keys = jax.random.split(key, 3)
        pair = jax.vmap(self.q.sample)(keys[:2])
        kept = jax.random.bernoulli(keys[2], shape=self.rows)

        def mixed(x: jax.Array) -> jax.Array:
            mask = jnp.expand_dims(kept, range(kept.ndim, x.ndim - 1))
            return jnp.stack([x[0], jnp.where(mask, x[0], x[1])])

        before, after = jax.lax.map(self, jax.tree.map(mixed, pair))  # One program rounds alike.
        change = jnp.abs(after - before)
        crossed = kept.ravel() & (change > 1e-3 * change.max() + 1e-6 * jnp.abs(before))
        return require(
            ~crossed.any(),
            f"Entry {{row}} of {self.name} depends on the samples of other rows, so crediting it "
            "to its own row would bias the gradient. Return the sum over the rows.",
            row=crossed.argmax(),
        )
