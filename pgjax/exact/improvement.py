"""Policy iteration: evaluate a policy, switch to the actions that do better, and repeat."""

import functools
from typing import NamedTuple, Protocol

import numpy as np

from pgjax.envs.mdp import MDP
from pgjax.exact.chain import Chain, backup
from pgjax.exact.dynamics import dynamics_of
from pgjax.exact.linear import EPS

_SURE = 1e-9  # A relative gain that cannot be rounding.
_LOOKAHEAD = 30  # Backups, which together cost about as much as a slow evaluation.


class Evaluation(NamedTuple):
    v: np.ndarray
    gain: float = 0.0  # The average reward, if that is the objective.
    slack: float = 0.0  # As in LinearSystem.
    final: bool = True  # Whether it is as accurate as the result must be.
    slow: bool = True


class Objective(Protocol):
    """What policy iteration needs to know of a kind of problem."""

    mdp: MDP
    allowed: np.ndarray  # [S, A]

    def evaluate(self, chain: Chain, last: Evaluation | None, lead: float) -> Evaluation | None:
        """None if the policy has no value. `lead` is the most that a switch has just gained."""

    def mend(self, actions: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Deals with an improvement on `before` that has no value, or raises."""

    def explore(self, actions: np.ndarray, tied: np.ndarray, switched: np.ndarray) -> np.ndarray:
        """Chooses among `tied` actions [S, A], to spread the news of a switch."""


class Optimised(NamedTuple):
    actions: np.ndarray
    evaluation: Evaluation


def row_max(q: np.ndarray) -> np.ndarray:
    """`q.max(1)`, which NumPy is ten times slower at for a few actions."""
    return functools.reduce(np.maximum, q.T) if q.shape[1] <= 16 else q.max(1)


def iterate(objective: Objective, actions: np.ndarray, now: Evaluation) -> Optimised:
    """Improves `actions`, whose evaluation is `now`, until no switch gains more than rounding.

    The allowance for rounding starts small, and grows whenever switches turn out to gain nothing.
    """
    mdp, rewards = objective.mdp, dynamics_of(objective.mdp).rewards
    # With rewards of one sign nothing cancels, so a tiny value is as accurate as a large one.
    one_sign = not mdp.average_reward and (rewards.min() >= 0 or rewards.max() <= 0)
    noise, record, slow_rounds = 32 * EPS, now.v, 0
    while True:
        sizes = np.abs(now.v) + abs(now.gain) + 1e-290
        sizes = sizes if one_sign and not now.slack else sizes.max()
        margin = (noise + (4 * now.slack if now.final else 0)) * sizes
        q = _choices(objective, now.v, now.gain)
        greedy, lead = _switched(q, actions, margin)
        if now.final and not lead:
            return Optimised(actions, now)

        candidates = [greedy]
        if now.slow and lead:  # News of a better action spreads by one state at each backup.
            slow_rounds += 1
            bold = _look_ahead(objective, q, greedy, margin, now.gain)
            if slow_rounds.bit_count() == 1:
                tied = q >= (row_max(q) - margin)[:, None]
                bold = objective.explore(bold, tied & (bold == actions)[:, None], bold != actions)
            candidates.insert(0, bold)
        for candidate in candidates:
            if after := objective.evaluate(Chain(mdp, candidate), now, lead):
                break
        if after is None and noise >= _SURE:
            candidate, noise = objective.mend(greedy, actions), 32 * EPS
            after = objective.evaluate(Chain(mdp, candidate), None, lead)
            assert after is not None
            record = np.full_like(record, -np.inf)
        if after is None:
            noise *= 10
            continue

        if not now.final or after.gain > now.gain + _SURE * abs(now.gain):
            record = after.v
        elif not (after.v > record + _SURE * sizes).any():
            noise *= 10
        actions, now, record = candidate, after, np.maximum(record, after.v)


def _choices(objective: Objective, v: np.ndarray, gain: float) -> np.ndarray:
    q = backup(objective.mdp, v)
    if gain:
        q -= gain
    return q if objective.allowed.all() else np.where(objective.allowed, q, -np.inf)


def _switched(q: np.ndarray, actions: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, float]:
    """The best actions, where they lead by more than `margin`, and the largest such lead."""
    with np.errstate(invalid="ignore"):  # A state that is left out has no action allowed.
        leads = row_max(q) - q.take(np.arange(0, q.size, q.shape[1]) + actions)
    states, actions = np.flatnonzero(leads > margin), actions.copy()
    actions[states] = q[states].argmax(1)
    return actions, float(leads[states].max(initial=0))


def _look_ahead(
    objective: Objective, q: np.ndarray, actions: np.ndarray, margin: np.ndarray, gain: float
) -> np.ndarray:
    """Goes on improving by value iteration, for as long as that switches actions."""
    for _ in range(_LOOKAHEAD):
        v = np.nan_to_num(q.take(np.arange(0, q.size, q.shape[1]) + actions), neginf=0)
        q = _choices(objective, v, gain)
        actions, lead = _switched(q, actions, np.maximum(margin, 32 * EPS * np.abs(v)))
        if not lead:
            break
    return actions
