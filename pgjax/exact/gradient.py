"""A policy at fixed params: its probabilities in float64, and sums of their gradients."""

import functools
from typing import Any

import jax
import numpy as np

from pgjax._core.compiling import Jit
from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree, any_traced, as_params, named_leaves, widened
from pgjax.envs.mdp import MDP
from pgjax.failure import replay
from pgjax.policies import (
    Policy,
    PolicyTable,
    Situations,
    moves_off_zero,
    read_policy,
    require_valid,
    situations_of,
    tabulate,
)
from pgjax.vectors import Layout, flatten


class FixedPolicy:
    """A policy evaluated in every state of an MDP.

    Attributes:
        probs: π(a | s), [S, A].
        dtype: The precision that the policy runs at.
        inputs: The first three arguments of `tabulate`.
    """

    def __init__(self, mdp: MDP, policy: Policy, params: PyTree) -> None:
        params = as_params(params)
        self.params = jax.tree.map(widened, params)
        self.inputs = inputs = (read_policy(policy, params, mdp), self.params, situations_of(mdp))
        log_probs, valid = _evaluate(*inputs)
        if any_traced(log_probs):
            raise TypeError("solve runs in NumPy, so it cannot be used under jit, vmap or grad.")
        if not valid:
            raise ValueError(replay(_evaluate, *inputs)[0])
        self.probs, self.dtype = np.exp(np.asarray(log_probs), dtype=np.float64), log_probs.dtype
        self.probs /= np.einsum("sa->s", self.probs)[:, None]

    def gradient(self, advantages: np.ndarray) -> PyTree:
        """Σ advantages ∇π, as Σ π advantages ∇ log π where π > 0, which keeps more digits."""
        undefined = np.isnan(advantages)
        if undefined.any():
            advantages = np.where(undefined, 0, advantages)
        on_log_probs, on_probs = self.probs * advantages, np.zeros(advantages.shape, self.dtype)
        never = (self.probs == 0) & (self.inputs[0].shapes.probs is not None)
        # Scaled, so that a tiny or huge gradient stays within the range of the policy's dtype.
        least = 1e-30 * np.abs(advantages[never]).max(initial=0)
        scale = max(on_log_probs.max(), -on_log_probs.min(), least) or 1
        on_log_probs /= scale
        on_probs[never] = advantages[never] / scale
        scaled: list[Any] = [on_log_probs.astype(self.dtype), on_probs]
        grad, reaches_undefined = _pull_back(*self.inputs, PolicyTable(*scaled), undefined)
        if reaches_undefined:
            raise ValueError(
                "J has no gradient here: an action of probability 0, which changes with params, "
                "leads to states where the policy never terminates."
            )
        grad = jax.tree.map(lambda g: np.multiply(np.asarray(g), scale, dtype=np.float64), grad)
        for name, leaf in named_leaves("grad", grad).items():
            if not np.isfinite(leaf).all():
                raise ValueError(
                    f"{name} is not finite: the policy's derivative is NaN or infinite."
                )
        return grad

    def moves_off_zero(self, at: np.ndarray) -> bool:
        """Whether an action in the mask `at` has probability 0, which changes with params."""
        zeros: Any = np.zeros(at.shape, self.dtype)
        return bool(at.any() and _pull_back(*self.inputs, PolicyTable(zeros, zeros), at)[1])

    @functools.cached_property
    def layout(self) -> Layout:
        """That of params, as one vector [K]."""
        return Layout("params", self.params)

    def scores(self, direction: np.ndarray) -> np.ndarray:
        """direction · ∇ log π(a | s), as [S, A] for a vector [K]. It is zero where π is."""
        scale = np.abs(direction).max() or 1
        scores = _push_forward(*self.inputs, self.layout.tree(direction / scale))
        return np.where(self.probs > 0, scale * np.asarray(scores, np.float64), 0)

    def sum_of_scores(self, weights: np.ndarray) -> np.ndarray:
        """Σ weights ∇ log π, as a vector [K] for weights [S, A]."""
        weights = np.where(self.probs > 0, weights, 0)
        scale = np.abs(weights).max() or 1
        scaled: list[Any] = [
            (weights / scale).astype(self.dtype),
            np.zeros_like(weights, self.dtype),
        ]
        grad, _ = _pull_back(*self.inputs, PolicyTable(*scaled), np.zeros(weights.shape, bool))
        return scale * flatten(grad)


@Jit
def _push_forward(
    policy: Traced, params: PyTree, situations: Situations, direction: PyTree
) -> jax.Array:
    tangents = jax.tree.map(lambda d, p: d.astype(p.dtype), direction, params)
    _, table = jax.jvp(lambda p: tabulate(policy, p, situations), [params], [tangents])
    return table.log_probs


@Jit
def _evaluate(
    policy: Traced, params: PyTree, situations: Situations
) -> tuple[jax.Array, jax.Array]:
    table = tabulate(policy, params, situations)
    return table.log_probs, require_valid(policy, params, situations, table)


@Jit
def _pull_back(
    policy: Traced,
    params: PyTree,
    situations: Situations,
    weights: PolicyTable,
    undefined: jax.Array,
) -> tuple[PyTree, jax.Array]:
    table, pullback = jax.vjp(lambda p: tabulate(policy, p, situations), params)
    (grad,) = pullback(weights._replace(probs=None) if table.probs is None else weights)
    return grad, moves_off_zero(pullback, table, undefined)
