"""The Markov chain that a policy makes of an MDP."""

import functools

import numpy as np

from pgjax.envs.mdp import MDP
from pgjax.exact import graph
from pgjax.exact.dynamics import dynamics_of
from pgjax.exact.linear import LinearSystem


class Chain:
    """An MDP under a policy, in float64: probabilities π [S, A], or one action for each state.

    Attributes:
        moves: [S, S]: the chance of going on to each other state.
        exits: The chance that a step from s ends the episode. It is 1 in a terminal state.
        rewards: The expected reward of a step from s.
        start: The start distribution, without the episodes that start at their end.
    """

    def __init__(self, mdp: MDP, policy: np.ndarray) -> None:
        self.mdp, self.policy, self.dynamics = mdp, policy, dynamics_of(mdp)
        self.moves = self.dynamics.moves_under(policy)
        self.rewards = self.average(self.dynamics.rewards)
        self.exits = self.average(self.dynamics.exits)

    @functools.cached_property
    def start(self) -> np.ndarray:
        return np.where(self.mdp.terminal, 0, self.mdp.start)

    def average(self, by_action: np.ndarray) -> np.ndarray:
        """Σ_a π(a | s) x(s, a). An action that is never taken counts for nothing, even NaN."""
        if self.policy.ndim == 1:
            return by_action.take(self._pairs)
        mean = np.einsum("sa,sa->s", self.policy, by_action)
        if np.isnan(mean).any():
            return np.einsum("sa,sa->s", self.policy, np.where(self.policy > 0, by_action, 0))
        return mean

    def advantages(self, visits: np.ndarray, q: np.ndarray) -> np.ndarray:
        """η(s) (q(s, a) − v(s)), or zero for a state not visited or an infeasible action."""
        advantages = q - self.average(q)[:, None]
        advantages[visits == 0] = 0
        if self.mdp.feasible is not None:
            advantages[~self.mdp.feasible] = 0
        advantages *= visits[:, None]
        return advantages

    def ahead(self, v: np.ndarray) -> np.ndarray:
        """P v."""
        return self.moves @ v + self._stays * v

    def forward(self, d: np.ndarray) -> np.ndarray:
        """Pᵀ d."""
        return self._arrivals @ d + self._stays * d

    def system(self, discount: float, stops: np.ndarray | None = None) -> LinearSystem:
        """The equations of I − γP. Any `stops` add to its diagonal, as further ways to end."""
        leak = (1 - discount) + discount * self.exits + (0 if stops is None else stops)
        moving = self.average(self.dynamics.moving)
        return LinearSystem(self.moves, moving, discount, leak, self.dynamics)

    def stuck(self) -> np.ndarray:
        """A mask of the states from which an episode never ends."""
        if self._tries_everything():
            return self.dynamics.trapped
        return ~graph.leading_to(self.moves, self.exits > 0)

    def recurrent_classes(self) -> np.ndarray:
        """The number of each state's class, or −1 if it is transient."""
        if self._tries_everything():
            return self.dynamics.closed_classes
        return graph.closed_classes(self.moves)

    def _tries_everything(self) -> bool:
        """Whether its graph is the problem's own, which is searched only once."""
        return self.policy.ndim == 2 and self.policy.min() > 1e-100

    @functools.cached_property
    def _pairs(self) -> np.ndarray:
        return np.arange(len(self.policy)) * self.mdp.num_actions + self.policy

    @functools.cached_property
    def _stays(self) -> np.ndarray:
        return self.average(self.dynamics.stays)

    @functools.cached_property
    def _arrivals(self) -> graph.Matrix:
        return self.moves.T


def backup(mdp: MDP, v: np.ndarray) -> np.ndarray:
    """q(s, a) = r(s, a) + γ Σ_s' p(s' | s, a) v(s'). It is NaN where that needs a v of NaN."""
    dynamics, undefined = dynamics_of(mdp), np.isnan(v)
    if undefined.any():
        q = backup(mdp, np.where(undefined, 0, v))
        return np.where(dynamics.ahead(undefined.astype(float)) > 0, np.nan, q)
    q = dynamics.ahead(mdp.discount * v)
    q += dynamics.rewards
    return q


def without_infeasible(mdp: MDP, q: np.ndarray) -> np.ndarray:
    """Gives an infeasible action the value −∞."""
    return q if mdp.feasible is None else np.where(mdp.feasible, q, -np.inf)
