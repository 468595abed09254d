"""J of a linear-quadratic regulator under a linear Gaussian policy.

With z = (x, 1), the loop is z' = Fz + noise, and a step costs zᵀCz plus a constant. Any number of
steps has that same form, so spans of 1, 2, 4, … steps are joined until they make up the horizon.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pgjax._core.compiling import Jit
from pgjax._core.tracing import Traced, trace_by_params
from pgjax.arguments import PyTree, any_traced, as_function, as_params, widened
from pgjax.distributions import Normal, adapter
from pgjax.envs.regulator import LQR, System
from pgjax.exact.enumeration import Expectation
from pgjax.failure import is_finite, spoiled_unless
from pgjax.policies import Policy

_DOUBLINGS = 48  # For no horizon.


class _Gains(NamedTuple):
    mean: jax.Array  # [m, n + 1]: the mean of u is this times z.
    scale: jax.Array  # [m]


class _Span(NamedTuple):
    """It costs tr(`cost` Z) + `constant`, and takes Z = γᵗ E[z zᵀ] to G Z Gᵀ + γᵗ `noise`."""

    G: jax.Array
    discount: jax.Array
    cost: jax.Array
    constant: jax.Array
    noise: jax.Array

    def then(self, later: "_Span") -> "_Span":
        return _Span(
            later.G @ self.G,
            self.discount * later.discount,
            self.cost + self.G.T @ later.cost @ self.G,
            self.constant + (later.cost * self.noise).sum() + self.discount * later.constant,
            later.G @ self.noise @ later.G.T + self.discount * later.noise,
        )


def regulator_value(env: LQR, policy: Policy, params: PyTree) -> jax.Array:
    """At JAX's precision, and NaN if the policy is not linear or J is not finite."""
    gains, linear = _gains(env.system, *_read(env.system, policy, params))
    value = _value(gains, env.system, env.discount, env.horizon)
    return spoiled_unless(linear & jnp.isfinite(value), value)


def solve_regulator(env: LQR, policy: Policy, params: PyTree) -> Expectation:
    """In float64, but for the policy itself."""
    traced, params = _read(env.system, policy, params)
    gains, pullback, linear = jax.vjp(lambda p: _gains(env.system, traced, p), params, has_aux=True)
    if any_traced(gains):
        raise TypeError("solve cannot be used under jit, vmap or grad. Use exact_value.")
    if not linear:
        raise ValueError(
            "An LQR has a closed form only if the policy's mean is affine in the observation, and "
            "its scale is a positive constant."
        )
    with jax.enable_x64(True), jax.default_device("cpu"):  # An accelerator may lack float64.
        wide = _Gains(*(jnp.asarray(np.asarray(x, float)) for x in gains))
        value, slopes = jax.value_and_grad(_value)(wide, env.system, env.discount, env.horizon)
        if not is_finite(value, slopes):
            raise ValueError("J is not finite: under this policy x grows faster than γ^(−t/2).")
    (grad,) = pullback(jax.tree.map(lambda g, x: np.asarray(g).astype(x.dtype), slopes, gains))
    return Expectation(*jax.tree.map(lambda x: np.asarray(x, float)[()], (value, grad)))


def _read(system: System, policy: Policy, params: PyTree) -> tuple[Traced, PyTree]:
    """Traces the policy as a function `(params, x) -> (loc, scale)` of flat vectors."""
    (n, m), params = system.B.shape, as_params(params)

    def at(params: PyTree, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        normal = adapter.native(as_function(policy)(params, x.reshape(system.start.shape)))
        if not isinstance(normal, Normal):
            raise TypeError("An LQR has a closed form only if the policy returns a Normal.")
        loc, scale = normal.parameters()
        if loc.size != m:
            raise ValueError(f"The action has {loc.size} entries, but B has {m} columns.")
        return loc.ravel(), scale.ravel()

    with jax.default_matmul_precision("highest"):
        x = jax.ShapeDtypeStruct((n,), jnp.result_type(float))
        return trace_by_params("The policy", at, params, x), jax.tree.map(widened, params)


@Jit
@jax.default_matmul_precision("highest")
def _gains(system: System, policy: Traced, params: PyTree) -> tuple[_Gains, jax.Array]:
    """Reads the policy at the origin, and says whether it agrees with that near and far."""
    n, at = len(system.A), functools.partial(policy, params)
    origin = jnp.zeros(n, system.A.dtype)
    (offset, scale), slopes = at(origin), jax.jacfwd(at)(origin)[0]
    spread = np.random.default_rng(0).normal(size=(32, n)) * np.geomspace(0.1, 1e4, 32)[:, None]
    points = jnp.asarray(spread, origin.dtype)
    locs, scales = jax.vmap(at)(points)
    slack = 1e-4 * (jnp.abs(points) @ jnp.abs(slopes).T + jnp.abs(offset)[None])
    linear = (jnp.abs(locs - points @ slopes.T - offset[None]) <= slack) & (scales == scale[None])
    return _Gains(jnp.column_stack([slopes, offset]), scale), linear.all() & (scale > 0).all()


@functools.partial(jax.jit, static_argnums=(2, 3))
@jax.default_matmul_precision("highest")
def _value(gains: _Gains, system: System, discount: float, horizon: int | None) -> jax.Array:
    A, B, Q, R, start, start_root, noise_root = system
    last = jnp.eye(len(A) + 1, dtype=A.dtype)[-1:]

    def padded(matrix: jax.Array) -> jax.Array:
        return jnp.pad(matrix, (0, 1))

    variances = gains.scale**2
    step = _Span(
        math.sqrt(discount) * jnp.vstack([jnp.pad(A, ((0, 0), (0, 1))) + B @ gains.mean, last]),
        jnp.asarray(discount, A.dtype),
        padded(Q) + gains.mean.T @ R @ gains.mean,
        jnp.diag(R) @ variances,
        discount * padded((B * variances[None]) @ B.T + noise_root @ noise_root.T),
    )

    def double(span: _Span, bit: jax.Array) -> tuple[_Span, None]:
        twice = span.then(span)
        return optax.tree.where(bit, twice.then(step), twice), None

    bits = [digit == "1" for digit in f"{horizon or 2**_DOUBLINGS:b}"[1:]]
    whole, _ = jax.lax.scan(double, step, jnp.array(bits, bool))
    z = jnp.append(start, 1)
    moments = jnp.outer(z, z) + padded(start_root @ start_root.T)
    value = -((whole.cost * moments).sum() + whole.constant)
    return value if horizon else spoiled_unless(jnp.abs(whole.G).max() < 1e-10, value)
