"""A policy in every state of an MDP, and weighted sums of its scores ∇ log π(a | s).

The policy runs once for each state, not for each step, and so does its pullback.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree
from pgjax.derivatives import refusing_derivative
from pgjax.failure import require
from pgjax.policies import PolicyTable, Situations, moves_off_zero, require_valid, tabulate


class ScoredPolicy(NamedTuple):
    probs: jax.Array  # [S, A]
    gradient: Callable[[jax.Array], PyTree]  # Σ weights ∇ log π, for weights [S, A].
    valid: jax.Array


def undifferentiable(params: PyTree) -> PyTree:
    return refusing_derivative(
        params,
        TypeError,
        "This draw cannot be differentiated, because that would ignore how the sampled steps "
        "depend on params. Its second result already is the gradient.",
    )


def scored_policy(policy: Traced, params: PyTree, situations: Situations) -> ScoredPolicy:
    params = undifferentiable(params)
    table, pullback = jax.vjp(lambda p: tabulate(policy, p, situations), params)
    valid = require_valid(policy, params, situations, table) & require(
        ~moves_off_zero(pullback, table, jnp.ones(table.log_probs.shape, bool)),
        "An action has probability 0, which changes with params. It is never sampled, so the "
        "estimate would be biased. Keep the probabilities above 0, or use logits.",
    )

    def gradient(weights: jax.Array) -> PyTree:
        no_weights = jax.tree.map(jnp.zeros_like, table.probs)
        return pullback(PolicyTable(weights.astype(table.log_probs.dtype), no_weights))[0]

    return ScoredPolicy(jnp.exp(table.log_probs), gradient, valid)
