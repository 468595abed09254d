"""Average reward: μᵀ (I − P) = 0 with Σ μ = 1, and (I − P) v = r − μ·r with μ·v = 0.

Both are singular as they stand. Cutting the chain at each return to one state, the anchor, leaves
an episodic problem, which has one solution whether or not the chain is periodic.
"""

import numpy as np
from scipy.sparse import csgraph

from pgjax.exact.bellman import MAX_LENGTH, Values, listed
from pgjax.exact.chain import Chain
from pgjax.exact.linear import LinearSystem

_SCOUTING_STEPS = 32


def average_reward(chain: Chain) -> Values:
    """Returns differential values, and the stationary distribution as the visits."""
    recurrent = _recurrent_class(chain)
    if len(recurrent) == 1:
        stationary, v = np.ones(1), np.zeros(1)
    else:
        stationary, v = _solve(chain, recurrent)
    q = chain.backup(v) - stationary @ chain.rewards
    return Values(v, q, stationary, chain.advantages(stationary, q))


def _recurrent_class(chain: Chain) -> np.ndarray:
    """A mask of the states that the chain never leaves, which must all reach each other."""
    count, labels = csgraph.connected_components(chain.transitions, connection="strong")
    here, there = (labels[x] for x in chain.transitions.tocoo().coords)
    closed = np.setdiff1d(np.arange(count), here[here != there])
    if len(closed) > 1:
        raise ValueError(
            f"The policy's chain has {len(closed):,} recurrent classes, so its average reward "
            f"depends on the start. One is {listed(labels == closed[0])}; another is "
            f"{listed(labels == closed[1])}. Connect them, or use a discount."
        )
    return labels == closed[0]


def _solve(chain: Chain, recurrent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # The digits lost are those of the time to reach the anchor, so it should be a likely state.
    likely = recurrent / recurrent.sum()
    for _ in range(_SCOUTING_STEPS):
        likely = (likely + likely @ chain.transitions) / 2
    anchor, others, system, times = _cut(chain, likely)
    if not times.max() <= 100 * len(likely):
        discounted = LinearSystem(chain.bellman_matrix(1 - 10 / MAX_LENGTH))
        anchor, others, system, times = _cut(chain, discounted.solve(likely, transpose=True))
    if (slow := ~(times <= MAX_LENGTH)).any():
        raise ValueError(
            f"The policy's chain almost has several recurrent classes: state {anchor} is over "
            f"{MAX_LENGTH:g} steps away from {listed(slow)}, which float64 cannot solve."
        )

    stationary, v = np.ones(len(likely)), np.zeros(len(likely))
    leaving = chain.transitions[[anchor]].toarray()[0]
    stationary[others] = system.solve(leaving[others], transpose=True)
    stationary = np.where(recurrent, stationary, 0) / stationary[recurrent].sum()
    v[others] = system.solve((chain.rewards - stationary @ chain.rewards)[others])
    return stationary, v - stationary @ v


def _cut(chain: Chain, likely: np.ndarray) -> tuple[int, np.ndarray, LinearSystem, np.ndarray]:
    """Returns the anchor, the other states, their equations, and the mean steps to reach it."""
    anchor = int(likely.argmax())
    others = np.arange(len(likely)) != anchor
    system = LinearSystem(chain.bellman_matrix()[others][:, others])
    times = np.ones(len(likely))
    times[others] = system.solve(times[others])
    return anchor, others, system, np.where(times > 0.5, times, np.inf)
