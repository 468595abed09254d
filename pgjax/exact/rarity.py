"""The mean of a right REINFORCE whose draws never met the rarest outcomes.

Nothing in the draws shows that such outcomes exist: a reward at the end of a long chain, or an
action that a trained policy hardly takes. The problem's tables do.
"""

import dataclasses

import numpy as np

from pgjax.arguments import PyTree
from pgjax.exact.chain import Chain
from pgjax.exact.horizon import evaluate
from pgjax.exact.solution import Solution

_UNLIKELY = 0.01


class Rarity:
    """A solution's outcomes, in order of how often an episode meets them."""

    def __init__(self, solution: Solution) -> None:
        self._solution, self._mdp, self._policy = solution, solution.mdp, solution.policy
        outcomes = self._mdp.outcomes
        counts = (solution.visits[:, None] * self._policy.probs).ravel()[outcomes.pairs]
        counts *= outcomes.probs
        met = np.flatnonzero(counts > 0)
        self._order = met[np.argsort(counts[met], kind="stable")]
        self._totals = np.cumsum(counts[self._order])

    def how_many(self, rate: float) -> int:
        """How many of the rarest an episode meets, together, at most `rate` times on average."""
        return int(np.searchsorted(self._totals, rate, side="right"))

    def gradient_of_unlikely_actions(self, count: int) -> PyTree:
        """Roughly the part of ∇J that the `count` rarest hold because the policy avoids them."""
        solution, probs = self._solution, self._policy.probs
        avoided = ~self._still_taken(self._rarest(count)) & (probs < _UNLIKELY)
        gains = np.nan_to_num(solution.q - solution.v[:, None], neginf=0)
        return self._policy.gradient(solution.visits[:, None] * gains * avoided)

    def gradients_without(self, count: int) -> tuple[PyTree, PyTree]:
        """Returns the mean without the `count` rarest, with no baseline and with v as one.

        A baseline cancels only over all the actions, so it matters once one of them is missing.
        """
        outcomes, rare = self._mdp.outcomes, self._rarest(count)
        cut = outcomes._replace(
            rewards=np.where(rare, 0, outcomes.rewards), terminated=outcomes.terminated | rare
        )
        chain = Chain(dataclasses.replace(self._mdp, outcomes=cut), self._policy.probs)
        advantages = evaluate(chain).advantages
        gradient = self._policy.gradient
        return gradient(advantages), gradient(advantages * self._still_taken(rare))

    def _rarest(self, count: int) -> np.ndarray:
        rare = np.zeros(len(self._mdp.outcomes.pairs), bool)
        rare[self._order[:count]] = True
        return rare

    def _still_taken(self, rare: np.ndarray) -> np.ndarray:
        """A mask [S, A] of the actions that have an outcome which is not rare."""
        probs, pairs = self._policy.probs, self._mdp.outcomes.pairs
        return np.bincount(pairs[~rare], minlength=probs.size).reshape(probs.shape) > 0
