"""Values and visitation counts with no horizon: (I − γP) v = r and (I − γP)ᵀ η = h."""

from typing import NamedTuple

import numpy as np

from pgjax.exact import graph
from pgjax.exact.chain import Chain, backup
from pgjax.exact.linear import ENTRYWISE, EPS, TOLERANCE, Equation, LinearSystem
from pgjax.exact.reduction import MAX_STATES, Reduction, dense, mean_change

MAX_LENGTH = 1e12
"""The longest mean episode of a `LinearSystem`, whose relative error is 1e-16 times as large."""

_FEW_STATES, _LONG = 512, 1e7  # Reducing so few is quick, and so long an episode costs 7 digits.
_REMEDY = "Give the problem a horizon or a discount below 1, or change the policy."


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
    lengths: np.ndarray | float  # No episode from each of those lasts longer, on average.


def unlimited_horizon(chain: Chain) -> Values:
    """Where v is undefined, it is NaN."""
    states, system, lengths = part = _part_that_ends(chain, chain.mdp.discount)
    longest = float(np.max(lengths))
    if not always_ends(chain.mdp.discount) and needs_reduction(len(states), longest):
        return _by_reduction(chain, states)
    _require_short(part, f"solve for more than {MAX_STATES:,} states")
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


@np.errstate(all="ignore")
def _by_reduction(chain: Chain, states: np.ndarray) -> Values:
    """The end of an episode is one more state, of value 0, which leads to the start."""
    dynamics, discount, end = chain.dynamics, chain.mdp.discount, len(states)
    ending = (1 - discount) + discount * dynamics.exits
    moves = np.zeros((end + 1, end + 1))
    moves[:end, :end] = discount * dense(chain.moves) * states[:, None]
    moves[:end, end], moves[end, :end] = np.where(states, chain.average(ending), 1), chain.start
    reduction = Reduction(moves, last=end)
    visits = reduction.visits()[:end]
    differences = reduction.differences(np.append(chain.rewards * states, 0))
    if not (np.isfinite(visits.sum()) and np.isfinite(differences).all()):
        raise ValueError(
            "The policy almost never terminates: the length or the return of an episode is beyond "
            f"the range of float64. {_REMEDY}"
        )
    v = differences[:end, end].copy()
    gains = dynamics.rewards + discount * mean_change(dynamics.moves, differences)
    gains -= ending * v[:, None]  # q(s, a) − v(s)
    value, v = total(chain.start, v), np.where(states, v, np.nan)
    q = backup(chain.mdp, v)
    advantages = chain.advantages(visits, np.where(np.isnan(q), np.nan, gains))
    return Values(value, v, q, visits, advantages, reduction_error(chain, visits), "GTH")


def needs_reduction(size: int, longest: float) -> bool:
    """Whether a chain that takes `longest` steps to end, or to mix, goes to state reduction."""
    return size <= MAX_STATES and longest > (_LONG if size <= _FEW_STATES else MAX_LENGTH)


def reduction_error(chain: Chain, visits: np.ndarray) -> float:
    """A relative error of ε in each chance changes each of the visits by about 2 S ε at most."""
    stakes = chain.average(np.abs(chain.dynamics.rewards))
    return rounding(chain, 2 * len(visits) * total(visits, stakes))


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
    _require_short(part := _part_that_ends(chain, discount), "solve for this quantity")
    return part


def _require_short(part: Episodic, task: str) -> None:
    if np.any(too_long := part.lengths > MAX_LENGTH):
        raise ValueError(
            f"The policy almost never terminates from {graph.listed(part.states & too_long)}: "
            f"episodes last over {MAX_LENGTH:g} steps, which float64 cannot {task}. {_REMEDY}"
        )


def _part_that_ends(chain: Chain, discount: float) -> Episodic:
    if always_ends(discount):
        return Episodic(np.ones(len(chain.start), bool), chain.system(discount), 1 / (1 - discount))

    def reached() -> np.ndarray:
        return graph.reachable_from(chain.moves, chain.start > 0)

    stuck = chain.stuck()
    if stuck.any() and (met := stuck & reached()).any():
        raise ValueError(
            f"The policy never terminates from {graph.listed(met)}, which the start "
            f"reaches, so J is undefined at discount 1. {_REMEDY}"
        )
    # Every state that can be solved, if that goes well; otherwise those that J depends on.
    for choose in (
        lambda: ~graph.leading_to(chain.moves, stuck),
        lambda: reached() | (chain.exits == 1),
    ):
        states = choose()
        system = chain.system(discount, stops=~states)
        lengths = np.where(states, mean_lengths(system, len(states)), 1)
        if lengths.max() <= MAX_LENGTH:
            break
    return Episodic(states, system, lengths)


def mean_lengths(system: LinearSystem, size: int) -> np.ndarray:
    """The mean steps to the end from each state, or infinity where rounding has swamped them."""
    (lengths,) = system.solve(Equation(np.ones(size)))
    return np.where(lengths > 0.5, lengths, np.inf)
