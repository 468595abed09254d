"""The variance of one episode's REINFORCE estimate along a direction, with no baseline.

Let ψ be the score along that direction, G the return and X the estimate. With primes for the rest
of the episode, G = r + γG' and X = ψG + γX'. Multiplying out gives a Bellman equation for each
moment, whose rewards are made of the moments before it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from pgjax.exact.bellman import episodic_part, total
from pgjax.exact.chain import Chain
from pgjax.exact.horizon import steps_that_matter
from pgjax.exact.linear import Equation


class _Moments(NamedTuple):
    """E[G], E[X], E[G²], E[GX] and E[X²], from each state."""

    g: np.ndarray
    x: np.ndarray
    gg: np.ndarray
    gx: np.ndarray
    xx: np.ndarray


def episode_variance(chain: Chain, scores: np.ndarray) -> np.float64:
    """`scores` holds ψ, as [S, A]."""
    mdp, step = chain.mdp, _recursion(chain, scores)
    moments = _Moments(*np.zeros((5, mdp.num_states)))
    if horizon := steps_that_matter(mdp):
        for _ in range(horizon):
            moments = step(moments)
    else:
        # A step from a moment of zero gives the right-hand side of that moment's equation.
        for names, discount in (("g x", mdp.discount), ("gg gx xx", mdp.discount**2)):
            states, system, _ = episodic_part(chain, discount)
            for name in names.split():
                (solved,) = system.solve(Equation(getattr(step(moments), name) * states))
                moments = moments._replace(**{name: solved * states})
    return np.maximum(total(chain.start, moments.xx) - total(chain.start, moments.x) ** 2, 0)


def _recursion(chain: Chain, scores: np.ndarray) -> Callable[[_Moments], _Moments]:
    """Returns the function that gives the moments from those one step later."""
    pairs, next_states, probs, rewards, terminated = chain.mdp.outcomes
    discount, dynamics, mean = chain.mdp.discount, chain.dynamics, chain.average
    squares = np.bincount(pairs, probs * rewards**2, scores.size).reshape(scores.shape)
    offsets = np.searchsorted(pairs, np.arange(scores.size + 1))
    pays = scipy.sparse.csr_array(
        (discount * probs * rewards * ~terminated, next_states, offsets), (scores.size, len(scores))
    )

    def paid(later: np.ndarray) -> np.ndarray:
        """E[r γ later(s')] after each action."""
        return (pays @ later).reshape(scores.shape)

    def step(later: _Moments) -> _Moments:
        g = dynamics.rewards + discount * dynamics.ahead(later.g)
        gg = squares + 2 * paid(later.g) + discount**2 * dynamics.ahead(later.gg)
        g_rest = paid(later.x) + discount**2 * dynamics.ahead(later.gx)  # E[G γX']
        return _Moments(
            g=mean(g),
            x=mean(scores * g) + discount * chain.ahead(later.x),
            gg=mean(gg),
            gx=mean(scores * gg + g_rest),
            xx=mean(scores * (scores * gg + 2 * g_rest)) + discount**2 * chain.ahead(later.xx),
        )

    return step
