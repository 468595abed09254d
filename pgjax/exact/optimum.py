"""The best that any policy can do: v(s) = max_a q(s, a)."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from pgjax import printing
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.exact.bellman import always_ends, total
from pgjax.exact.chain import backup, without_infeasible
from pgjax.exact.horizon import steps_that_matter
from pgjax.exact.improvement import row_max
from pgjax.exact.objectives import AverageReward, Discounted, Episodic
from pgjax.memory import require_memory


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Optimum:
    """The best policy and its values, as NumPy arrays. With a horizon, those of the first step.

    Attributes:
        value: The largest J.
        v: State values [S], which are differential for average reward. At γ = 1 it is NaN in a
            state that J does not depend on, if no policy there is both best and sure to end.
        q: Action values [S, A], likewise. An infeasible action has −∞.
        actions: A best action for each state, [S].
        mdp: The problem.
    """

    value: np.float64
    v: np.ndarray
    q: np.ndarray
    actions: np.ndarray
    mdp: MDP

    @property
    def logits(self) -> np.ndarray:
        """The params [S, A] with which `softmax_policy` takes `actions`."""
        return np.where(self.actions[:, None] == np.arange(self.mdp.num_actions), 0, -np.inf)

    @functools.cached_property
    def schedule(self) -> np.ndarray:
        """The best action at each step, [horizon, S]. It is computed when first asked for."""
        mdp, dtype = self.mdp, np.min_scalar_type(-self.mdp.num_actions)
        if mdp.horizon is None:
            raise ValueError("With no horizon, `actions` is best at every step.")
        steps_that_matter(dataclasses.replace(mdp, discount=1))
        shape = mdp.horizon, mdp.num_states
        require_memory(f"A schedule of shape {list(shape)}", dtype.itemsize * shape[0] * shape[1])
        schedule = np.empty(shape, dtype)
        for row, q in zip(schedule[::-1], _induction(mdp, mdp.horizon), strict=True):
            row[:] = q.argmax(1)
        return schedule

    def __repr__(self) -> str:
        rows = [("value", f"{self.value: .10g}"), *printing.entries("actions", self.actions)]
        return printing.table(f"Optimum on {len(self.v):,} states", rows)


def optimal(mdp: MDP) -> Optimum:
    """Finds the best policy, by backward induction if there is a horizon, or by policy iteration.

    At γ = 1 with no horizon it is the best of those that terminate.
    """
    if horizon := steps_that_matter(require_mdp(mdp)):
        q = functools.reduce(lambda _, earlier: earlier, _induction(mdp, horizon))
        v = row_max(q)
        return Optimum(total(mdp.start, v), v, q, q.argmax(1), mdp)

    kind = Discounted if always_ends(mdp.discount) else Episodic
    actions, (v, gain, *_) = (AverageReward if mdp.average_reward else kind)(mdp).optimise()
    value = np.float64(gain) if mdp.average_reward else total(mdp.start, np.nan_to_num(v))
    return Optimum(value, v, without_infeasible(mdp, backup(mdp, v) - gain), actions, mdp)


def _induction(mdp: MDP, horizon: int) -> Iterator[np.ndarray]:
    """Yields q for each step, from the last to the first."""
    v = np.zeros(mdp.num_states)
    for _ in range(horizon):
        yield (q := without_infeasible(mdp, backup(mdp, v)))
        v = row_max(q)
