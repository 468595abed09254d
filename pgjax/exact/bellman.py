"""Values and visitation counts with no horizon: (I − γP) v = r and (I − γP)ᵀ η = h."""

from typing import NamedTuple

import numpy as np

from pgjax.exact import graph
from pgjax.exact.chain import Chain, backup
from pgjax.exact.linear import ENTRYWISE, EPS, TOLERANCE, Equation, LinearSystem

MAX_LENGTH = 1e12
"""The longest mean episode: the solve's relative error is about 1e-16 times as large."""


class Values(NamedTuple):
    value: np.float64
    v: np.ndarray
    q: np.ndarray
    visits: np.ndarray
    advantages: np.ndarray  # Σ_t γᵗ P(s_t = s) (q_t(s, a) − v_t(s)), which multiplies ∇π(a | s).
    error_bound: float  # On `value`.
    method: str


class Episodic(NamedTuple):
    """The states whose episodes surely end, and equations that are right for them."""

    states: np.ndarray
    system: LinearSystem
    longest: float  # No episode from those states lasts longer, on average.


def unlimited_horizon(chain: Chain) -> Values:
    """Where v is undefined, it is NaN."""
    states, system, longest = episodic_part(chain, chain.mdp.discount)
    rewards, (v, visits) = chain.rewards * states, np.zeros((2, len(states)))
    stakes = chain.average(np.abs(chain.dynamics.rewards))
    # An iteration is accurate relative to the largest value, and J may be far smaller than that.
    for tolerance in (TOLERANCE, 0, ENTRYWISE):
        equations = Equation(rewards, False, v), Equation(chain.start, True, visits)
        v, visits = system.solve(*equations, tolerance=tolerance)
        v[chain.mdp.terminal], visits = 0, np.maximum(visits, 0) * states
        q = backup(chain.mdp, np.where(states, v, np.nan))
        residual = np.where(states, np.abs(chain.average(q) - v), 0)
        # J's error is η · residual, for the true η. The second term allows for the error of ours.
        error = total(visits, residual) + longest * system.slack * visits.sum() * residual.max()
        floor = rounding(chain, total(visits, 2 * np.abs(v) + stakes))
        if not system.slack or error <= 10 * TOLERANCE * total(visits, stakes) + floor:
            break
    value, v = total(chain.start, v), np.where(states, v, np.nan)
    return Values(value, v, q, visits, chain.advantages(visits, q), error + floor, system.method)


def total(weights: np.ndarray, x: np.ndarray) -> np.float64:
    """A dot product by pairwise summation, which keeps its digits over a million terms."""
    return (weights * x).sum()


def rounding(chain: Chain, terms: float) -> float:
    """The most that rounding does to Bellman equations whose terms have this size in all."""
    return float(EPS * (chain.dynamics.widest + chain.mdp.num_actions + 16) * terms)


def always_ends(discount: float) -> bool:
    """Whether the discount alone keeps episodes short enough to solve."""
    return (1 - discount) * MAX_LENGTH >= 1


def episodic_part(chain: Chain, discount: float) -> Episodic:
    """It holds all that the start can reach, or else the problem is refused."""
    if always_ends(discount):
        return Episodic(np.ones(len(chain.start), bool), chain.system(discount), 1 / (1 - discount))

    def reached() -> np.ndarray:
        return graph.reachable_from(chain.moves, chain.start > 0)

    remedy = "Give the problem a horizon or a discount below 1, or change the policy."
    stuck = chain.stuck()
    if stuck.any() and (met := stuck & reached()).any():
        raise ValueError(
            f"The policy never terminates from {graph.listed(met)}, which the start "
            f"reaches, so J is undefined at discount 1. {remedy}"
        )
    # Every state that can be solved, if that goes well; otherwise those that J depends on.
    for choose in (
        lambda: ~graph.leading_to(chain.moves, stuck),
        lambda: reached() | (chain.exits == 1),
    ):
        states = choose()
        system = chain.system(discount, stops=~states)
        lengths = mean_lengths(system, len(states))
        if not (too_long := states & (lengths > MAX_LENGTH)).any():
            return Episodic(states, system, lengths.max(initial=1, where=states))
    raise ValueError(
        f"The policy almost never terminates from {graph.listed(too_long)}: episodes last over "
        f"{MAX_LENGTH:g} steps, which float64 cannot solve. {remedy}"
    )


def mean_lengths(system: LinearSystem, size: int) -> np.ndarray:
    """The mean steps to the end from each state, or infinity where rounding has swamped them."""
    (lengths,) = system.solve(Equation(np.ones(size)))
    return np.where(lengths > 0.5, lengths, np.inf)
