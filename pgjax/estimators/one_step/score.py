"""The score function: ∇ E[f] = E[(f − b) ∇ log q(x) + ∇f], for any b that is independent of x."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced, trace_by_params
from pgjax.arguments import PyTree, as_function, widened
from pgjax.distributions.support import require_fixed_bounds, require_fixed_zeros
from pgjax.draws import BuiltEstimator
from pgjax.estimators.agreement import disagreement, score_observer
from pgjax.estimators.leave_one_out import centred_mean
from pgjax.estimators.one_step.chunks import Surrogate
from pgjax.estimators.one_step.controls import Control, control_reader, row_values, with_control
from pgjax.estimators.one_step.estimator import Problem, Sampling, make_one_step
from pgjax.estimators.one_step.noise import Chunks, Noise
from pgjax.estimators.one_step.reduction import Memory, no_memory, reduce
from pgjax.estimators.one_step.sources import fixed_samples
from pgjax.estimators.witness import Doubt, Observe
from pgjax.integrand import Function, Integrand

_REMEDY = "Use pathwise, if x is continuous."


def score_function(
    f: Function,
    distribution: Function,
    *,
    samples: int = 1024,
    baseline: Any = "leave-one-out",
    control: Any = None,
    sampling: Sampling = "independent",
) -> BuiltEstimator:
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
    read_control = control_reader(control)

    def given(params: PyTree, *args: Any) -> Any:
        if callable(baseline):
            return as_function(baseline)(params, *args)
        return widened(0 if baseline is None else baseline)

    def read(problem: Problem) -> tuple[Score, list[Doubt]]:
        _, distribution, params, args, variable = problem
        traced = None if leave_one_out else trace_by_params("The baseline", given, params, *args)
        if variable.shapes.trusted:
            return Score(traced, read_control(problem)), []
        require_fixed_bounds(distribution, params, args, _REMEDY)
        return Score(traced, read_control(problem)), [_ScoreAgrees(variable)]

    return make_one_step("score_function", read, f, distribution, samples, sampling)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Score:
    baseline: Traced | None  # None stands for leave-one-out.
    control: Control | None

    @property
    def crosses_lanes(self) -> bool:
        return self.baseline is None or self.control is not None

    def require(self, fixed: Integrand, distribution: Function, key: jax.Array) -> jax.Array:
        remedy = "Use logits, or measure_valued."
        valid = require_fixed_zeros(lambda p: distribution(p).zeros, fixed.params, remedy)
        for function in with_control(fixed, self.control):
            valid &= function.require_own_rows(key)
        return valid

    def surrogate(self, integrand: Integrand, fixed: Integrand, chunks: Chunks) -> Surrogate:
        source = fixed_samples(integrand, fixed)
        deviation = self.control.deviation(integrand, fixed) if self.control else None
        given = None
        if self.baseline is not None:
            given = row_values("The baseline", self.baseline, fixed, scalar=True)

        def of(noise: Noise, memory: Memory) -> tuple[jax.Array, Memory]:
            x, log_prob = source(noise)
            reduced, memory = reduce(integrand.over(x), deviation and deviation(x), noise, memory)
            baseline = reduced.others if given is None else jax.lax.stop_gradient(given)
            scored = (_likelihood_ratio(log_prob) - 1) * (reduced.values - baseline)
            return (centred_mean(reduced.values) + scored.mean(0)).sum(), memory

        return Surrogate(of, no_memory(chunks, integrand.row_axis), not integrand.q.discrete)


class _ScoreAgrees(NamedTuple):
    """The doubt that a library's samples follow its score."""

    distribution: Traced

    @property
    def cause(self) -> str:
        return disagreement([self.distribution.shapes.name], _REMEDY)

    def observer(self, params: PyTree, args: PyTree, key: jax.Array) -> Observe:
        return score_observer(lambda params: [self.distribution(params, *args)], params, key)


def _likelihood_ratio(log_prob: jax.Array) -> jax.Array:
    """q(x; params) over its value where x was drawn: 1, with the right derivatives of every order.

    The usual surrogate f · log q has only the first. A `custom_jvp` would save computing log q, but
    JAX 0.10 drops such a rule from a loop that it has differentiated once.
    """
    return jnp.exp(log_prob - jax.lax.stop_gradient(log_prob))
