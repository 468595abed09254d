"""Policy iteration for each objective with no horizon: where it starts, and what can go wrong."""

import dataclasses

import numpy as np

from pgjax.envs.mdp import MDP
from pgjax.exact import graph
from pgjax.exact.average import average_reward, by_reduction, only_class
from pgjax.exact.bellman import MAX_LENGTH, mean_lengths, total
from pgjax.exact.chain import Chain, backup, without_infeasible
from pgjax.exact.dynamics import dynamics_of
from pgjax.exact.improvement import Evaluation, Optimised, iterate, row_max
from pgjax.exact.linear import ENTRYWISE, TOLERANCE, Equation, LinearSystem
from pgjax.exact.routes import safe_actions, toward

_FIRST_BACKUPS = 8
_REMEDY = "Give the problem a horizon or a discount below 1."
_TOO_LONG = f"over {MAX_LENGTH:g} steps from some state, which float64 cannot solve. {_REMEDY}"


class _Objective:
    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.dynamics = mdp, dynamics_of(mdp)
        self.feasible = np.ones(self.dynamics.shape, bool) if mdp.feasible is None else mdp.feasible
        self.allowed = self.feasible

    def mend(self, actions: np.ndarray, before: np.ndarray) -> np.ndarray:
        return actions

    def explore(self, actions: np.ndarray, tied: np.ndarray, switched: np.ndarray) -> np.ndarray:
        return actions

    def values(
        self, system: LinearSystem, rewards: np.ndarray, last: Evaluation | None, rough: float = 0
    ) -> Evaluation:
        """Solves for v to the tolerance `rough`, unless that is finer than J needs."""
        v, enough = None if last is None else last.v, TOLERANCE
        while True:
            (v,) = system.solve(Equation(rewards, guess=v), tolerance=rough or enough)
            v[self.mdp.terminal] = 0
            needed = 100 * TOLERANCE * total(self.mdp.start, np.abs(v)) / (np.abs(v).max() or 1)
            if rough or not system.slack or enough <= needed or not v.any():
                final = not (rough and system.slack)
                return Evaluation(v, 0, system.slack, final, system.method != "sweeps")
            enough = needed / 10 if needed > 1e-13 else ENTRYWISE


class Discounted(_Objective):
    """Every policy has a value. Early ones are evaluated only as finely as a switch needs."""

    _rough = np.inf

    def optimise(self) -> Optimised:
        # A few backups cost less than the rounds of policy iteration that they save.
        v = np.zeros(self.mdp.num_states)
        for _ in range(_FIRST_BACKUPS):
            q = without_infeasible(self.mdp, backup(self.mdp, v))
            v, before = row_max(q), v
        actions = q.argmax(1)
        first = self.evaluate(Chain(self.mdp, actions), Evaluation(v), np.ptp(v - before))
        return iterate(self, actions, first)

    def evaluate(self, chain: Chain, last: Evaluation | None, lead: float) -> Evaluation:
        residual = 0.003 * (1 if last is None else lead / (np.abs(last.v).max() or 1))
        self._rough = min(residual / (1 - self.mdp.discount), self._rough / 2)
        self._rough *= self._rough > TOLERANCE
        return self.values(chain.system(self.mdp.discount), chain.rewards, last, self._rough)

    def explore(self, actions: np.ndarray, tied: np.ndarray, switched: np.ndarray) -> np.ndarray:
        if tied.sum() < 1.1 * len(tied) or not switched.any():
            return actions
        return toward(self.mdp, switched, tied & self.allowed, actions)


class Episodic(_Objective):
    """At discount 1, only a policy that terminates has a value.

    A strict improvement on one that does fails to terminate only if it collects rewards for ever.
    """

    def optimise(self) -> Optimised:
        mdp, dynamics = self.mdp, self.dynamics
        feasible, self.allowed = self.allowed, safe_actions(mdp, self.allowed)
        if (doomed := (mdp.start > 0) & ~self.allowed.any(1)).any():
            raise ValueError(
                f"No policy is sure to terminate from {graph.listed(doomed)}, where episodes "
                f"start, so J is undefined at discount 1. {_REMEDY}"
            )
        self._leave_out(dynamics.trapped & (dynamics.rewards > 0).any(1), feasible)
        actions = toward(mdp, None, self.allowed, feasible.argmax(1))
        first = self.evaluate(Chain(mdp, actions), None, 0)
        if first is None:
            actions = self._quickest()
            first = self.evaluate(Chain(mdp, actions), None, 0)
        if first is None:
            raise ValueError(f"Every policy's episodes last {_TOO_LONG}")
        actions, last = iterate(self, actions, first)
        return Optimised(actions, last._replace(v=np.where(self.allowed.any(1), last.v, np.nan)))

    def evaluate(self, chain: Chain, last: Evaluation | None, lead: float) -> Evaluation | None:
        states = np.asarray(self.allowed.any(1))
        if (chain.stuck() & states).any():
            return None
        system = chain.system(self.mdp.discount, stops=~states)
        if (mean_lengths(system, len(states))[states] > MAX_LENGTH).any():
            return None
        return self.values(system, chain.rewards * states, last)

    def mend(self, actions: np.ndarray, before: np.ndarray) -> np.ndarray:
        chain = Chain(self.mdp, actions)
        cycles = chain.stuck() & (chain.recurrent_classes() >= 0) & self.allowed.any(1)
        if not cycles.any():
            raise ValueError(f"The best policies' episodes last {_TOO_LONG}")
        self._leave_out(cycles, self.allowed)
        return before

    def _leave_out(self, paying: np.ndarray, actions: np.ndarray) -> None:
        """Gives up the states from which `actions` reach endless rewards, if J can do without."""
        if not paying.any():
            return
        unbounded = graph.leading_to(self.dynamics.moves_under(actions.astype(float)), paying)
        if self.mdp.start[unbounded].any():
            raise ValueError(
                f"A policy can collect rewards for ever in {graph.listed(paying)}, so J has no "
                f"maximum at discount 1. {_REMEDY}"
            )
        self.allowed = self.allowed & ~unbounded[:, None]

    def _quickest(self) -> np.ndarray:
        """The policy with about the shortest episodes."""
        outcomes = self.mdp.outcomes._replace(rewards=-np.ones(len(self.mdp.outcomes.pairs)))
        feasible = np.where(self.allowed.any(1, keepdims=True), self.allowed, self.feasible)
        timed = dataclasses.replace(
            self.mdp,
            outcomes=outcomes,
            feasible=feasible,
            discount=1 - 10 / MAX_LENGTH,
            horizon=None,
        )
        return Discounted(timed).optimise().actions


class AverageReward(_Objective):
    """Only a policy with one recurrent class has a value.

    The class that no actions leave is optimised first. If a strict improvement splits it, a part
    that holds a switch has the higher gain, and the other states are led there.
    """

    _reduced = False  # Whether any policy's chain was nearly decomposable.

    def optimise(self) -> Optimised:
        mdp, feasible = self.mdp, self.allowed
        self._inside = only_class(self.dynamics.closed_classes, "Every policy's chain")
        discounted = dataclasses.replace(mdp, average_reward=False, discount=0.999)
        actions = Discounted(discounted).optimise().actions
        actions = self.mend(actions, np.where(self._inside, -1, actions))
        now = self.evaluate(Chain(mdp, actions), None, 0)
        assert now is not None
        chosen = actions[:, None] == np.arange(mdp.num_actions)
        for self.allowed in (np.where(self._inside[:, None], feasible, chosen), feasible):  # noqa: B020
            actions, now = iterate(self, actions, now)
            if self._reduced:
                actions, now = self._iterate_by_reduction(actions)
        return Optimised(actions, now)

    def _iterate_by_reduction(self, actions: np.ndarray) -> Optimised:
        """Goes on with q − v itself, since a better action can hide in the rounding of a huge v."""
        tried, stakes = set(), np.abs(self.dynamics.rewards).max()
        while True:
            tried.add(actions.tobytes())
            values, gains = by_reduction(Chain(self.mdp, actions))
            gains = np.where(self.allowed, gains, -np.inf)
            better = np.where(row_max(gains) > TOLERANCE * stakes, gains.argmax(1), actions)
            if Chain(self.mdp, better).recurrent_classes().max() > 0:
                better = self.mend(better, actions)
            if better.tobytes() in tried:
                return Optimised(actions, Evaluation(values.v, float(values.value)))
            actions = better

    def evaluate(self, chain: Chain, last: Evaluation | None, lead: float) -> Evaluation | None:
        if chain.recurrent_classes().max() > 0:
            return None
        values = average_reward(chain)
        self._reduced |= values.method == "GTH"
        slack = 0 if values.method in ("LU", "GTH") else 1e-13
        return Evaluation(values.v, float(values.value), slack)

    def mend(self, actions: np.ndarray, before: np.ndarray) -> np.ndarray:
        chain = Chain(self.mdp, actions)
        classes = chain.recurrent_classes()
        better = (classes >= 0) & (actions != before)
        if not (better & self._inside).any():
            raise ValueError(
                f"The best average reward depends on the start: it is higher in "
                f"{graph.listed(better)} than in {graph.listed(self._inside)}, from which there is "
                "no way back. Connect them, or use a discount."
            )
        home = classes == classes[(better & self._inside).argmax()]
        return toward(self.mdp, graph.leading_to(chain.moves, home), self.feasible, actions)
