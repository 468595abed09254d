"""Whether a program reads past the end of an array, which JAX answers with the last entry."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._core import jaxprs


def is_unguarded(equation: jaxprs.Equation) -> bool:
    """Whether it indexes with no `mode` that says what lies outside the array."""
    if equation.primitive.name == "gather":
        return equation.params["mode"] == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
    if equation.primitive.name != "dynamic_slice":
        return False
    # x[i] and x.at[i].get(mode="clip") trace alike. Only the calls that led here differ.
    traceback = equation.source_info.traceback
    calls: list[Any] = traceback.raw_frames()[0] if traceback else []
    return not any(code.co_qualname == "_IndexUpdateRef.get" for code in calls)


def reads_outside(compute: Callable[[], Any]) -> jax.Array:
    """Whether `compute()` does so, other than on purpose. Loops are not followed."""
    return _reads_outside(jax.make_jaxpr(compute)(), [])


def _reads_outside(program: Any, inputs: list[Any]) -> jax.Array:
    found = [jnp.array(False)]

    def watch(equation: jaxprs.Equation, operands: list[Any]) -> None:
        if equation.primitive.name == "cond":
            for i, branch in enumerate(equation.params["branches"]):
                found.append(_reads_outside(branch, operands[1:]) & (operands[0] == i))
        elif is_unguarded(equation):
            found.append(_is_outside(equation, *operands))

    jaxprs.evaluate(program, inputs, watch)
    return jnp.stack(found).any()


def _is_outside(equation: jaxprs.Equation, array: Any, *indices: Any) -> jax.Array:
    lasts = np.subtract(np.shape(array), equation.params["slice_sizes"])
    if equation.primitive.name == "gather":
        lasts = lasts[list(equation.params["dimension_numbers"].start_index_map)]
        starts = jnp.asarray(indices[0], jnp.int32)
    else:
        starts = jnp.array(indices, jnp.int32)
    return ((starts < 0) | (starts > np.array(lasts, np.int32, ndmin=starts.ndim))).any()
