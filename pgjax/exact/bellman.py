"""Values and visitation counts of a chain, from the Bellman equations."""

from typing import NamedTuple

import numpy as np

from pgjax.exact.chain import Chain
from pgjax.exact.linear import LinearSystem

MAX_LENGTH = 1e12
"""The longest mean episode: the solve's relative error is about 1e-16 times as large."""
MAX_HORIZON = 10**6
MAX_HORIZON_STATES = 2**29


class Values(NamedTuple):
    v: np.ndarray
    q: np.ndarray
    visits: np.ndarray
    advantages: np.ndarray  # Σ_t γᵗ P(s_t = s) (q_t(s, a) − v_t(s)), which multiplies ∇π(a | s).


def evaluate(chain: Chain, horizon: int | None) -> Values:
    return unlimited_horizon(chain) if horizon is None else finite_horizon(chain, horizon)


def finite_horizon(chain: Chain, horizon: int, *, discount_visits: bool = True) -> Values:
    """Backward induction for v_t, then a forward pass for d_t(s) = γᵗ P(s_t = s), or P(s_t = s)."""
    size = len(chain.start)
    if horizon > MAX_HORIZON or horizon * size > MAX_HORIZON_STATES:
        raise ValueError(
            f"A horizon of {horizon:,} on {size:,} states is past the limit of {MAX_HORIZON:,} "
            f"steps and {MAX_HORIZON_STATES:,} steps × states. Shorten it, or pass horizon=None."
        )
    v = np.zeros((horizon + 1, size))
    for t in reversed(range(horizon)):
        v[t] = chain.rewards + chain.discount * (chain.transitions @ v[t + 1])

    forward = (chain.discount if discount_visits else 1) * chain.transitions.T
    d, visits, advantages = chain.start, np.zeros(size), np.zeros(chain.policy.shape)
    for t in range(horizon):
        visits += d
        advantages += d[:, None] * (chain.backup(v[t + 1]) - v[t, :, None])
        d = forward @ d
    return Values(v[0].copy(), chain.backup(v[1]), visits, advantages)


def unlimited_horizon(chain: Chain) -> Values:
    """Solves (I − γP) v = r and (I − γP)ᵀ η = h. Where v is undefined, it is NaN."""
    states, system = _well_posed_part(chain)
    v, visits = np.full(len(states), np.nan), np.zeros(len(states))
    v[states] = system.solve(chain.rewards[states])
    visits[states] = system.solve(chain.start[states], transpose=True)
    q = chain.backup(v)
    return Values(v, q, visits, chain.advantages(visits, q))


def _well_posed_part(chain: Chain) -> tuple[np.ndarray, LinearSystem]:
    """Returns a mask of states whose episodes surely end, and their equations.

    It holds all that the start can reach, or else the problem is refused.
    """
    matrix = chain.bellman_matrix()
    if (1 - chain.discount) * MAX_LENGTH >= 1:
        return np.ones(len(chain.start), bool), LinearSystem(matrix)

    remedy = "Give the problem a horizon or a discount below 1, or change the policy."
    reached = chain.reachable_from(chain.start > 0)
    stuck = ~chain.leading_to(chain.exits > 0)
    if (stuck & reached).any():
        raise ValueError(
            f"The policy never terminates from {listed(stuck & reached)}, which the start "
            f"reaches, so J is undefined at discount 1. {remedy}"
        )
    # Every state that can be solved, if that goes well; otherwise those that J depends on.
    for states in (~chain.leading_to(stuck), reached | (chain.exits == 1)):
        system = LinearSystem(matrix if states.all() else matrix[states][:, states])
        lengths = np.ones(len(states))
        lengths[states] = system.solve(lengths[states])
        too_long = ~((lengths > 0.5) & (lengths <= MAX_LENGTH))
        if not too_long.any():
            return states, system
    raise ValueError(
        f"The policy almost never terminates from {listed(too_long)}: episodes last over "
        f"{MAX_LENGTH:g} steps, which float64 cannot solve. {remedy}"
    )


def listed(mask: np.ndarray) -> str:
    states = np.flatnonzero(mask)
    more = f" and {len(states) - 10:,} more" if len(states) > 10 else ""
    return f"state{'s' * (len(states) > 1)} {', '.join(map(str, states[:10]))}{more}"
