"""E[f(x)] = Σ_x q(x) f(x), summed over every outcome of a small discrete distribution."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax import adapter
from pgjax.arguments import PyTree, any_traced, as_args, as_params, as_pytree
from pgjax.distributions import Normal, all_probs, given_probs
from pgjax.failure import cause_of_failure, is_finite, require, spoiled_unless
from pgjax.integrand import Function, Integrand

MAX_OUTCOMES = 2**24


class Expectation(NamedTuple):
    """An exact value and its gradient. `check` takes it as the reference."""

    value: jax.Array
    grad: PyTree


def exact_expectation(
    f: Function, distribution: Function, params: PyTree, *, args: tuple[Any, ...] = ()
) -> Expectation:
    """Computes E[f(params, x, *args)] and its gradient by enumeration, at JAX's precision.

    The arguments are those of `score_function`. If `f` has one value for each row, only the
    outcomes of one row are enumerated. It works under `jit`, `vmap` and `jacfwd`.
    """
    inputs = (as_pytree(f), as_pytree(distribution), as_params(params), as_args(args))
    result = _value_and_grad(*inputs)
    if not any_traced(result) and not is_finite(*result):
        raise ValueError(cause_of_failure(_value_and_grad, *inputs))
    return Expectation(*result)


@jax.jit
def _value_and_grad(
    f: Function, distribution: Function, params: PyTree, args: tuple[Any, ...]
) -> tuple[jax.Array, PyTree]:
    def at(params: PyTree) -> Integrand:
        return Integrand(f, distribution(params, *args), params, args)

    value, grad = jax.value_and_grad(lambda params: _sum(at(params)))(params)
    integrand = at(params)
    valid = integrand.require_valid() & integrand.require_own_rows(jax.random.key(0))
    valid &= require(jnp.isfinite(value), "f is not finite at one of the outcomes.")
    return spoiled_unless(valid, (value, grad))


def _sum(integrand: Integrand) -> jax.Array:
    probs, possible, decode = _categories(integrand)  # [rows, variables, categories]
    rows, variables, categories = probs.shape
    if math.log2(rows) + variables * math.log2(categories) > math.log2(MAX_OUTCOMES):
        raise ValueError(
            f"There are {rows:,} × {categories}^{variables} outcomes, and at most {MAX_OUTCOMES:,} "
            "can be enumerated. If f is a sum over independent rows, return one value for each row."
        )
    likeliest = probs.argmax(-1).astype(jnp.int32)

    @jax.checkpoint  # Otherwise the gradient would store the work of every outcome.
    def value(index: jax.Array) -> jax.Array:
        digits = index // categories ** jnp.arange(variables, dtype=jnp.int32) % categories
        allowed = possible[:, jnp.arange(variables), digits]  # Elsewhere f may be NaN.
        return integrand(decode(jnp.where(allowed, digits[None], likeliest)))

    values = integrand.map(value, categories**variables).T
    # Measured from one of them, or a large constant in f would drown the gradient.
    origin = jax.lax.stop_gradient(integrand(decode(likeliest)))
    values -= origin[:, None]
    for variable in reversed(range(variables)):  # A tree of short sums keeps the digits.
        values = (probs[:, variable, :, None] * values.reshape(rows, categories, -1)).sum(1)
    return (origin + values[:, 0]).sum()


def _categories(
    integrand: Integrand,
) -> tuple[jax.Array, jax.Array, Callable[[jax.Array], jax.Array]]:
    """Returns the probabilities, which of them count, and the map from categories to a sample."""
    q, native, base = integrand.q, integrand.native, adapter.unwrapped(integrand.q)
    if native and not isinstance(native.distribution, Normal):
        probs, decode = all_probs(native.distribution), native.decode
        possible = (probs > 0) | (given_probs(native.distribution) is not None)
    elif hasattr(q, "enumerate_support") and (count := adapter.num_categories(base)):
        log_probs = jax.vmap(base.log_prob, out_axes=-1)(jnp.arange(count))
        probs = jnp.broadcast_to(jnp.exp(log_probs), (*q.shape(), count))
        possible, decode = probs > 0, lambda x: x.astype(int)
    else:
        raise TypeError(
            f"The outcomes of {type(q).__name__} cannot be enumerated. That takes Bernoulli or "
            "Categorical variables, or NumPyro's on 0, …, n, such as a Binomial."
        )
    return (
        integrand.by_row(probs, trailing=1),
        integrand.by_row(possible, trailing=1),
        lambda x: decode(x.reshape(probs.shape[:-1]).astype(int)),
    )
