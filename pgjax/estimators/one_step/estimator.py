"""What every one-step estimator does: check the problem, size its chunks, and differentiate."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree, as_count, as_function
from pgjax.backend import room
from pgjax.distributions.variables import Opaque
from pgjax.draws import BuiltEstimator, Reading
from pgjax.estimators.one_step.chunks import Surrogate, mean_over_chunks
from pgjax.estimators.one_step.continuity import doubts_of_continuity
from pgjax.estimators.one_step.controls import Control, KnownMean
from pgjax.estimators.one_step.noise import SAMPLINGS, Chunks
from pgjax.estimators.witness import Doubt, Witness
from pgjax.failure import require, spoiled_unless
from pgjax.hashing import seed_of
from pgjax.integrand import Function, Integrand, read_distribution, read_function

Sampling: TypeAlias = Literal["independent", "antithetic", "sobol"]

_FEW_SAMPLES, _FEW_SAMPLES_ROOM = 32, 2**22


class Method(Protocol):
    """One way to turn samples into a gradient. It is a pytree."""

    @property
    def crosses_lanes(self) -> bool:
        """Whether a lane needs others beside it, for a baseline or a coefficient."""

    @property
    def control(self) -> Control | None: ...

    def require(self, fixed: Integrand, distribution: Function, key: jax.Array) -> jax.Array:
        """Fails a draw for which the method is biased. `distribution` takes params alone."""

    def surrogate(self, integrand: Integrand, fixed: Integrand, chunks: Chunks) -> Surrogate:
        """`fixed` is the same integrand with no derivative."""


class Problem(NamedTuple):
    """E[f], as the user wrote it, with the shapes of its inputs and its traced distribution."""

    f: Function
    distribution: Function
    params: PyTree
    args: tuple[Any, ...]
    variable: Traced

    def function(self, name: str, f: Function, x: PyTree = None) -> Traced:
        """Traces a function of a sample, or of something like `x`."""
        like = self.variable.shapes
        x = like.value.shapes if x is None else x
        return read_function(name, f, self.params, x, self.args, like.batch)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class OneStep:
    """A draw of `score_function`, `pathwise` or `measure_valued`."""

    f: Traced
    distribution: Traced
    method: Method
    samples: int = dataclasses.field(metadata={"static": True})
    sampling: str = dataclasses.field(metadata={"static": True})

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[jax.Array, PyTree]:
        sampling = SAMPLINGS[self.sampling]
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
            "for NaN in params and args, an overflow, parameters outside their range, or a sample "
            "that rounds to the edge of its own.",
        )
        return spoiled_unless(valid, (value, grad))

    def size(self, params: PyTree, args: tuple[Any, ...]) -> int:
        """That of the largest array which one sample leads to, given the shapes of the inputs."""
        return jax.eval_shape(lambda *x: jnp.zeros(self._at(*x).size), params, args).size

    def _require(self, fixed: Integrand, key: jax.Array) -> jax.Array:
        def distribution(params: PyTree) -> Any:
            return self.distribution(params, *fixed.args)

        return fixed.require_valid() & self.method.require(fixed, distribution, key)

    def _at(self, params: PyTree, args: tuple[Any, ...]) -> Integrand:
        return Integrand(self.f, self.distribution(params, *args), params, args)


def make_one_step(
    name: str,
    read_method: Callable[[Problem], tuple[Method, list[Doubt]]],
    f: Function,
    distribution: Function,
    samples: int,
    sampling: str,
    *,
    pathwise: bool = False,
) -> BuiltEstimator:
    """`read_method` traces the method's own functions, and says what it doubts."""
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
    f, distribution = as_function(f), as_function(distribution)

    def read(params: PyTree, args: tuple[Any, ...]) -> Reading:
        q = read_distribution(distribution, params, args, pathwise=pathwise)
        problem = Problem(f, distribution, params, args, q)
        functions = {"f": problem.function("f", f)}
        method, doubts = read_method(problem)
        if isinstance(method.control, KnownMean):
            functions["the control"] = method.control.function
        for label, function in functions.items():
            doubts += doubts_of_continuity(label, function, q, params, args, moving=pathwise)
        if sampling != "independent" and isinstance(q.shapes.base, Opaque):
            key = SAMPLINGS[sampling].key_shape(samples, method.crosses_lanes)
            try:
                q = read_distribution(
                    distribution, params, args, pathwise=pathwise, coupled_key=key
                )
            except NotImplementedError as error:
                only = f"The sampler of {q.shapes.name} allows only sampling='independent'."
                raise TypeError(only) from error
        draw = OneStep(functions["f"], q, method, samples, sampling)
        return Reading(draw, Witness(doubts, samples, draw.size(params, args)) if doubts else None)

    return BuiltEstimator(f"{name}(samples={samples}, sampling={sampling!r})", read)


def _chunk_size(integrand: Integrand) -> int:
    """Samples that fit the cache, or enough to repay the gradient that each chunk adds up."""
    tables = jax.tree.leaves((integrand.params, integrand.native))
    elements = max(room(), *(jnp.size(x) for x in tables))
    few = min(_FEW_SAMPLES, _FEW_SAMPLES_ROOM // integrand.size)
    return max(elements // integrand.size, few, 1)
