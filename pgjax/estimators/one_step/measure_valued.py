"""Measure-valued derivatives: ∂q = c (q⁺ − q⁻), so ∂ E[f] = c (E⁺[f] − E⁻[f]).

Each variable in turn is drawn from q⁺ and q⁻, while the others keep their sample. The two share
their noise, which takes most of the variance away.

| parameter | c | q⁺ | q⁻ |
| --- | --- | --- | --- |
| a Normal's loc μ | 1 / (σ √(2π)) | μ + σ R, with R Rayleigh | μ − σ R |
| its scale σ | 1 / σ | μ + σ M, with M double-sided Maxwell | μ + σ M U, with U uniform |
| a Bernoulli's p | 1 | 1 | 0 |
| a Categorical's p_k | 1 | k | the sample |
"""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.distributions import Bernoulli, Categorical, Normal, given_probs
from pgjax.distributions.variables import Opaque
from pgjax.draws import BuiltEstimator
from pgjax.estimators.leave_one_out import centred_mean
from pgjax.estimators.one_step.chunks import Surrogate
from pgjax.estimators.one_step.estimator import Problem, Sampling, make_one_step
from pgjax.estimators.one_step.noise import Chunks, Noise
from pgjax.estimators.one_step.sources import chooser
from pgjax.estimators.one_step.words import normal_quantiles, open_uniform, rayleigh
from pgjax.estimators.witness import Doubt
from pgjax.integrand import Function, Integrand

Change = Callable[[jax.Array], jax.Array]
"""How much f changes when one variable takes other values, [samples, rows]."""
Contrast = Callable[[jax.Array, jax.Array, Change], jax.Array]
"""`(variable, parameter, change)` -> f under q⁺ less f under q⁻."""


class Family(NamedTuple):
    """A distribution's parameters, each times its c, and the sampler of x and its contrasts."""

    parameters: jax.Array  # [rows, variables, parameters]
    sample: Callable[[Noise], tuple[jax.Array, Contrast]]  # x is [samples, rows, variables].
    shape: tuple[int, ...]  # Of one x.
    counts: jax.Array | bool = True  # False for a masked category, where f may be NaN.


def measure_valued(
    f: Function, distribution: Function, *, samples: int = 1024, sampling: Sampling = "independent"
) -> BuiltEstimator:
    """Makes an unbiased estimator `(key, params, *args) -> (E f, ∇ E f)` by coupled differences.

    The variables must be Normal, Bernoulli or Categorical. For each sample and variable, f is
    evaluated four times, once, or once for each category. It need not be differentiable in x. The
    arguments are those of `score_function`.
    """

    def read(problem: Problem) -> tuple[MeasureValued, list[Doubt]]:
        if isinstance((like := problem.variable.shapes).base, Opaque):
            raise TypeError(
                "measure_valued takes independent Normal, Bernoulli or Categorical variables, not "
                f"{like.name}. Use score_function or pathwise."
            )
        return MeasureValued(), []

    return make_one_step("measure_valued", read, f, distribution, samples, sampling)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class MeasureValued:
    crosses_lanes: ClassVar[bool] = False
    control: ClassVar[None] = None

    def require(self, fixed: Integrand, distribution: Function, key: jax.Array) -> jax.Array:
        return fixed.require_own_rows(key)

    def surrogate(self, integrand: Integrand, fixed: Integrand, chunks: Chunks) -> Surrogate:
        assert integrand.native is not None
        family, decode = _family(integrand, integrand.native), jax.vmap(integrand.q.value)
        _, variables, parameters = family.parameters.shape
        moves = family.parameters - jax.lax.stop_gradient(family.parameters)

        def of(noise: Noise, memory: None) -> tuple[jax.Array, None]:
            x, contrast = family.sample(noise)
            values = integrand.over(decode(x.reshape(-1, *family.shape)))

            def difference(index: jax.Array) -> jax.Array:
                variable, parameter = jnp.divmod(index, parameters)

                def change(others: jax.Array) -> jax.Array:
                    y = x.at[..., variable].set(others.astype(x.dtype))
                    changed = fixed.over(decode(y.reshape(-1, *family.shape)))
                    return (changed - jax.lax.stop_gradient(values)).reshape(others.shape)

                return contrast(variable, parameter, change).mean(0)

            slopes = fixed.map(difference, variables * parameters, samples=len(noise))
            slopes = jnp.where(family.counts, slopes.T.reshape(moves.shape), 0)
            correction = (jax.lax.stop_gradient(slopes) * moves).sum()
            return centred_mean(values).sum() + correction, memory

        return Surrogate(of, None, twice=False)


def _family(integrand: Integrand, own: Normal | Bernoulli | Categorical) -> Family:
    if isinstance(own, Normal):
        return _normal(integrand, own)
    choose = chooser(integrand, own)

    def sample(noise: Noise) -> tuple[jax.Array, Contrast]:
        x = choose(noise).astype(int)

        def flip(variable: jax.Array, _: jax.Array, change: Change) -> jax.Array:
            drawn = x[..., variable]  # It stands for one of the two sides.
            return jnp.where(drawn == 1, -1.0, 1.0) * change(1 - drawn)

        def put(_: jax.Array, category: jax.Array, change: Change) -> jax.Array:
            return change(jnp.full(x.shape[:2], category))

        return x, flip if isinstance(own, Bernoulli) else put

    if isinstance(own, Bernoulli):
        # σ(l) (1 − σ(l)) would round to zero for a large logit, and the smaller side does not.
        p = own.probs
        if given_probs(own) is None:
            p = jnp.where(own.logits > 0, -jax.nn.sigmoid(-own.logits), p)
        probs, shape, counts = p[..., None], p.shape, jnp.isfinite(own.logits)[..., None]
    else:
        probs, shape, counts = own.probs, own.probs.shape[:-1], own.probs > 0
    counts |= given_probs(own) is not None
    return Family(
        integrand.by_row(probs, trailing=1), sample, shape, integrand.by_row(counts, trailing=1)
    )


def _normal(integrand: Integrand, own: Normal) -> Family:
    shape = own.parameters()[0].shape
    loc, scale = map(integrand.by_row, own.parameters())
    at_loc, at_scale = jax.lax.stop_gradient((loc[None], scale[None]))
    dtype = jnp.result_type(loc, scale)

    def sample(noise: Noise) -> tuple[jax.Array, Contrast]:
        words = noise.words(3 * loc.size).reshape(len(noise), 3, *loc.shape)
        z, r = normal_quantiles(words[:, 0], dtype), rayleigh(words[:, 1], dtype)
        maxwell = jnp.sign(z) * jnp.hypot(z, r)  # The length of three normals, with a random sign.
        above = jnp.stack([r, maxwell])
        below = jnp.stack([-r, maxwell * open_uniform(words[:, 2], dtype)])
        sides = at_loc[None, None] + at_scale[None, None] * jnp.stack([above, below])

        def contrast(variable: jax.Array, parameter: jax.Array, change: Change) -> jax.Array:
            plus, minus = (change(side[parameter, :, :, variable]) for side in sides)
            return plus - minus

        return at_loc + at_scale * z, contrast

    scaled = jnp.stack([loc / math.sqrt(2 * math.pi), scale], -1) / at_scale[0, ..., None]
    return Family(scaled, sample, shape)
