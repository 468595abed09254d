"""A sampled natural gradient, (F + damping I)⁻¹ ĝ, with F = E[∇ log π ∇ log πᵀ] over visits."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.sparse.linalg import cg

from pgjax.arguments import Estimator, PyTree, any_traced, as_count, as_function, has_critic
from pgjax.draws import BuiltEstimator, Reading, read
from pgjax.envs.env import Env
from pgjax.envs.mdp import MDP
from pgjax.estimators.sampler import Sampler, Visits
from pgjax.estimators.samplers import episodic
from pgjax.failure import nan_unless, require
from pgjax.policies import Policy

_TOLERANCE, _ACCEPTED, _MOST_ITERATIONS = 1e-3, 2e-2, 2000


def natural(
    estimator: Estimator,
    env: Env | MDP | None = None,
    policy: Policy | None = None,
    *,
    damping: Any = 1e-2,
    episodes: int | None = None,
    samples: int = 2048,
) -> BuiltEstimator:
    """Makes an estimator of `Solution.natural_gradient(damping)` from one of ∇J.

    F comes from episodes of its own. Its inverse is biased, by less as they and `samples` grow. If
    params holds a policy and a critic, the critic's gradient passes unchanged.

    Args:
        estimator: Of the policy gradient.
        env: The problem, unless `estimator` is from `reinforce` or `actor_critic`.
        policy: Likewise.
        damping: Added to the diagonal of F. It must be above 0, since a sampled F is singular.
        episodes: How many are run for F. By default as many as the estimator's, or else 256.
        samples: In an Env, how many of their steps are kept for F. In an MDP all count.
    """
    if np.ndim(damping) or not (any_traced(damping) or 0 < damping < math.inf):
        raise ValueError(f"damping must be a number above 0, not {damping!r}.")
    own = estimator.episodes if isinstance(estimator, BuiltEstimator) else None
    count = as_count("episodes", (own or 256) if episodes is None else episodes)
    problem = None if env is None or policy is None else episodic(env, policy, count, None)
    if problem is None and (env is not None or policy is not None or own is None):
        raise TypeError("Pass env and policy, unless reinforce or actor_critic made the estimator.")
    estimator, samples = as_function(estimator), as_count("samples", samples)
    traced = any_traced(damping)

    def read_both(params: PyTree, args: tuple[Any, ...]) -> Reading:
        inner = read(estimator, params, args)
        if problem is None:
            sampler = dataclasses.replace(inner.draw.sampler, episodes=count)  # type: ignore[attr-defined]
        else:
            sampler = problem.sampler(params["policy"] if has_critic(params) else params)
        added = damping if traced else np.float64(damping)
        return Reading(Natural(inner.draw, sampler, added, samples), inner.test)

    shown = "traced" if traced else f"{float(damping):.6}"
    return BuiltEstimator(f"Natural({estimator!r}, damping={shown})", read_both, own)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Natural:
    estimator: Estimator
    sampler: Sampler
    damping: Any
    samples: int = dataclasses.field(metadata={"static": True})

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[PyTree, PyTree]:
        keys = jax.random.split(key)
        value, grad = self.estimator(keys[0], params, *args)
        if not has_critic(params):
            return value, self._solve(keys[1], params, grad)
        step = self._solve(keys[1], params["policy"], grad["policy"])
        return value, type(grad)({**grad, "policy": step})

    def _solve(self, key: jax.Array, params: PyTree, grad: PyTree) -> PyTree:
        visits = self.sampler.visits(key, params, self.samples)
        with jax.default_matmul_precision("highest"):
            step, solved = _conjugate_gradients(
                visits, params, grad, jnp.asarray(self.damping, float)
            )
        return nan_unless(visits.valid & solved, step)


def _conjugate_gradients(
    visits: Visits, params: PyTree, grad: PyTree, damping: jax.Array
) -> tuple[PyTree, jax.Array]:
    _, scores = jax.linearize(visits.log_probs, params)
    sum_of_scores = jax.linear_transpose(scores, params)

    def product(x: PyTree) -> PyTree:
        (fisher,) = sum_of_scores(visits.shares.astype((along := scores(x)).dtype) * along)
        return jax.tree.map(lambda f, x: f + damping.astype(x.dtype) * x, fisher, x)

    # At unit length, so that a tiny gradient does not underflow in the inner products.
    size = optax.tree.norm(grad, ord="inf")
    unit = jax.tree.map(
        lambda g, p: (g / jnp.where(size > 0, size, 1)).astype(p.dtype), grad, params
    )
    step, _ = cg(product, unit, tol=_TOLERANCE, maxiter=_MOST_ITERATIONS)
    residual = optax.tree.norm(optax.tree.sub(unit, product(step)))
    return jax.tree.map(lambda x: x * size.astype(x.dtype), step), require(
        ~(residual > _ACCEPTED * optax.tree.norm(unit)),
        "The Fisher information is too nearly singular for damping={damping}. Raise it.",
        damping=damping,
    )
