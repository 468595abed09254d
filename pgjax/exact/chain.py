"""The Markov chain that a policy makes of an MDP."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pgjax.envs.mdp import MDP


class Chain:
    """An MDP under the policy π [S, A], in float64.

    Attributes:
        transitions: P(s, s'), the chance of going on to s' without termination.
        exits: The chance that a step from s ends the episode. It is 1 in a terminal state.
        rewards: The expected reward of a step from s.
        start: The start distribution, without the episodes that start at their end.
    """

    def __init__(self, mdp: MDP, policy: np.ndarray) -> None:
        pairs, _, probs, rewards, terminated = mdp.outcomes
        size = mdp.num_states
        self.discount, self.policy = mdp.discount, policy
        self.start = np.where(mdp.terminal, 0, mdp.start)

        def by_pair(weights: np.ndarray) -> np.ndarray:
            return np.bincount(pairs, weights, policy.size).reshape(policy.shape)

        self._pair_rewards = by_pair(probs * rewards)
        self.rewards = self.average(self._pair_rewards)
        self.exits = self.average(by_pair(probs * terminated)) + mdp.terminal

        going = mdp.outcomes.where(~terminated)
        offsets = np.append(0, np.cumsum(np.bincount(going.pairs, minlength=policy.size)))
        self._pair_transitions = sparse.csr_array(
            (going.probs, going.next_states, offsets), (policy.size, size)
        )
        # A state's rows lie together, so they join into one by dropping the offsets between them.
        chances = going.probs * policy.ravel()[going.pairs]
        self.transitions = sparse.csr_array(
            (chances, going.next_states, offsets[:: mdp.num_actions]), (size, size), copy=True
        )
        self.transitions.sum_duplicates()
        self.transitions.eliminate_zeros()

    def average(self, by_action: np.ndarray) -> np.ndarray:
        """Σ_a π(a | s) x(s, a), where an action that is never taken counts for nothing."""
        return np.einsum("sa,sa->s", self.policy, np.where(self.policy > 0, by_action, 0))

    def advantages(self, visits: np.ndarray, q: np.ndarray) -> np.ndarray:
        """η(s) (q(s, a) − v(s)), which is zero in a state that is never visited."""
        return np.where(visits[:, None] > 0, visits[:, None] * (q - self.average(q)[:, None]), 0)

    def backup(self, v: np.ndarray) -> np.ndarray:
        """q(s, a) = r(s, a) + γ Σ_s' p(s' | s, a) v(s')."""
        ahead = (self._pair_transitions @ v).reshape(self.policy.shape)
        return self._pair_rewards + self.discount * ahead

    def bellman_matrix(self, discount: float | None = None) -> sparse.csr_array:
        """I − γP. Its diagonal is summed from the ways to leave, because 1 − P(s, s) cancels."""
        discount = self.discount if discount is None else discount
        moves = self.transitions - sparse.diags_array(self.transitions.diagonal())
        diagonal = (1 - discount) + discount * (moves.sum(1) + self.exits)
        return sparse.csr_array(sparse.diags_array(diagonal) - discount * moves)

    def reachable_from(self, states: np.ndarray) -> np.ndarray:
        """A mask of the states that the mask `states` can lead to, itself included."""
        return _reachable(self.transitions, states)

    def leading_to(self, states: np.ndarray) -> np.ndarray:
        """A mask of the states that can lead to the mask `states`, itself included."""
        return _reachable(self.transitions.T, states)


def _reachable(graph: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    if not sources.any():
        return sources
    return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(sources), min_only=True))
