"""The score function: ∇ E[f] = E[(f − b) ∇ log q(x) + ∇f], for any b that is independent of x."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from pgjax import adapter
from pgjax.arguments import as_pytree, widened
from pgjax.estimators.leave_one_out import centred_mean
from pgjax.estimators.one_step.chunks import Surrogate
from pgjax.estimators.one_step.controls import (
    Control,
    as_control,
    row_values,
    with_control,
)
from pgjax.estimators.one_step.estimator import OneStep, Sampling, make_one_step
from pgjax.estimators.one_step.noise import Chunks, Noise
from pgjax.estimators.one_step.reduction import Memory, no_memory, reduce
from pgjax.estimators.one_step.sources import fixed_samples
from pgjax.estimators.one_step.support import require_fixed_support
from pgjax.integrand import Function, Integrand


def score_function(
    f: Function,
    distribution: Function,
    *,
    samples: int = 1024,
    baseline: Any = "leave-one-out",
    control: Any = None,
    sampling: Sampling = "independent",
) -> OneStep:
    """Makes an unbiased estimator `(key, params, *args) -> (E f, ∇ E f)` by likelihood ratios.

    Args:
        f: `f(params, x, *args)` for one sample. It need not be differentiable in x. It returns a
            scalar, or one value for each row of the distribution's leading axes; the objective is
            then their sum, and each is credited to its own row alone.
        distribution: `distribution(params, *args)`: one of pgjax, distrax or NumPyro.
        samples: How many one draw averages. Any number is unbiased.
        baseline: "leave-one-out" subtracts the mean of the other samples, and None nothing. A
            number, or a function `baseline(params, *args)`, should be close to the mean of f.
        control: A control variate: "delta" for f's Taylor expansion, or a pair `(g, mean)` of a
            function like f and its exact mean at any params, `mean(params, *args)`.
        sampling: "independent", "antithetic", or "sobol" for randomised quasi-Monte Carlo.
    """
    leave_one_out = isinstance(baseline, str)
    if isinstance(baseline, bool) or (leave_one_out and baseline != "leave-one-out"):
        raise ValueError(
            f"baseline must be 'leave-one-out', None, a number or a function, not {baseline!r}."
        )
    if not (leave_one_out or callable(baseline)):
        baseline = jax.tree_util.Partial(_constant, widened(0 if baseline is None else baseline))
    given = None if leave_one_out else as_pytree(baseline)
    return make_one_step(Score(given, as_control(control)), f, distribution, samples, sampling)


def _constant(value: jax.Array, *_: Any) -> jax.Array:
    return value


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Score:
    name: ClassVar[str] = "score_function"
    moves_samples: ClassVar[bool] = False
    baseline: Function | None  # None stands for leave-one-out.
    control: Control | None

    @property
    def crosses_lanes(self) -> bool:
        return self.baseline is None or self.control is not None

    def require(self, fixed: Integrand, distribution: Function, key: jax.Array) -> jax.Array:
        remedies = "Use pathwise.", "Use logits, or measure_valued."
        valid = require_fixed_support(distribution, fixed.params, remedies)
        for function in with_control(fixed, self.control):
            valid &= function.require_own_rows(key)
        return valid

    def surrogate(self, integrand: Integrand, fixed: Integrand, chunks: Chunks) -> Surrogate:
        source = fixed_samples(integrand, fixed)
        deviation = self.control.deviation(integrand, fixed) if self.control else None
        given = self.baseline and row_values("The baseline", self.baseline, fixed, scalar=True)

        def of(noise: Noise, memory: Memory) -> tuple[jax.Array, Memory]:
            x, log_prob = source(noise)
            reduced, memory = reduce(integrand.over(x), deviation and deviation(x), noise, memory)
            baseline = reduced.others if given is None else jax.lax.stop_gradient(given)
            scored = (_likelihood_ratio(log_prob) - 1) * (reduced.values - baseline)
            return (centred_mean(reduced.values) + scored.mean(0)).sum(), memory

        continuous = not adapter.is_discrete(adapter.unwrapped(integrand.q))
        return Surrogate(of, no_memory(chunks, integrand.row_axis), continuous)


def _likelihood_ratio(log_prob: jax.Array) -> jax.Array:
    """q(x; params) over its value where x was drawn: 1, with the right derivatives of every order.

    The usual surrogate f · log q has only the first. A `custom_jvp` would save computing log q, but
    JAX 0.10 drops such a rule from a loop that it has differentiated once.
    """
    return jnp.exp(log_prob - jax.lax.stop_gradient(log_prob))
