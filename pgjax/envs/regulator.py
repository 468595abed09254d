"""The linear-quadratic regulator, a problem with continuous actions whose J has a closed form."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.envs.env import Env
from pgjax.envs.mdp import as_numbers


class System(NamedTuple):
    """The matrices of `lqr`. Each root is a matrix L for which L Lᵀ is the covariance."""

    A: Any
    B: Any
    Q: Any
    R: Any
    start: Any
    start_root: Any
    noise_root: Any

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = self.start + _noise(key, self.start_root).reshape(self.start.shape)
        return x, x

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[Any, ...]:
        x, u = state.ravel(), jnp.ravel(action).astype(state.dtype)
        if len(u) != len(self.R):
            raise ValueError(f"The action has {len(u)} entries, but B has {len(self.R)} columns.")
        with jax.default_matmul_precision("highest"):
            after = (self.A @ x + self.B @ u + _noise(key, self.noise_root)).reshape(state.shape)
            return after, after, -(x @ self.Q @ x) - u @ self.R @ u, False


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LQR(Env):
    """The Env that `lqr` makes."""

    system: System


def lqr(
    A: Any = 1.0,
    B: Any = 1.0,
    Q: Any = 1.0,
    R: Any = 1.0,
    *,
    start: Any = 1.0,
    start_cov: Any = 0.0,
    noise_cov: Any = 0.0,
    discount: float = 1.0,
    horizon: int | None = None,
) -> LQR:
    """Makes the problem x' = Ax + Bu + w with the reward −xᵀQx − uᵀRu. It never terminates.

    `solve` and `exact_value` give its J for a Normal policy whose mean is affine in x. The
    observation is x, which is a scalar if `A` and `start` are. A number in place of a matrix stands
    for that multiple of the identity.

    Args:
        A: [n, n].
        B: [n, m].
        Q: [n, n].
        R: [m, m].
        start: The mean of the first x, [n], or one number for all its entries.
        start_cov: Its covariance, [n, n]. It is Gaussian.
        noise_cov: That of w, which is Gaussian too.
        discount: γ, in [0, 1].
        horizon: The most steps in an episode. One of the two is needed.
    """
    A, B, start = as_numbers("A", A), as_numbers("B", B), as_numbers("start", start)
    n = len(A) if A.ndim else start.size
    m = B.shape[1] if B.ndim == 2 else n
    if start.shape not in ((), (n,)) or not np.isfinite(start).all():
        raise ValueError(f"start must be one finite number or {n} of them, not {start}.")
    system = System(
        A=_matrix("A", A, n, n),
        B=_matrix("B", B, n, m),
        Q=_matrix("Q", Q, n, n),
        R=_matrix("R", R, m, m),
        start=np.full(n, start) if A.ndim else start.copy(),
        start_root=_root("start_cov", start_cov, n),
        noise_root=_root("noise_cov", noise_cov, n),
    )
    if horizon is None and np.all(discount == 1):
        raise ValueError("An LQR never terminates. Give it a horizon or a discount below 1.")
    return LQR(system.reset, system.step, discount=discount, horizon=horizon, system=system)


def _matrix(name: str, given: Any, *shape: int) -> np.ndarray:
    matrix = as_numbers(name, given)
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be finite.")
    if matrix.shape not in ((), shape):
        raise ValueError(f"{name} must be a number or {list(shape)}, not {list(matrix.shape)}.")
    return matrix.copy() if matrix.ndim else matrix * np.eye(shape[0], shape[1])


def _root(name: str, given: Any, size: int) -> np.ndarray:
    """It has a column for each direction in which there is noise, and so may have none."""
    covariance = _matrix(name, given, size, size)
    variances, axes = np.linalg.eigh(covariance)
    if not np.allclose(covariance, covariance.T) or variances[0] < -1e-6 * variances[-1]:
        raise ValueError(f"{name} must be symmetric and positive semidefinite.")
    return axes[:, variances > 0] * np.sqrt(variances[variances > 0])


def _noise(key: jax.Array, root: jax.Array) -> jax.Array:
    return (root * jax.random.normal(key, (1, root.shape[1]))).sum(1)
