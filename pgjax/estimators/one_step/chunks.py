"""A mean over chunks of samples, whose gradient is gathered in the same loop.

Each chunk fits the cache and is differentiated at once, so memory does not grow with the samples.
What the chunks share, such as an encoder, is computed and pulled back only once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from pgjax._core.jumps import Change, Dependence, follow
from pgjax.arguments import PyTree
from pgjax.derivatives import refusing_derivative
from pgjax.estimators.one_step.noise import Chunks, Noise


class Surrogate(NamedTuple):
    """A function of a chunk's noise whose mean has the value and the gradient of the objective.

    Attributes:
        of: `(noise, memory) -> (value, memory)`. It closes over all that depends on params.
        memory: What earlier chunks hand on, at its start.
        continuous: Whether the samples are, so that a kink adds to the second derivative.
        twice: Whether its second derivatives are otherwise right.
    """

    of: Callable[[Noise, PyTree], tuple[jax.Array, PyTree]]
    memory: PyTree
    continuous: bool = True
    twice: bool = True


def running_mean(old: PyTree, new: PyTree, index: jax.Array) -> PyTree:
    """The mean of chunks 0 to `index`. Unlike a sum, it never outgrows what is added to it."""
    return jax.tree.map(lambda a, b: a + (b - a) / (index + 1).astype(a.dtype), old, new)


def mean_over_chunks(
    surrogate: Surrogate, sampling: type[Noise], seed: jax.Array, chunks: Chunks
) -> jax.Array:
    first = (seed, jnp.int32(0), surrogate.memory)
    chunk, shared = jax.closure_convert(
        lambda seed, index, memory: surrogate.of(sampling(seed, index, chunks), memory), *first
    )

    def average(step: Callable[..., tuple[PyTree, PyTree]], shapes: PyTree) -> PyTree:
        def add(index: jax.Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            result, memory = step(seed, jnp.int32(index), carry[1])
            return running_mean(carry[0], result, index), memory

        if chunks.number == 1:
            return step(*first)[0]
        start = (jax.tree.map(jnp.zeros_like, shapes), surrogate.memory)
        return jax.lax.fori_loop(0, chunks.number, add, start)[0]

    @jax.custom_jvp
    def mean(*shared: jax.Array) -> jax.Array:
        return average(lambda *x: chunk(*x, *shared), jax.eval_shape(chunk, *first, *shared)[0])

    def derivative(shared: tuple[jax.Array, ...], tangents: Any) -> tuple[jax.Array, jax.Array]:
        moving = {i: shared[i] for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)}

        @jax.jit  # Traced once, both to be read and to be run.
        def step(moving: dict[int, jax.Array], *inputs: PyTree) -> tuple[PyTree, PyTree]:
            (value, memory), grads = jax.value_and_grad(
                lambda moving: chunk(*inputs, *(dict(enumerate(shared)) | moving).values()),
                has_aux=True,
            )(moving)
            return (value, grads), memory

        program, (shapes, _) = jax.make_jaxpr(step, return_shape=True)(moving, *first)
        result = average(lambda *x: step(moving, *x), shapes)
        value, grads = _guarded(result, program.jaxpr, surrogate)
        terms = ((grads[i] * tangents[i]).sum().astype(value.dtype) for i in moving)
        return value, sum(terms, jnp.zeros_like(value))

    mean.defjvp(derivative, symbolic_zeros=True)
    return mean(*shared)


def _guarded(result: tuple[jax.Array, PyTree], jaxpr: Any, surrogate: Surrogate) -> PyTree:
    """Refuses the derivative of a value and a gradient, unless that would be unbiased."""
    count = len(result[1])
    inputs = [Dependence(change=Change.SMOOTH)] * count
    inputs += [Dependence(surrogate.continuous)] * (len(jaxpr.invars) - count)
    if not surrogate.twice:
        cause = "its samples would stay behind as params move. Use score_function or pathwise."
    elif any(x.change.may_jump for x in follow(jaxpr, inputs)[: 1 + count]):
        cause = (
            "f or the density has a kink, such as abs, relu or where, at a place that depends on "
            "both params and the sample, and JAX would miss its curvature. Use a smooth function, "
            "or score_function if the kink is in x alone."
        )
    else:
        return result
    return refusing_derivative(result, TypeError, f"This draw cannot be differentiated: {cause}")
