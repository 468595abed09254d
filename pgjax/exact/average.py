"""Average reward: μᵀ (I − P) = 0 with Σ μ = 1, and (I − P) v = r − μ·r with μ·v = 0.

Both are singular as they stand. Letting the chain end at one state, the anchor, leaves an episodic
problem with the same μ and v, which has one solution whether or not the chain is periodic. That
loses as many digits as the time to reach the anchor has, so a nearly decomposable chain goes to
state reduction instead.
"""

import numpy as np

from pgjax.exact.bellman import (
    MAX_LENGTH,
    Values,
    mean_lengths,
    needs_reduction,
    reduction_error,
    rounding,
    total,
)
from pgjax.exact.chain import Chain, backup
from pgjax.exact.graph import listed
from pgjax.exact.linear import Equation, LinearSystem
from pgjax.exact.reduction import MAX_STATES, Reduction, dense, mean_change

_SCOUTING_STEPS = 32


def average_reward(chain: Chain) -> Values:
    """Returns differential values, and the stationary distribution as the visits."""
    recurrent = only_class(chain.recurrent_classes(), "The policy's chain")
    anchor, system, times = _anchored(chain, recurrent)
    if needs_reduction(len(times), longest := times.max()):
        return by_reduction(chain)[0]
    if longest > MAX_LENGTH:
        raise ValueError(
            f"The policy's chain almost has several recurrent classes: state {anchor.argmax()} is "
            f"over {MAX_LENGTH:g} steps away from {listed(times > MAX_LENGTH)}, which can be "
            f"solved only for up to {MAX_STATES:,} states. Connect them better, or use a discount."
        )
    (stationary,) = system.solve(Equation(anchor, transpose=True))
    stationary = np.maximum(stationary, 0) * recurrent
    stationary /= stationary.sum()
    gain = total(stationary, chain.rewards)
    (v,) = system.solve(Equation(chain.rewards - gain))
    v -= total(stationary, v)
    q = backup(chain.mdp, v) - gain

    # The gain's error is μ · residual, for the true μ.
    residual = np.abs(chain.average(q) - v)
    error = total(stationary, residual) + min(2 * longest * system.slack, 1) * residual.max()
    stakes = chain.average(np.abs(chain.dynamics.rewards))
    error += rounding(chain, total(stationary, 2 * np.abs(v) + stakes))
    return Values(gain, v, q, stationary, chain.advantages(stationary, q), error, system.method)


@np.errstate(all="ignore")
def by_reduction(chain: Chain) -> tuple[Values, np.ndarray]:
    """Also returns q(s, a) − v(s), which has digits that q and v are too large to hold."""
    reduction = Reduction(dense(chain.moves))
    stationary = reduction.visits()
    stationary /= stationary.sum()
    # Measured from a likely state's reward, r − J keeps its digits when that state is nearly all.
    level = chain.rewards[reduction.last]
    excess = total(stationary, chain.rewards - level)
    differences = reduction.differences(chain.rewards - level - excess)
    if not np.isfinite(differences).all():
        raise ValueError(
            "The policy's chain almost has several recurrent classes: the time to pass between "
            "them is beyond the range of float64. Connect them better, or use a discount."
        )
    v = differences @ stationary
    gains = chain.dynamics.rewards - level - excess + mean_change(chain.dynamics.moves, differences)
    advantages, error = chain.advantages(stationary, gains), reduction_error(chain, stationary)
    gain = total(stationary, chain.rewards)
    return Values(gain, v, v[:, None] + gains, stationary, advantages, error, "GTH"), gains


def only_class(classes: np.ndarray, whose: str) -> np.ndarray:
    """A mask of the one recurrent class."""
    if classes.max() > 0:
        raise ValueError(
            f"{whose} has {classes.max() + 1:,} recurrent classes, so its average reward "
            f"depends on the start. One is {listed(classes == 0)}; another is "
            f"{listed(classes == 1)}. Connect them, or use a discount."
        )
    return classes == 0


def _anchored(chain: Chain, recurrent: np.ndarray) -> tuple[np.ndarray, LinearSystem, np.ndarray]:
    """Returns the anchor as a unit vector, its equations, and the mean steps to their end."""

    def ending_at(likely: np.ndarray) -> tuple[np.ndarray, LinearSystem, np.ndarray]:
        anchor = np.eye(1, len(likely), int(np.where(recurrent, likely, -np.inf).argmax()))[0]
        system = chain.system(1, stops=anchor)
        return anchor, system, mean_lengths(system, len(likely))

    # The digits lost are those of the time to reach the anchor, so it should be a likely state.
    likely = recurrent / recurrent.sum()
    for _ in range(_SCOUTING_STEPS):
        likely = (likely + chain.forward(likely)) / 2
    anchor, system, times = ending_at(likely)
    if times.max() > 100 * len(likely):
        discounted = chain.system(1 - 10 / MAX_LENGTH)
        anchor, system, times = ending_at(*discounted.solve(Equation(likely, transpose=True)))
    return anchor, system, times
