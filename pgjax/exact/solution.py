"""The policy gradient theorem: ∇J = Σ_s η(s) Σ_a ∇π(a | s) (q(s, a) − v(s))."""

import dataclasses

import numpy as np

from pgjax import printing
from pgjax.arguments import PyTree
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.exact.average import average_reward
from pgjax.exact.bellman import evaluate
from pgjax.exact.chain import Chain
from pgjax.exact.gradient import FixedPolicy
from pgjax.policies import Policy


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
        q: Action values [S, A], likewise.
        visits: η(s) = Σ_t γᵗ P(s_t = s), which is zero in terminal states.
        distribution: The on-policy distribution μ = η / Σ η.
        mdp: The problem.
        policy: The policy at its params, from which `check` works out what a mistake would give.
    """

    value: np.float64
    grad: PyTree
    v: np.ndarray
    q: np.ndarray
    visits: np.ndarray
    distribution: np.ndarray
    mdp: MDP
    policy: FixedPolicy

    def __repr__(self) -> str:
        rows = [
            ("value", f"{self.value: .10g}"),
            ("Σ visits", f"{self.visits.sum(): .6g}"),
            ("‖grad‖", f"{printing.norm(self.grad): .6g}"),
            *printing.entries("grad", self.grad),
        ]
        return printing.table(f"Solution on {len(self.v):,} states", rows)


def solve(mdp: MDP, policy: Policy, params: PyTree) -> Solution:
    """Computes J, ∇J, values and visitation counts for a differentiable policy.

    The solve is float64 whatever JAX's x64 flag says, and the policy runs at its own precision.
    """
    fixed = FixedPolicy(require_mdp(mdp), policy, params)
    chain = Chain(mdp, fixed.probs)
    if mdp.average_reward:
        v, q, visits, advantages = average_reward(chain)
        value = visits @ chain.rewards
    else:
        v, q, visits, advantages = evaluate(chain, mdp.horizon)
        value = chain.start[chain.start > 0] @ v[chain.start > 0]
    return Solution(
        value=value,
        grad=fixed.gradient(advantages),
        v=v,
        q=q,
        visits=visits,
        distribution=visits / (visits.sum() or 1),
        mdp=mdp,
        policy=fixed,
    )
