"""Control variates: f − β h has the mean of f, if h has mean zero and β is independent of it."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced, trace_by_params
from pgjax.arguments import PyTree, as_function, widened
from pgjax.distributions import Bernoulli, Normal, adapter
from pgjax.estimators.leave_one_out import centred_mean
from pgjax.integrand import Function, Integrand

if TYPE_CHECKING:
    from pgjax.estimators.one_step.estimator import Problem

Deviation: TypeAlias = Callable[[PyTree], jax.Array]
"""h for samples along axis 0, as [samples, rows]."""

_FEWEST_TO_FIT = 8


def row_values(name: str, function: Function, integrand: Integrand, *, scalar: bool) -> jax.Array:
    """Evaluates a function of `(params, *args)` that has the shape of f, or may be a `scalar`."""
    value = widened(function(integrand.params, *integrand.args))
    if value.shape != integrand.rows and not (scalar and value.shape == ()):
        raise ValueError(f"{name} has shape {value.shape}, but f returns shape {integrand.rows}.")
    return integrand.by_sample(jnp.broadcast_to(value, integrand.rows)[None])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class KnownMean:
    """The user's function of a sample, and its mean."""

    function: Traced
    mean: Traced

    def deviation(self, integrand: Integrand, fixed: Integrand) -> Deviation:
        control = self.beside(integrand)
        mean = row_values("The control's mean", self.mean, integrand, scalar=False)
        return lambda x: control.over(x) - mean

    def beside(self, f: Integrand) -> Integrand:
        control = Integrand(self.function, f.q, f.params, f.args, "the control")
        if control.rows != f.rows:
            raise ValueError(f"The control has shape {control.rows}, but f returns shape {f.rows}.")
        return control


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Delta:
    """The delta method: f's Taylor expansion to second order, about the mean of x."""

    f: Traced  # Of a real x, even where the samples are whole numbers.
    moments: Traced

    def deviation(self, integrand: Integrand, fixed: Integrand) -> Deviation:
        mean, variance = self.moments(integrand.params, *integrand.args)
        real = Integrand(self.f, fixed.q, fixed.params, fixed.args)
        centre = jax.lax.stop_gradient(mean)

        def along(step: jax.Array) -> tuple[jax.Array, jax.Array]:
            """f's first and second derivatives in one direction, with no Hessian matrix."""
            return jax.jvp(lambda x: jax.jvp(real, (x,), (step,))[1], (centre,), (step,))

        def taylor(x: jax.Array) -> jax.Array:
            slope, curvature = along(x.astype(centre.dtype) - centre)
            return slope + curvature / 2

        def curvature(variable: jax.Array) -> jax.Array:
            return along(jnp.zeros_like(variances).at[:, variable].set(1).reshape(mean.shape))[1]

        variances = integrand.by_row(variance.astype(mean.dtype))
        diagonal = fixed.map(curvature, variances.shape[1]).T
        expected = taylor(mean) + (diagonal * variances).sum(-1) / 2
        return lambda x: fixed.by_sample(jax.vmap(taylor)(x)) - fixed.by_sample(expected[None])


Control: TypeAlias = KnownMean | Delta


def control_reader(control: Any) -> Callable[["Problem"], Control | None]:
    """Checks a builder's argument, and returns what traces it."""

    def delta(problem: "Problem") -> Delta:
        def moments(*inputs: PyTree) -> tuple[jax.Array, jax.Array]:
            return _moments(problem.distribution(*inputs))

        traced = trace_by_params("The distribution", moments, problem.params, *problem.args)
        return Delta(problem.function("f", problem.f, traced.shapes[0]), traced)

    def known_mean(problem: "Problem") -> KnownMean:
        g, mean = map(as_function, control)
        mean = trace_by_params("The control's mean", mean, problem.params, *problem.args)
        return KnownMean(problem.function("the control", g), mean)

    if control is None:
        return lambda problem: None
    if isinstance(control, str) and control == "delta":
        return delta
    if isinstance(control, tuple | list) and len(control) == 2 and all(map(callable, control)):
        return known_mean
    raise ValueError(
        f"control must be 'delta', None, or two functions (g, mean), not {control!r}. The mean is "
        "a function of params because its gradient is part of the estimate."
    )


def with_control(f: Integrand, control: Control | None) -> list[Integrand]:
    """The user's functions, which are all held to the same rules."""
    return [f, control.beside(f)] if isinstance(control, KnownMean) else [f]


def _moments(q: Any) -> tuple[jax.Array, jax.Array]:
    """The mean and the variance of each variable, which must be independent of the others."""
    own = adapter.native(q)
    if isinstance(own, Normal):
        loc, scale = own.parameters()
        return loc, scale**2
    if isinstance(own, Bernoulli):
        return own.probs, own.probs * (1 - own.probs)
    base = adapter.layers(q)[0].distribution
    refusal = TypeError(
        "The delta method needs independent scalar variables with a known mean and variance, "
        f"which {type(base).__name__} does not give. Pass control=(function, mean)."
    )
    if own or getattr(base, "event_shape", None) != ():
        raise refusal
    try:  # Methods in distrax, and properties in NumPyro.
        mean, variance = (x() if callable(x) else x for x in (base.mean, base.variance))
    except (AttributeError, NotImplementedError):
        raise refusal from None
    shape = adapter.example(q).shape
    return jnp.broadcast_to(widened(mean), shape), jnp.broadcast_to(variance, shape)


def regression(values: jax.Array, deviations: jax.Array) -> jax.Array:
    """For each half of the lanes, cov(f, h) and var(h): [2, 2, rows]."""

    def of(f: jax.Array, h: jax.Array) -> jax.Array:
        f, h = jax.lax.collapse(f, 0, 2), jax.lax.collapse(h, 0, 2)
        covariance = ((f - centred_mean(f)[None]) * h).mean(0)
        # h has mean zero, so a half that has missed its rare values is seen to be too narrow.
        return jnp.stack([covariance, jnp.maximum(h.var(0), (h**2).mean(0) / 2)])

    half = len(values) // 2
    if half * values.shape[1] < _FEWEST_TO_FIT:
        return jnp.ones((2, 2, *values.shape[2:]), values.dtype)
    return jnp.stack([of(values[:half], deviations[:half]), of(values[half:], deviations[half:])])


def coefficients(regression: jax.Array, lanes: int) -> jax.Array:
    """β for each lane, [lanes, rows], fitted on the other half."""
    covariance, variance = regression[:, 0], regression[:, 1]
    fitted = covariance / jnp.where(variance > 0, variance, 1)
    halves = (fitted[1:], lanes // 2), (fitted[:1], lanes - lanes // 2)
    return jnp.concatenate([jnp.repeat(beta, count, 0) for beta, count in halves])
