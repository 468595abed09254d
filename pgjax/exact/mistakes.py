"""The exact mean of REINFORCE when it is written with a classic mistake.

Dropping the weight γᵗ puts undiscounted visits into the policy gradient theorem. A mean over a
large batch's steps divides the gradient by the mean length of an episode.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pgjax.arguments import PyTree
from pgjax.exact.bellman import episodic_part
from pgjax.exact.chain import Chain
from pgjax.exact.horizon import finite_horizon, steps_that_matter
from pgjax.exact.linear import Equation
from pgjax.exact.small_batches import step_means
from pgjax.exact.solution import Solution

_CUTS = (3, 10, 30, 100)  # In units of 1 / (1 − γ).


class Undiscounted(NamedTuple):
    """What is left without the weight γᵗ."""

    grad: PyTree
    length: float  # Of an episode, on average.
    guessed: bool  # Whether episodes never end, so that `length` stands for the estimator's cut.


class SmallBatch(NamedTuple):
    """A mean over the steps of a few episodes."""

    grad: PyTree
    episodes: int
    discounted: bool  # Whether it has the weight γᵗ.


def without_discount(solution: Solution) -> list[Undiscounted]:
    """Returns the one result, or if episodes never end, one for each of several lengths."""
    mdp, policy = solution.mdp, solution.policy
    if mdp.discount == 1:
        return [Undiscounted(solution.grad, solution.visits.sum(), False)]
    chain = Chain(mdp, policy.probs)
    if horizon := steps_that_matter(mdp):
        values = finite_horizon(chain, horizon, discount_visits=False)
        return [Undiscounted(policy.gradient(values.advantages), values.visits.sum(), False)]

    def going_on_with(chance: float) -> Undiscounted:
        (visits,) = episodic_part(chain, chance).system.solve(Equation(chain.start, transpose=True))
        grad = policy.gradient(chain.advantages(visits, solution.q))
        return Undiscounted(grad, visits.sum(), chance < 1)

    try:
        return [going_on_with(1)]
    except ValueError:  # A cut at step T leaves about the visits of a random stop with that mean.
        return [going_on_with(1 - max((1 - mdp.discount) / cut, 1e-11)) for cut in _CUTS]


def over_few_steps(solution: Solution) -> Iterator[SmallBatch]:
    """Yields results for several batch sizes and baselines, unless the problem is too large."""
    for advantages, episodes, discounted in step_means(solution.mdp, solution.policy.probs):
        yield SmallBatch(solution.policy.gradient(advantages), episodes, discounted)
