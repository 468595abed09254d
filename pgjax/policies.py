"""Policies, and their evaluation in all the states of an MDP at once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._core.indexing import reads_outside
from pgjax._core.tracing import Traced, trace_by_params
from pgjax.arguments import PyTree, as_function, widened
from pgjax.derivatives import any_moves, uneven
from pgjax.distributions import Categorical, Distribution, given_probs
from pgjax.distributions.adapter import num_categories
from pgjax.envs.mdp import MDP
from pgjax.envs.memo import device_copy
from pgjax.failure import nan_unless, require
from pgjax.rows import row_sums

STATE = jax.ShapeDtypeStruct((), np.int32)

Policy: TypeAlias = Callable[[PyTree, jax.Array], Distribution]
"""`policy(params, observation) -> distribution`, for one observation."""


def softmax_policy(params: PyTree, state: jax.Array) -> Categorical:
    """The tabular policy π(a | s) ∝ exp(params[s, a])."""
    table = jnp.asarray(params)
    if table.ndim != 2:
        raise ValueError(f"softmax_policy needs params [S, A], not {list(table.shape)}.")
    return Categorical(logits=table[state])


class PolicyTable(NamedTuple):
    """π(a | s) as arrays [S, A]. `probs` is None where logits define the policy."""

    log_probs: jax.Array
    probs: jax.Array | None


class Situations(NamedTuple):
    """Where a policy must act in an MDP: one row for each state."""

    states: jax.Array  # Its index, or for a terminal one, where π may be undefined, a stand-in.
    feasible: jax.Array | None  # [S, A]


@device_copy
def situations_of(mdp: MDP) -> Situations:
    states = np.where(mdp.terminal, mdp.terminal.argmin(), np.arange(mdp.num_states))
    feasible = None if mdp.feasible is None else mdp.feasible[states]
    return Situations(*jax.device_put((states.astype(np.int32), feasible)))


def read_policy(policy: Policy, params: PyTree, mdp: MDP) -> Traced:
    """Traces it as a function `(params, state) -> PolicyTable`, for one row of the table."""
    num_actions, policy = mdp.num_actions, as_function(policy)

    def row(params: PyTree, state: jax.Array) -> PolicyTable:
        distribution = policy(params, state)
        check_actions(distribution, num_actions, "MDP")
        if isinstance(distribution, Categorical):
            log_probs = distribution.logits
        else:
            log_probs = widened(jax.vmap(distribution.log_prob)(jnp.arange(num_actions)))
        if log_probs.shape != (num_actions,):
            raise ValueError(
                f"The policy returned a batch of distributions, of shape {log_probs.shape[:-1]}. "
                "It takes one state, and must return one distribution over the actions."
            )
        return PolicyTable(log_probs, given_probs(distribution))

    with jax.default_matmul_precision("highest"):  # Accelerators default to fewer digits.
        traced = trace_by_params("The policy", row, params, STATE)
    # Known from the shape alone, so unlike `require_in_range` this can raise under jit.
    if policy is softmax_policy and len(params) < mdp.num_states:
        raise ValueError(
            f"params has {len(params)} rows: too few rows for the MDP's {mdp.num_states} states."
        )
    return traced


def tabulate(policy: Traced, params: PyTree, situations: Situations) -> PolicyTable:
    """Evaluates the policy in each state, and renormalises it over the feasible actions."""
    table = jax.vmap(policy, (None, 0))(params, situations.states)
    return table if situations.feasible is None else _restricted(table, situations.feasible)


def _restricted(table: PolicyTable, feasible: jax.Array) -> PolicyTable:
    valid = _sums_to_one(row_sums(jnp.exp(table.log_probs)))  # Renormalising must not hide this.
    logits = Categorical(logits=jnp.where(feasible, table.log_probs, -jnp.inf)).logits
    probs = table.probs
    if probs is not None:
        probs = Categorical(probs=jnp.where(feasible, probs, 0)).probs
    return PolicyTable(nan_unless(valid, logits), probs)


def _sums_to_one(totals: jax.Array) -> jax.Array:
    return jnp.abs(totals - 1) < 0.02  # Loose enough for a policy in bfloat16.


def require_valid(
    policy: Traced, params: PyTree, situations: Situations, table: PolicyTable
) -> jax.Array:
    """Requires that `table` holds distributions, for which the policy had all the rows it read."""
    states = situations.states
    in_range = require_in_range("policy", lambda state: policy(params, state), len(states))
    totals = row_sums(jnp.exp(table.log_probs))[:, 0]
    valid = _sums_to_one(totals)
    return in_range & require(
        valid.all(),
        "The policy's probabilities in state {state} sum to {total:.4g}, not 1. Look for NaN or "
        "+inf in params, a negative probability, a state whose every action is masked or "
        "infeasible, or a table with too few rows.",
        state=states[valid.argmin()],
        total=totals[valid.argmin()],
    )


def require_in_range(name: str, read: Callable[[jax.Array], PyTree], num_states: int) -> jax.Array:
    """Requires that `read(state)` stays inside its arrays, since JAX clamps indices in silence."""
    # The barrier keeps XLA from evaluating the check while it compiles, which takes far longer.
    states = jax.lax.optimization_barrier(jnp.arange(num_states, dtype=jnp.int32))
    outside = jax.vmap(lambda state: reads_outside(lambda: read(state)))(states)
    return require(
        ~outside.any(),
        f"The {name} indexes past the end of an array in state {{state}}: its table has too few "
        f"rows for the MDP's {num_states} states.",
        state=outside.argmax(),
    )


def moves_off_zero(pullback: Callable[..., PyTree], table: PolicyTable, at: jax.Array) -> jax.Array:
    """Whether the probability of any action in the mask `at` is zero, yet changes with params."""
    if table.probs is None:
        return jnp.array(False)
    weights = jnp.where(at & (table.probs == 0), uneven(table.probs), 0)
    return any_moves(pullback(PolicyTable(jnp.zeros_like(table.log_probs), weights)))


def check_actions(distribution: Distribution, num_actions: int, problem: str) -> None:
    name = type(distribution).__name__
    count = num_categories(distribution)
    if count is None:
        raise TypeError(
            f"In this {problem} the policy must return a Categorical or a Bernoulli, not {name}. "
            "Wrap logits as pgjax.Categorical(logits=...)."
        )
    if count != num_actions:
        raise ValueError(
            f"The policy's {name} has {count} actions, but the {problem} has {num_actions}."
        )
