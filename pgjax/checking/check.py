"""Checking an estimator that is written in JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from pgjax.arguments import Estimator, PyTree, as_args, as_count, as_params, has_critic, widened
from pgjax.backend import aimed_at
from pgjax.checking.evidence import FEWEST_FOR_SPREAD, Evidence
from pgjax.checking.inquiry import Inquiry
from pgjax.checking.report import Report
from pgjax.draws import BuiltEstimator, Reading, draw
from pgjax.engine.devices import as_mesh
from pgjax.engine.runner import Runner
from pgjax.exact.reference import gradient_of
from pgjax.exact.solution import Solution
from pgjax.vectors import Layout, flatten


def check(
    estimator: Estimator,
    key: jax.Array,
    params: PyTree,
    exact: Solution | PyTree,
    *,
    args: tuple[Any, ...] = (),
    rtol: float = 0.05,
    atol: float = 0.0,
    alpha: float = 0.01,
    up_to_scale: bool = False,
    max_draws: int = 2**20,
    mesh: Mesh | None = None,
) -> Report:
    """Draws from an estimator until it is clear whether its mean is the exact gradient.

    With tol = atol + rtol ‖exact‖, the verdict is "pass" with probability at most `alpha` when
    ‖bias‖ > tol, and "biased" with probability at most `alpha` when ‖bias‖ < tol / 2. It is
    "inconclusive" when `max_draws` cannot tell. Memory does not grow with the draws.

    Args:
        estimator: A pure JAX function `(key, params, *args) -> (value, grad)`.
        key: Draw i gets `jax.random.fold_in(key, i)`.
        params: Where to check. Of those for `actor_critic`, only the policy's are checked.
        exact: The true gradient there, or an `Expectation`. A `Solution` lets more causes be named.
        args: The estimator's trailing arguments.
        rtol: The tolerance, as a share of ‖exact‖.
        atol: Added to that. A gradient of zero needs it.
        alpha: The chance of each wrong verdict.
        up_to_scale: Whether to forgive a positive factor.
        max_draws: The most draws to make.
        mesh: Devices to share the draws among.
    """
    max_draws = as_count("max_draws", max_draws, least=FEWEST_FOR_SPREAD)
    params, args = as_params(params), as_args(args)
    with aimed_at(as_mesh(mesh), params):
        if isinstance(estimator, BuiltEstimator):  # A bias is to be measured, and not refused.
            estimator = Reading(estimator.reading(params, args).draw)
            params = jax.tree.map(widened, params)
        if has_critic(params):
            estimator, params = _of_the_policy(estimator, params, gradient_of(exact))
        layout = Layout("grad", params)
        inquiry = Inquiry(layout, exact, rtol=rtol, atol=atol, alpha=alpha, up_to_scale=up_to_scale)
        runner = Runner(functools.partial(_without_value, estimator), key, params, args, mesh)
        report = inquiry.in_turns(_Sampler(runner, max_draws), max_draws)
    if report.verdict == "biased" and isinstance(exact, Solution):
        here, there = flatten(params), flatten(exact.policy.params)
        if not np.allclose(here, there):
            return report.noting("note", "exact was solved at other params than these.")
    return report


def assert_unbiased(
    estimator: Estimator, key: jax.Array, params: PyTree, exact: Solution | PyTree, **options: Any
) -> Report:
    """Runs `check`, and raises an AssertionError that holds its report unless that is a pass."""
    __tracebackhide__ = True
    report = check(estimator, key, params, exact, **options)
    if report.verdict != "pass":
        raise AssertionError(report)
    return report


def _of_the_policy(estimator: Estimator, params: PyTree, exact: PyTree) -> tuple[Estimator, PyTree]:
    """J does not depend on a critic, whose entry in a draw serves only to fit it."""
    if not has_critic(exact):
        return functools.partial(_policy_part, estimator, params), params["policy"]
    if any(np.any(x) for x in jax.tree.leaves(exact["critic"])):
        return estimator, params
    return functools.partial(_blank_critic, estimator), params


def _policy_part(
    estimator: Estimator, both: PyTree, key: jax.Array, params: PyTree, *args: Any
) -> tuple[None, PyTree]:
    return None, draw(estimator, key, type(both)({**both, "policy": params}), args)[1]["policy"]


def _blank_critic(
    estimator: Estimator, key: jax.Array, params: PyTree, *args: Any
) -> tuple[None, PyTree]:
    grad = draw(estimator, key, params, args)[1]
    return None, type(grad)({**grad, "critic": jax.tree.map(jnp.zeros_like, grad["critic"])})


def _without_value(
    estimator: Estimator, key: jax.Array, params: PyTree, *args: Any
) -> tuple[None, PyTree]:
    """The value is neither computed nor required to be finite."""
    return None, draw(estimator, key, params, args)[1]


class _Sampler:
    def __init__(self, runner: Runner, max_draws: int) -> None:
        self._runner, self._max_draws = runner, max_draws
        if self._runner.traced:
            raise TypeError("check looks at its draws, so it cannot run under jit, vmap or grad.")
        double = all(x.dtype == np.float64 for x in jax.tree.leaves(self._runner.shapes))
        self.dtype = np.float64 if double else np.float32

    def extend(self, evidence: Evidence, count: int, report: Callable[[int], object]) -> None:
        blank = jax.device_put(evidence.blank())
        buckets = self._runner.summarise(
            blank, evidence.count, count, report, planned=self._max_draws
        )
        evidence.add(jax.device_get(buckets), count)

    def is_random(self) -> bool:
        try:  # vmap refuses to leave a result unbatched if it depends on the draw's number.
            jax.eval_shape(jax.vmap(self._runner.draws.__call__, out_axes=None), jnp.arange(2))
        except (ValueError, NotImplementedError):
            return True
        return False
