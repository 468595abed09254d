"""State reduction: elimination without subtraction (Grassmann, Taksar and Heyman, 1985).

Watching a chain only while it is outside state k gives another chain, with

    P'(i, j) = P(i, j) + P(i, k) P(k, j) / S(k),    S(k) = Σ_{j ≠ k} P(k, j).

S(k) is a sum, and not 1 − P(k, k), so every chance keeps its digits however slowly the chain mixes.
Values can be as large as the time that it takes, so they are found as differences v(i) − v(j).
"""

from typing import NamedTuple

import numpy as np
import scipy

from pgjax.exact.graph import Matrix

MAX_STATES = 4096
"""It holds dense matrices, and its time is cubic if the chain is dense too."""


class _Removal(NamedTuple):
    """State k, in the chain that is left when its turn comes."""

    state: int
    leaving: float  # S(k)
    targets: np.ndarray
    onward: np.ndarray  # P(k, j) / S(k), for each target j.
    sources: np.ndarray
    inward: np.ndarray  # P(i, k), for each source i.


class Reduction:
    """A chain reduced to one state, `last`, which all the others must lead to.

    Results are NaN or infinite if it takes longer than float64 can hold.
    """

    @np.errstate(all="ignore")
    def __init__(self, moves: np.ndarray, last: int | None = None) -> None:
        """`moves` is P with a diagonal of zeros. By default, `last` is a likely state."""
        moves, leaving = moves.copy(), moves.sum(1)
        removable = np.arange(len(moves)) != last
        self._removals: list[_Removal] = []
        for _ in range(len(moves) - 1):
            # The state that is left soonest goes first, so each well is reduced to its bottom.
            k = int(np.where(removable, leaving, -1).argmax())
            targets, sources = np.flatnonzero(moves[k]), np.flatnonzero(moves[:, k])
            onward, inward = moves[k, targets] / leaving[k], moves[sources, k]
            self._removals.append(_Removal(k, leaving[k], targets, onward, sources, inward))
            moves[np.ix_(sources, targets)] += np.outer(inward, onward)
            moves[k] = moves[sources, k] = moves[sources, sources] = 0
            leaving[sources], removable[k] = moves[sources].sum(1), False
        self.size, self.last = len(moves), int(removable.argmax()) if last is None else last

    @np.errstate(all="ignore")
    def visits(self) -> np.ndarray:
        """The mean visits to each state for each one to `last`: η(k) S(k) = Σ_i η(i) P(i, k)."""
        visits = np.ones(self.size)
        for k, leaving, _, _, sources, inward in reversed(self._removals):
            visits[k] = visits[sources] @ inward / leaving
        return visits

    @np.errstate(all="ignore")
    def differences(self, rewards: np.ndarray) -> np.ndarray:
        """v(i) − v(j) as [S, S], where v = `rewards` + P v in every state but `last`."""
        earned = rewards.copy()  # From k until the chain reaches a state that outlasts it.
        for k, leaving, _, _, sources, inward in self._removals:
            earned[k] /= leaving
            earned[sources] += inward * earned[k]
        differences = np.zeros((self.size, self.size))
        for k, _, targets, onward, _, _ in reversed(self._removals):
            # Entries for the states removed before k are overwritten in their turn.
            row = earned[k] + onward @ differences[targets]
            differences[k], differences[:, k], differences[k, k] = row, -row, 0
        return differences


def dense(moves: Matrix) -> np.ndarray:
    return moves if isinstance(moves, np.ndarray) else moves.toarray()


def mean_change(moves: Matrix, differences: np.ndarray) -> np.ndarray:
    """Σ_s' p(s' | s, a) (v(s') − v(s)), as [S, A] for `moves` [S*A, S]."""
    entries, (pairs, size) = scipy.sparse.coo_array(moves), moves.shape
    changes = entries.data * differences[entries.col, entries.row // (pairs // size)]
    return np.bincount(entries.row, changes, pairs).reshape(size, -1)
