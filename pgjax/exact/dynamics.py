"""An MDP as matrices. What does not depend on the policy is worked out once for each problem."""

import functools

import numpy as np
import scipy

from pgjax.envs.mdp import MDP
from pgjax.envs.memo import once_per_problem
from pgjax.exact import graph
from pgjax.exact.elimination import Elimination
from pgjax.exact.graph import Matrix
from pgjax.exact.products import product_with

_SMALL = 2**16  # S × A × S entries, up to which SciPy's sparse types cost more than they save.


class Dynamics:
    """What each action does. All but `moves` are arrays [S, A].

    The ways to leave a state are kept apart from staying, because 1 − P(s, s) loses its digits.

    Attributes:
        moves: [S*A, S]: the chance of going on to each other state. It may hold duplicates.
        moving: The sum of those chances.
        stays: The chance of going on in the same state.
        exits: The chance that the step ends the episode. It is 1 in a terminal state.
        rewards: The expected reward.
        local: Whether moves are mostly short, as on a grid, so that no policy's chain mixes fast.
        widest: The most outcomes of any state.
    """

    def __init__(self, mdp: MDP) -> None:
        pairs, next_states, probs, rewards, terminated = mdp.outcomes
        size, count = self.shape = mdp.num_states, mdp.num_actions

        def by_pair(where: np.ndarray) -> np.ndarray:
            return np.bincount(pairs[where], probs[where], size * count).reshape(self.shape)

        def matrix(
            data: np.ndarray, columns: np.ndarray, rows: np.ndarray
        ) -> "scipy.sparse.csr_array":
            offsets = np.searchsorted(rows, np.arange(size * count + 1, dtype=rows.dtype))
            return scipy.sparse.csr_array(
                (data, columns, offsets.astype(np.int32)), (size * count, size)
            )

        def totals(matrix: Matrix) -> np.ndarray:
            return (matrix @ np.ones(size)).reshape(self.shape)

        pays = matrix(probs * rewards, next_states, pairs)
        self.rewards, self.widest = totals(pays), int(np.diff(pays.indptr[::count]).max())
        del pays
        staying = (next_states == pairs // count) & ~terminated
        self.stays, self.exits = by_pair(staying), by_pair(terminated) + mdp.terminal[:, None]

        sample = slice(None, None, len(pairs) // 1000 + 1)
        jumps = np.abs(next_states[sample] - pairs[sample] // count)
        self.local = (jumps < size / 50).sum() > 0.99 * len(jumps)

        moving = ~(staying | terminated)
        moves = matrix(*(x if moving.all() else x[moving] for x in (probs, next_states, pairs)))
        dense = size * count * size <= max(_SMALL, 3 * moves.nnz)
        self.moves: Matrix = moves.toarray() if dense else moves
        self.moving, self._product = totals(self.moves), product_with(self.moves)
        loops = np.flatnonzero(self.stays.any(1))
        self._loops = loops if len(loops) < size / 8 else slice(None)

    def ahead(self, v: np.ndarray) -> np.ndarray:
        """Σ_s' p(s' | s, a) v(s'), as [S, A, ...] for v [S, ...]."""
        moved = self._product(v).reshape(*self.shape, *v.shape[1:])
        moved[self._loops] += np.einsum("sa,s...->sa...", self.stays[self._loops], v[self._loops])
        return moved

    def moves_under(self, policy: np.ndarray) -> Matrix:
        """[S, S], for probabilities [S, A] or for one action in each state."""
        (size, count), moves = self.shape, self.moves
        if policy.ndim == 1:
            return moves[np.arange(size) * count + policy]
        if isinstance(moves, np.ndarray):
            return (policy[:, None] @ moves.reshape(size, count, size))[:, 0]
        # A state's rows lie together, so they join into one by dropping the offsets between them.
        chances = np.repeat(policy.ravel(), np.diff(moves.indptr))
        chances *= moves.data
        return scipy.sparse.csr_array(
            (chances, moves.indices, moves.indptr[::count].copy()), (size,) * 2
        )

    def possible_moves(self) -> Matrix:
        """The graph of all the actions together."""
        return self.moves_under(np.ones(self.shape))

    @functools.cached_property
    def trapped(self) -> np.ndarray:
        """A mask of the states from which no actions ever end an episode."""
        return ~graph.leading_to(self.possible_moves(), self.exits.any(1))

    @functools.cached_property
    def closed_classes(self) -> np.ndarray:
        """Those of `possible_moves`."""
        return graph.closed_classes(self.possible_moves())

    @functools.cached_property
    def elimination(self) -> Elimination:
        return Elimination(self.possible_moves())


dynamics_of = once_per_problem(Dynamics)
