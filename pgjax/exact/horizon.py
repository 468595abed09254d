"""With a horizon: backward induction for v_t, and a forward pass for d_t(s) = γᵗ P(s_t = s)."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pgjax.envs.mdp import MDP
from pgjax.exact.bellman import Values, rounding, total, unlimited_horizon
from pgjax.exact.chain import Chain, backup
from pgjax.memory import require_memory

MAX_HORIZON = 10**6
MAX_WORK = 2**40
"""Steps × outcomes: over an hour."""

_KEPT = 2**23  # Values are stored if steps × states are no more, and otherwise computed twice.
_BATCH = 2**17  # Entries of q, for steps that are taken together.


def steps_that_matter(mdp: MDP) -> int | None:
    """The horizon, or None if there is none or float64 cannot tell that there is."""
    if mdp.horizon is None or mdp.discount**mdp.horizon == 0 < mdp.discount:
        return None
    if mdp.horizon > MAX_HORIZON or mdp.horizon * len(mdp.outcomes.pairs) > MAX_WORK:
        raise ValueError(
            f"A horizon of {mdp.horizon:,} on {len(mdp.outcomes.pairs):,} outcomes is past the "
            f"limit of {MAX_HORIZON:,} steps and {MAX_WORK:,} steps × outcomes. Shorten it, or "
            "pass horizon=None."
        )
    return mdp.horizon


def evaluate(chain: Chain) -> Values:
    """Solves an episodic or discounted problem, with a horizon or without."""
    horizon = steps_that_matter(chain.mdp)
    return unlimited_horizon(chain) if horizon is None else finite_horizon(chain, horizon)


def finite_horizon(chain: Chain, horizon: int, *, discount_visits: bool = True) -> Values:
    """Without `discount_visits`, d_t lacks its weight γᵗ."""
    dynamics, discount, size = chain.dynamics, chain.mdp.discount, len(chain.start)

    def earlier(v: np.ndarray) -> np.ndarray:
        return chain.rewards + discount * chain.ahead(v)

    d, visits, weighted, sizes = chain.start, np.zeros(size), np.zeros(dynamics.shape), 0.0
    q = None
    for later in _values_after_each_step(earlier, size, horizon, _BATCH // weighted.size or 1):
        q = backup(chain.mdp, later[0]) if q is None else q
        present = np.empty_like(later)
        for t in range(len(later)):
            present[t], d = d, chain.forward(discount * d if discount_visits else d)
        visits += present.sum(0)
        weighted += np.einsum("sat,st->sa", dynamics.ahead(later.T), present.T.copy())
        sizes += np.einsum("ts,ts", present, np.abs(later))

    assert q is not None
    weighted = visits[:, None] * dynamics.rewards + discount * weighted
    v, advantages = chain.average(q), chain.advantages(np.ones(size), weighted)
    error = rounding(chain, 2 * sizes + total(visits, chain.average(np.abs(dynamics.rewards))))
    return Values(total(chain.start, v), v, q, visits, advantages, error, "backward induction")


def _values_after_each_step(
    earlier: Callable[[np.ndarray], np.ndarray], size: int, horizon: int, batch: int
) -> Iterator[np.ndarray]:
    """Yields v_1, …, v_horizon in order, as the rows of arrays, though they are found in reverse.

    Only the last of each stretch of steps is kept, so memory grows as the root of the horizon.
    """
    stretch = max(_KEPT // size, math.isqrt(horizon))
    firsts = range(0, horizon, stretch)
    kept = size * (stretch + len(firsts))
    require_memory(f"A horizon of {horizon:,} on {size:,} states", 8 * kept)
    ends = [v := np.zeros(size)]
    for first in reversed(firsts[1:]):
        for _ in range(min(stretch, horizon - first)):
            v = earlier(v)
        ends.append(v)

    room = np.empty((min(stretch, horizon), size))
    for first in firsts:
        values = room[: horizon - first]
        values[-1] = ends.pop()
        for t in reversed(range(len(values) - 1)):
            values[t] = earlier(values[t + 1])
        yield from (values[t : t + batch] for t in range(0, len(values), batch))
