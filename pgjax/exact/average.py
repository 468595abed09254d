"""Average reward: μᵀ (I − P) = 0 with Σ μ = 1, and (I − P) v = r − μ·r with μ·v = 0.

Both are singular as they stand. Letting the chain end at one state, the anchor, leaves an episodic
problem with the same μ and v, which has one solution whether or not the chain is periodic.
"""

import numpy as np

from pgjax.exact.bellman import MAX_LENGTH, Values, mean_lengths, rounding, total
from pgjax.exact.chain import Chain, backup
from pgjax.exact.graph import listed
from pgjax.exact.linear import Equation, LinearSystem

_SCOUTING_STEPS = 32


def average_reward(chain: Chain) -> Values:
    """Returns differential values, and the stationary distribution as the visits."""
    recurrent = only_class(chain.recurrent_classes(), "The policy's chain")
    anchor, system, longest = _anchored(chain, recurrent)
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


def only_class(classes: np.ndarray, whose: str) -> np.ndarray:
    """A mask of the one recurrent class."""
    if classes.max() > 0:
        raise ValueError(
            f"{whose} has {classes.max() + 1:,} recurrent classes, so its average reward "
            f"depends on the start. One is {listed(classes == 0)}; another is "
            f"{listed(classes == 1)}. Connect them, or use a discount."
        )
    return classes == 0


def _anchored(chain: Chain, recurrent: np.ndarray) -> tuple[np.ndarray, LinearSystem, float]:
    """Returns the anchor as a unit vector, its equations, and the most mean steps to their end."""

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
    if (slow := times > MAX_LENGTH).any():
        raise ValueError(
            f"The policy's chain almost has several recurrent classes: state {anchor.argmax()} is "
            f"over {MAX_LENGTH:g} steps away from {listed(slow)}, which float64 cannot solve."
        )
    return anchor, system, times.max()
