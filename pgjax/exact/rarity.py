"""The mean of a right estimator whose draws never met the rarest outcomes.

Nothing in the draws shows that such outcomes exist: a reward at the end of a long chain, or an
action that a trained policy hardly takes. The problem's tables do.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._core.compiling import Jit
from pgjax.arguments import PyTree
from pgjax.exact.chain import Chain
from pgjax.exact.enumeration import Enumerated, Outcomes, table
from pgjax.exact.horizon import evaluate
from pgjax.exact.solution import Solution

_UNLIKELY = 0.01


class Rarity(abc.ABC):
    """Outcomes, in order of how often an episode or a sample meets them."""

    def __init__(self, counts: np.ndarray) -> None:
        met = np.flatnonzero(counts > 0)
        self._size, self._order = len(counts), met[np.argsort(counts[met], kind="stable")]
        self._totals = np.cumsum(counts[self._order])

    def how_many(self, rate: float) -> int:
        """How many of the rarest are met, together, at most `rate` times on average."""
        return int(np.searchsorted(self._totals, rate, side="right"))

    def gradient_of_unlikely_actions(self, count: int) -> PyTree:
        return 0.0

    @abc.abstractmethod
    def gradients_without(self, count: int) -> tuple[PyTree, PyTree]:
        """Returns the mean without the `count` rarest, with no baseline and with the usual one.

        A baseline cancels only over all the outcomes, so it matters once one of them is missing.
        """

    def _rarest(self, count: int) -> np.ndarray:
        rare = np.zeros(self._size, bool)
        rare[self._order[:count]] = True
        return rare


def rarity_of(exact: PyTree) -> Callable[[], Rarity] | None:
    """What makes the rarity of a reference, if that knows its outcomes."""
    if isinstance(exact, Solution) and not exact.mdp.average_reward:
        return functools.partial(_OfEpisodes, exact)
    if isinstance(exact, Enumerated) and exact.outcomes is not None:
        return functools.partial(_OfSamples, exact.outcomes)
    return None


class _OfSamples(Rarity):
    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes, chances = outcomes, np.asarray(_chances(outcomes), float)
        self._shape = chances.shape
        super().__init__(chances.ravel())

    def gradients_without(self, count: int) -> tuple[PyTree, PyTree]:
        return _gradients(self._outcomes, ~self._rarest(count).reshape(self._shape))


def _joint(probs: jax.Array) -> jax.Array:
    """The probability of each outcome, [rows, outcomes], as `table` numbers them."""
    joint = probs[:, 0]
    for variable in range(1, probs.shape[1]):
        joint = (probs[:, variable, :, None] * joint[:, None]).reshape(len(probs), -1)
    return joint


@Jit
def _chances(outcomes: Outcomes) -> jax.Array:
    return _joint(table(outcomes.at(outcomes.params))[0])


@Jit
def _gradients(outcomes: Outcomes, met: jax.Array) -> tuple[PyTree, PyTree]:
    def total(params: PyTree, centred: bool) -> jax.Array:
        probs, values, origin = table(outcomes.at(params))
        q = jnp.where(met, _joint(probs), 0)
        mean = jax.lax.stop_gradient((q * values).sum(1) / q.sum(1))
        return (q * (values + (-mean if centred else origin)[:, None])).sum()

    return jax.grad(total)(outcomes.params, False), jax.grad(total)(outcomes.params, True)


class _OfEpisodes(Rarity):
    def __init__(self, solution: Solution) -> None:
        self._solution, self._mdp, self._policy = solution, solution.mdp, solution.policy
        outcomes = self._mdp.outcomes
        counts = (solution.visits[:, None] * self._policy.probs).ravel()[outcomes.pairs]
        super().__init__(counts * outcomes.probs)

    def gradient_of_unlikely_actions(self, count: int) -> PyTree:
        """Roughly the part of ∇J that the `count` rarest hold because the policy avoids them."""
        solution, probs = self._solution, self._policy.probs
        avoided = ~self._still_taken(self._rarest(count)) & (probs < _UNLIKELY)
        gains = np.nan_to_num(solution.q - solution.v[:, None], neginf=0)
        return self._policy.gradient(solution.visits[:, None] * gains * avoided)

    def gradients_without(self, count: int) -> tuple[PyTree, PyTree]:
        outcomes, rare = self._mdp.outcomes, self._rarest(count)
        cut = outcomes._replace(
            rewards=np.where(rare, 0, outcomes.rewards), terminated=outcomes.terminated | rare
        )
        chain = Chain(dataclasses.replace(self._mdp, outcomes=cut), self._policy.probs)
        advantages = evaluate(chain).advantages
        gradient = self._policy.gradient
        return gradient(advantages), gradient(advantages * self._still_taken(rare))

    def _still_taken(self, rare: np.ndarray) -> np.ndarray:
        """A mask [S, A] of the actions that have an outcome which is not rare."""
        probs, pairs = self._policy.probs, self._mdp.outcomes.pairs
        return np.bincount(pairs[~rare], minlength=probs.size).reshape(probs.shape) > 0
