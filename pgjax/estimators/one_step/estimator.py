"""What every one-step estimator does: check the problem, size its chunks, and differentiate."""

import dataclasses
from typing import Any, Literal, Protocol, TypeAlias

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree, as_count, as_key, as_params, as_pytree
from pgjax.backend import room
from pgjax.estimators.one_step.chunks import Surrogate, mean_over_chunks
from pgjax.estimators.one_step.continuity import require_continuous
from pgjax.estimators.one_step.controls import Control, with_control
from pgjax.estimators.one_step.noise import SAMPLINGS, Chunks
from pgjax.failure import require, spoiled_unless
from pgjax.hashing import seed_of
from pgjax.integrand import Function, Integrand

Sampling: TypeAlias = Literal["independent", "antithetic", "sobol"]

_FEW_SAMPLES, _FEW_SAMPLES_ROOM = 32, 2**22


class Method(Protocol):
    """One way to turn samples into a gradient. It is a pytree."""

    @property
    def name(self) -> str: ...

    @property
    def crosses_lanes(self) -> bool:
        """Whether a lane needs others beside it, for a baseline or a coefficient."""

    @property
    def moves_samples(self) -> bool:
        """Whether the gradient passes through x."""

    @property
    def control(self) -> Control | None: ...

    def require(self, fixed: Integrand, distribution: Function, key: jax.Array) -> jax.Array:
        """Refuses a problem for which the method is biased. `distribution` takes params alone."""

    def surrogate(self, integrand: Integrand, fixed: Integrand, chunks: Chunks) -> Surrogate:
        """`fixed` is the same integrand with no derivative."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OneStep:
    """The estimator that `score_function`, `pathwise` and `measure_valued` make."""

    f: Function
    distribution: Function
    method: Method
    samples: int = dataclasses.field(metadata={"static": True})
    sampling: str = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"{self.method.name}(samples={self.samples}, sampling={self.sampling!r})"

    @jax.jit
    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[jax.Array, PyTree]:
        key, params, sampling = as_key(key), as_params(params), SAMPLINGS[self.sampling]
        fixed = self._at(*jax.lax.stop_gradient((params, args)))
        valid = self._require(fixed, jax.random.fold_in(key, 1))
        chunks = sampling.divide(self.samples, _chunk_size(fixed), self.method.crosses_lanes)

        def objective(params: PyTree) -> jax.Array:
            surrogate = self.method.surrogate(self._at(params, args), fixed, chunks)
            return mean_over_chunks(surrogate, sampling, seed_of(key), chunks)

        try:
            value, grad = jax.value_and_grad(objective)(params)
        except ValueError as error:
            if "callback" in str(error):
                error.add_note(
                    "A callback has no derivative. Use score_function or measure_valued, and pass "
                    "it params only through jax.lax.stop_gradient."
                )
            raise
        valid &= require(
            jnp.isfinite(value),
            "f, its baseline or control, or the log probability is not finite at a sample. Look "
            "for NaN in params and args, an overflow, or parameters outside their range.",
        )
        return spoiled_unless(valid, (value, grad))

    def _require(self, fixed: Integrand, key: jax.Array) -> jax.Array:
        def distribution(params: PyTree) -> Any:
            return self.distribution(params, *fixed.args)

        valid = fixed.require_valid() & self.method.require(fixed, distribution, key)
        for function in with_control(fixed, self.method.control):
            valid &= require_continuous(
                distribution, function, key, self.samples, moving=self.method.moves_samples
            )
        return valid

    def _at(self, params: PyTree, args: tuple[Any, ...]) -> Integrand:
        return Integrand(self.f, self.distribution(params, *args), params, args)


def make_one_step(
    method: Method, f: Function, distribution: Function, samples: int, sampling: str
) -> OneStep:
    samples = as_count("samples", samples)
    if not (isinstance(sampling, str) and sampling in SAMPLINGS):
        raise ValueError(f"sampling must be one of {tuple(SAMPLINGS)}, not {sampling!r}.")
    if sampling == "antithetic" and samples % 2:
        raise ValueError(f"Antithetic samples come in pairs, so {samples} of them cannot be drawn.")
    if sampling == "sobol" and samples & (samples - 1):
        raise ValueError(
            f"Sobol points are even only in powers of two, such as {1 << samples.bit_length()}, "
            f"but samples is {samples}."
        )
    if hasattr(distribution, "log_prob") and not isinstance(distribution, type):
        raise TypeError("distribution must be a function of params that returns a distribution.")
    return OneStep(as_pytree(f), as_pytree(distribution), method, samples, sampling)


def _chunk_size(integrand: Integrand) -> int:
    """Samples that fit the cache, or enough to repay the gradient that each chunk adds up."""
    tables = jax.tree.leaves((integrand.params, integrand.native and integrand.native.distribution))
    elements = max(room(), *(jnp.size(x) for x in tables))
    few = min(_FEW_SAMPLES, _FEW_SAMPLES_ROOM // integrand.size)
    return max(elements // integrand.size, few, 1)
