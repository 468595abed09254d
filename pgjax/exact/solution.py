"""The policy gradient theorem: ∇J = Σ_s η(s) Σ_a ∇π(a | s) (q(s, a) − v(s))."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from pgjax import printing
from pgjax.arguments import PyTree, any_traced, as_params, as_pytree, named_leaves
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.exact.bellman import finite_horizon, unlimited_horizon
from pgjax.exact.chain import Chain
from pgjax.failure import replay
from pgjax.policies import (
    Policy,
    PolicyTable,
    acting_states,
    moves_off_zero,
    require_valid,
    tabulate,
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A policy's exact value and gradient, as float64 NumPy arrays.

    Attributes:
        value: J.
        grad: ∇J, with the structure of params.
        v: State values [S]; with a horizon, the first step's. At γ = 1 it is NaN in a state that
            the start cannot reach, if an episode from there might never end.
        q: Action values [S, A], likewise.
        visits: η(s) = Σ_t γᵗ P(s_t = s), which is zero in terminal states.
        distribution: The on-policy distribution μ = η / Σ η.
    """

    value: np.float64
    grad: PyTree
    v: np.ndarray
    q: np.ndarray
    visits: np.ndarray
    distribution: np.ndarray

    def __repr__(self) -> str:
        rows = [
            ("value", f"{self.value: .10g}"),
            ("Σ visits", f"{self.visits.sum(): .6g}"),
            ("‖grad‖", f"{printing.norm(self.grad): .6g}"),
            *printing.entries("grad", self.grad),
        ]
        return printing.table(f"Solution on {len(self.v):,} states", rows)


def solve(mdp: MDP, policy: Policy, params: PyTree) -> Solution:
    """Computes J, ∇J, values and visitation counts for a differentiable policy.

    The solve is float64 whatever JAX's x64 flag says, and the policy runs at its own precision.
    """
    states = acting_states(require_mdp(mdp))
    inputs = (as_pytree(policy), as_params(params), states)
    log_probs, valid = _evaluate(*inputs, mdp.num_actions)
    if any_traced(log_probs):
        raise TypeError("solve runs in NumPy, so it cannot be used under jit, vmap or grad.")
    if not valid:
        raise ValueError(replay(lambda *inputs: _evaluate(*inputs, mdp.num_actions), *inputs)[0])

    probs = np.exp(np.asarray(log_probs, np.float64))
    chain = Chain(mdp, probs / probs.sum(1, keepdims=True))
    v, q, visits, advantages = (
        unlimited_horizon(chain) if mdp.horizon is None else finite_horizon(chain, mdp.horizon)
    )
    starts = chain.start > 0
    return Solution(
        value=chain.start[starts] @ v[starts],
        grad=_gradient(inputs, chain.policy, advantages, log_probs.dtype),
        v=v,
        q=q,
        visits=visits,
        distribution=visits / (visits.sum() or 1),
    )


def _gradient(
    inputs: tuple[Policy, PyTree, np.ndarray],
    policy: np.ndarray,
    advantages: np.ndarray,
    dtype: np.dtype,
) -> PyTree:
    """Σ advantages ∇π, as Σ π advantages ∇ log π where π > 0, which keeps more digits."""
    undefined = np.isnan(advantages)
    advantages = np.where(undefined, 0, advantages)
    on_log_probs, on_probs = policy * advantages, np.where(policy == 0, advantages, 0)
    # Scaled, so that a tiny or huge gradient stays within the range of the policy's dtype.
    scale = np.abs(on_log_probs).max() or 1
    scaled: list[Any] = [(weights / scale).astype(dtype) for weights in (on_log_probs, on_probs)]
    grad, reaches_undefined = _pull_back(*inputs, PolicyTable(*scaled), undefined)
    if reaches_undefined:
        raise ValueError(
            "J has no gradient here: an action of probability 0, which changes with params, leads "
            "to states where the policy never terminates."
        )
    grad = jax.tree.map(lambda g: scale * np.asarray(g, np.float64), grad)
    for name, leaf in named_leaves("grad", grad).items():
        if not np.isfinite(leaf).all():
            raise ValueError(f"{name} is not finite: the policy's derivative is NaN or infinite.")
    return grad


@functools.partial(jax.jit, static_argnums=3)
def _evaluate(
    policy: Policy, params: PyTree, states: jax.Array, num_actions: int
) -> tuple[jax.Array, jax.Array]:
    table = tabulate(policy, params, states, num_actions)
    return table.log_probs, require_valid(policy, params, states, table)


@jax.jit
def _pull_back(
    policy: Policy, params: PyTree, states: jax.Array, weights: PolicyTable, undefined: jax.Array
) -> tuple[PyTree, jax.Array]:
    table, pullback = jax.vjp(lambda p: tabulate(policy, p, states, undefined.shape[1]), params)
    (grad,) = pullback(weights._replace(probs=None) if table.probs is None else weights)
    return grad, moves_off_zero(pullback, table, undefined)
