"""E[f(x)] = Σ_x q(x) f(x), summed over every outcome of a small discrete distribution."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax._core.compiling import Jit
from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree, any_key, any_traced, as_args, as_function, as_params, widened
from pgjax.distributions import Bernoulli, Categorical, adapter, all_probs, given_probs
from pgjax.failure import cause_of_failure, is_finite, require, spoiled_unless
from pgjax.integrand import Function, Integrand, read_distribution, read_function

MAX_OUTCOMES = 2**24


class Expectation(NamedTuple):
    """An exact value and its gradient. `check` takes it as the reference."""

    value: jax.Array
    grad: PyTree


class Outcomes(NamedTuple):
    """The terms of an expectation."""

    f: Traced
    distribution: Traced
    params: PyTree
    args: tuple[Any, ...]

    def at(self, params: PyTree) -> Integrand:
        return Integrand(self.f, self.distribution(params, *self.args), params, self.args)


class Enumerated(Expectation):
    """One that knows its outcomes, unless it has passed through a transformation of JAX's."""

    outcomes: Outcomes | None = None

    def __repr__(self) -> str:
        return repr(Expectation(*self))


def exact_expectation(
    f: Function, distribution: Function, params: PyTree, *, args: tuple[Any, ...] = ()
) -> Expectation:
    """Computes E[f(params, x, *args)] and its gradient by enumeration, at JAX's precision.

    The arguments are those of `score_function`. If `f` has one value for each row, only the
    outcomes of one row are enumerated. It works under `jit`, `vmap` and `jacfwd`.
    """
    f, distribution = as_function(f), as_function(distribution)
    params, args = as_params(params), as_args(args)
    q = read_distribution(lambda *inputs: _by_category(distribution(*inputs)), params, args)
    if not isinstance((like := q.shapes).base, Bernoulli | Categorical):
        raise TypeError(
            f"The outcomes of {like.name} cannot be enumerated. That takes Bernoulli or "
            "Categorical variables, or NumPyro's on 0, …, n, such as a Binomial."
        )
    traced = read_function("f", f, params, like.value.shapes, args, like.batch)
    outcomes = Outcomes(traced, q, jax.tree.map(widened, params), args)
    result = Enumerated(*_value_and_grad(outcomes))
    if any_traced(result):
        return Expectation(*result)
    if not is_finite(*result):
        raise ValueError(cause_of_failure(_value_and_grad, outcomes))
    result.outcomes = outcomes
    return result


def _by_category(q: Any) -> Any:
    """One of NumPyro's distributions on 0, …, n becomes a Categorical."""
    if not hasattr(q, "enumerate_support") or adapter.native(q):
        return q
    if not (count := adapter.num_categories(base := adapter.layers(q)[0].distribution)):
        return q
    log_probs = jax.vmap(base.log_prob, out_axes=-1)(jnp.arange(count))
    return Categorical(logits=jnp.broadcast_to(log_probs, (*q.shape(), count)))


@Jit
def _value_and_grad(outcomes: Outcomes) -> tuple[jax.Array, PyTree]:
    value, grad = jax.value_and_grad(lambda params: _sum(outcomes.at(params)))(outcomes.params)
    integrand = outcomes.at(outcomes.params)
    valid = integrand.require_valid() & integrand.require_own_rows(any_key())
    valid &= require(jnp.isfinite(value), "f is not finite at one of the outcomes.")
    return spoiled_unless(valid, (value, grad))


def _sum(integrand: Integrand) -> jax.Array:
    probs, values, origin = table(integrand)
    rows, variables, categories = probs.shape
    for variable in reversed(range(variables)):  # A tree of short sums keeps the digits.
        values = (probs[:, variable, :, None] * values.reshape(rows, categories, -1)).sum(1)
    return (origin + values[:, 0]).sum()


def table(integrand: Integrand) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns probabilities [rows, variables, categories], f − origin [rows, outcomes], and origin.

    An outcome's number has the category of each variable as a digit, the first the lowest.
    """
    probs, possible, decode = _categories(integrand)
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
    return probs, values - origin[:, None], origin


def _categories(
    integrand: Integrand,
) -> tuple[jax.Array, jax.Array, Callable[[jax.Array], jax.Array]]:
    """Returns the probabilities, which of them count, and the map from categories to a sample."""
    native = integrand.native
    assert isinstance(native, Bernoulli | Categorical)
    probs, decode = all_probs(native), integrand.q.value
    possible = (probs > 0) | (given_probs(native) is not None)
    return (
        integrand.by_row(probs, trailing=1),
        integrand.by_row(possible, trailing=1),
        lambda x: decode(x.reshape(probs.shape[:-1]).astype(int)),
    )
