"""The pathwise derivative: with x = g(params, noise), ∇ E[f] = E[∇ f(params, g(params, noise))]."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from pgjax.draws import BuiltEstimator
from pgjax.estimators.leave_one_out import centred_mean
from pgjax.estimators.one_step.chunks import Surrogate
from pgjax.estimators.one_step.controls import Control, Delta, control_reader
from pgjax.estimators.one_step.estimator import Problem, Sampling, make_one_step
from pgjax.estimators.one_step.noise import Chunks, Noise
from pgjax.estimators.one_step.reduction import Memory, no_memory, reduce
from pgjax.estimators.one_step.sources import moving_samples
from pgjax.estimators.witness import Doubt
from pgjax.integrand import Function, Integrand


def pathwise(
    f: Function,
    distribution: Function,
    *,
    samples: int = 1024,
    control: Any = None,
    sampling: Sampling = "independent",
) -> BuiltEstimator:
    """Makes an unbiased estimator `(key, params, *args) -> (E f, ∇ E f)` by reparameterisation.

    The distribution must be continuous, and f must be continuous and differentiable in x. The
    arguments are those of `score_function`.
    """
    read_control = control_reader(control)

    def read(problem: Problem) -> tuple[Pathwise, list[Doubt]]:
        return Pathwise(read_control(problem)), []

    return make_one_step("pathwise", read, f, distribution, samples, sampling, pathwise=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Pathwise:
    control: Control | None

    @property
    def crosses_lanes(self) -> bool:
        return self.control is not None

    def require(self, fixed: Integrand, distribution: Function, key: jax.Array) -> jax.Array:
        return fixed.require_own_rows(key) if isinstance(self.control, Delta) else jnp.array(True)

    def surrogate(self, integrand: Integrand, fixed: Integrand, chunks: Chunks) -> Surrogate:
        source = moving_samples(integrand)
        deviation = self.control.deviation(integrand, fixed) if self.control else None

        def of(noise: Noise, memory: Memory) -> tuple[jax.Array, Memory]:
            x = source(noise)
            reduced, memory = reduce(integrand.over(x), deviation and deviation(x), noise, memory)
            return centred_mean(reduced.values).sum(), memory

        return Surrogate(of, no_memory(chunks, integrand.row_axis))
