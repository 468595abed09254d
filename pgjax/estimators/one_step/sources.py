"""Samples of a distribution and their log probabilities, from the noise of a chunk.

A source is made once for each draw, so all that depends on params alone is done outside the loop.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree
from pgjax.backend import on_cpu
from pgjax.distributions import Bernoulli, Categorical, Normal, all_probs
from pgjax.distributions.variables import Opaque, Variable
from pgjax.estimators import bits
from pgjax.estimators.one_step.noise import Noise
from pgjax.integrand import Integrand
from pgjax.rows import take


class Samples(NamedTuple):
    """Samples that do not move with params, along axis 0."""

    x: PyTree
    log_prob: jax.Array  # [samples, rows], up to terms that do not depend on params.


Source: TypeAlias = Callable[[Noise], Samples]


def fixed_samples(integrand: Integrand, fixed: Integrand) -> Source:
    """The source for a score. `fixed` is the same integrand with no derivative."""
    if integrand.native is None:
        return _foreign(integrand, fixed)
    own = integrand.native
    if isinstance(own, Normal):
        return _normal(integrand, own)
    choose = chooser(integrand, own)
    log_prob = _log_prob_of_categories(integrand, own)
    shape = all_probs(own).shape[:-1]

    def source(noise: Noise) -> Samples:
        x = choose(noise)
        log_probs = integrand.by_sample(log_prob(x).sum(-1))
        return Samples(jax.vmap(integrand.q.value)(x.reshape(-1, *shape)), log_probs)

    return source


def moving_samples(integrand: Integrand) -> Callable[[Noise], PyTree]:
    """Samples as differentiable functions of params."""
    values = jax.vmap(integrand.q.value)
    if not isinstance(own := integrand.native, Normal):
        return lambda noise: values(_sample(integrand.q, noise))
    loc, scale = own.parameters()
    return lambda noise: values(loc[None] + scale[None] * standard_normals(noise, loc, scale))


def standard_normals(noise: Noise, loc: jax.Array, scale: jax.Array) -> jax.Array:
    return noise.normals(loc.size, jnp.result_type(loc, scale)).reshape(-1, *loc.shape)


def chooser(integrand: Integrand, own: Bernoulli | Categorical) -> Callable[[Noise], jax.Array]:
    """Returns the sampler of categories, [samples, rows, variables]."""
    probs = jax.lax.stop_gradient(all_probs(own))
    bounds = bits.lower_bounds(probs.reshape(-1, probs.shape[-1]))
    size, width = bounds.shape

    def choose(noise: Noise) -> jax.Array:
        u = bits.uniform(noise.words(size))
        if width == 2:
            x = (u >= bounds[None, :, 1]).astype(jnp.int32)
        else:
            variables = jnp.tile(jnp.arange(size, dtype=jnp.int32), len(noise))
            x = bits.choose(bounds, variables, u.ravel()) - variables * width
        return x.reshape(len(noise), integrand.num_rows, -1)

    return choose


def _log_prob_of_categories(
    integrand: Integrand, own: Bernoulli | Categorical
) -> Callable[[jax.Array], jax.Array]:
    if isinstance(own, Bernoulli):
        zero, one = (integrand.by_row(own.log_prob(x))[None] for x in (0, 1))
        return lambda x: jnp.where(x == 1, one, zero)
    table = own.logits.ravel()
    firsts = integrand.by_row(jnp.arange(0, len(table), own.num_categories, jnp.int32))
    return lambda x: take(table, firsts[None] + x)


def _normal(integrand: Integrand, own: Normal) -> Source:
    """Writes log q as a z + b z² + c in the noise z, so that its gradient is two weighted sums.

    It also keeps the digits that x − loc would lose where the scale is small.
    """
    loc, scale = own.parameters()
    at_loc, at_scale = jax.lax.stop_gradient((loc, scale))
    shift, ratio = (at_loc - loc) / scale, at_scale / scale  # (x − loc) / scale = shift + ratio z
    a, b = (integrand.by_row(x) for x in (-shift * ratio, -(ratio**2) / 2))
    c = integrand.by_sample(integrand.by_row(-(shift**2) / 2 - jnp.log(scale)).sum(-1)[None])

    def source(noise: Noise) -> Samples:
        z = standard_normals(noise, loc, scale)
        rows = z.reshape(len(z), *a.shape)
        log_prob = _dot(rows, a) + _dot(rows**2, b) + c
        return Samples(jax.vmap(integrand.q.value)(at_loc[None] + at_scale[None] * z), log_prob)

    return source


def _dot(samples: jax.Array, weights: jax.Array) -> jax.Array:
    """Σ over variables of [samples, rows, variables] × [rows, variables]."""
    if len(weights) == 1:  # A matrix times a vector is five times faster than a product and a sum.
        precision = (
            None if on_cpu() else "highest"
        )  # A CPU keeps all digits, and is slower if asked.
        return jnp.dot(samples[:, 0], weights[0], precision=precision)
    return (samples * weights[None]).sum(-1)


def _foreign(integrand: Integrand, fixed: Integrand) -> Source:
    def source(noise: Noise) -> Samples:
        z = jax.lax.stop_gradient(_sample(fixed.q, noise))
        # One uniform in 2²³ is 0, and its sample may lie on the edge of the support. That has no
        # probability, so a neighbour stands in. A second in one chunk is no accident, and fails.
        edge = jnp.isinf(jax.vmap(lambda z: fixed.q.base.log_prob(z).sum())(z))
        first = edge.argmax()
        z = jax.tree.map(lambda x: x.at[first].set(x[first - edge.any().astype(first.dtype)]), z)
        log_prob = jax.vmap(lambda z: integrand.by_row(integrand.q.base.log_prob(z)).sum(-1))(z)
        return Samples(jax.vmap(fixed.q.value)(z), integrand.by_sample(log_prob))

    return source


def _sample(q: Variable, noise: Noise) -> PyTree:
    assert isinstance(q.base, Opaque)
    return jax.vmap(q.base.coupled_sample or q.base.sample)(noise.keys())
