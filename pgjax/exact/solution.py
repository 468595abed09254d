"""The policy gradient theorem: ∇J = Σ_s η(s) Σ_a ∇π(a | s) (q(s, a) − v(s))."""

import dataclasses
import math
from typing import overload

import numpy as np

from pgjax import printing
from pgjax.arguments import PyTree
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.envs.regulator import LQR
from pgjax.exact.average import average_reward
from pgjax.exact.chain import Chain, without_infeasible
from pgjax.exact.enumeration import Expectation
from pgjax.exact.gradient import FixedPolicy
from pgjax.exact.horizon import evaluate
from pgjax.exact.natural import natural_gradient
from pgjax.exact.regulator import solve_regulator
from pgjax.exact.variance import episode_variance
from pgjax.policies import Policy
from pgjax.vectors import flatten


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A policy's exact value and gradient, as float64 NumPy arrays.

    With average reward, `value` is the gain, `v` and `q` are differential values, and `visits` and
    `distribution` are both the stationary distribution.

    Attributes:
        value: J.
        grad: ∇J, with the structure of params.
        v: State values [S]; with a horizon, the first step's. At γ = 1 it is NaN in a state that
            the start cannot reach, if an episode from there might never end.
        q: Action values [S, A], likewise. An infeasible action has −∞.
        visits: η(s) = Σ_t γᵗ P(s_t = s), which is zero in terminal states.
        distribution: The on-policy distribution μ = η / Σ η.
        advantages: Σ_t γᵗ P(s_t = s) (q_t(s, a) − v_t(s)), the weights on ∇π(a | s) in ∇J.
        error_bound: A bound on the solve's error in `value`, from its residual and its rounding.
            It leaves out the rounding in the policy's own probabilities.
        method: "LU", "sweeps", "BiCGSTAB", "GTH" or "backward induction".
        mdp: The problem.
        policy: The policy at its params, from which `check` works out what a mistake would give.
    """

    value: np.float64
    grad: PyTree
    v: np.ndarray
    q: np.ndarray
    visits: np.ndarray
    distribution: np.ndarray
    advantages: np.ndarray
    error_bound: float
    method: str
    mdp: MDP
    policy: FixedPolicy

    def natural_gradient(self, damping: float = 0.0) -> PyTree:
        """(F + damping I)⁺ ∇J, where F is the Fisher information of π under `distribution`."""
        return natural_gradient(self.policy, self.distribution, self.advantages, damping)

    def variance(self, direction: PyTree = None) -> np.float64:
        """The variance of direction · ĝ, for ĝ from one episode of `reinforce(baseline=None)`.

        Args:
            direction: Like params, and used as it is. By default, the unit vector along ∇J.
        """
        if self.mdp.average_reward:
            raise ValueError("REINFORCE needs episodes, and average reward has none.")
        scores = self.policy.scores(self._vector(direction))
        return episode_variance(Chain(self.mdp, self.policy.probs), scores)

    def episodes_needed(self, precision: float, direction: PyTree = None) -> int:
        """How many such episodes bring the standard error to `precision` × |direction · ∇J|."""
        if np.ndim(precision) or not precision > 0:
            raise ValueError(f"precision must be a number above 0, not {precision!r}.")
        slope = self._vector(direction) @ flatten(self.grad)
        if not slope:
            raise ValueError("J is flat along this direction, so no relative precision is reached.")
        return max(math.ceil((math.sqrt(self.variance(direction)) / slope / precision) ** 2), 1)

    def _vector(self, direction: PyTree) -> np.ndarray:
        if direction is None:
            if not (largest := np.abs(grad := flatten(self.grad)).max()):
                raise ValueError("The gradient is zero, so it has no direction. Pass one.")
            return grad / largest / np.linalg.norm(grad / largest)
        layout = self.policy.layout
        vector = flatten(layout.leaves("direction", direction))
        layout.require_finite("direction", vector)
        return vector

    def __repr__(self) -> str:
        rows = [
            ("value", f"{self.value: .10g}"),
            ("error bound", f"{self.error_bound: .1e}, by {self.method}"),
            ("Σ visits", f"{self.visits.sum(): .6g}"),
            ("‖grad‖", f"{printing.norm(self.grad): .6g}"),
            *printing.entries("grad", self.grad),
        ]
        return printing.table(f"Solution on {len(self.v):,} states", rows)


@overload
def solve(mdp: MDP, policy: Policy, params: PyTree) -> Solution: ...
@overload
def solve(mdp: LQR, policy: Policy, params: PyTree) -> Expectation: ...
def solve(mdp: MDP | LQR, policy: Policy, params: PyTree) -> Solution | Expectation:
    """Computes J, ∇J, values and visitation counts for a differentiable policy.

    The solve is float64 whatever JAX's x64 flag says, and the policy runs at its own precision.
    For an LQR it gives J and ∇J alone.
    """
    if isinstance(mdp, LQR):
        return solve_regulator(mdp, policy, params)
    fixed = FixedPolicy(require_mdp(mdp), policy, params)
    chain = Chain(mdp, fixed.probs)
    values = average_reward(chain) if mdp.average_reward else evaluate(chain)
    return Solution(
        **values._replace(q=without_infeasible(mdp, values.q))._asdict(),
        grad=fixed.gradient(values.advantages),
        distribution=values.visits / (values.visits.sum() or 1),
        mdp=mdp,
        policy=fixed,
    )
