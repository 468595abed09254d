"""MDPs from the layouts of MDPtoolbox and QuantEcon, neither of which is imported."""

from typing import Any

import numpy as np
import scipy

from pgjax.envs.arrays import count_entries, from_arrays, holds_objects
from pgjax.envs.mdp import MDP, Outcomes, as_numbers, build_mdp, pair_numbers, require_room


def from_mdptoolbox(
    P: Any,
    R: Any,
    *,
    discount: float | None = None,
    start: Any = None,
    horizon: int | None = None,
    average_reward: bool = False,
) -> MDP:
    """Makes an MDP from the action-first layout of MDPtoolbox.

    Args:
        P: [A, S, S], or a sequence of A matrices [S, S], dense or sparse.
        R: [S], [S, A], or laid out like `P`; or A vectors [S], as a solver's `R` is. When S = A,
            those must be a tuple of arrays, as the solver's are.
        discount: γ, in [0, 1]. Only average reward goes without.
        start: A state, or probabilities [S]. By default all states are equally likely.
        horizon: The most steps in an episode.
        average_reward: Whether J is the reward per step in the long run.
    """
    if discount is None and not average_reward:
        raise TypeError("from_mdptoolbox needs a discount, such as 0.9, or average_reward=True.")
    if not _is_stack(P):
        raise ValueError("P must hold one matrix [S, S] for each action.")
    transitions = _interleaved("P", P)
    return from_arrays(
        transitions,
        _state_first(R, transitions.shape[1], len(P)),
        _uniform_unless(start, transitions.shape[1]),
        discount=1.0 if discount is None else discount,
        horizon=horizon,
        average_reward=average_reward,
    )


def from_quantecon(
    ddp: Any, *, start: Any = None, horizon: int | None = None, average_reward: bool = False
) -> MDP:
    """Makes an MDP from a `DiscreteDP`, in its product form or its state-action pair form.

    An action is infeasible if its reward is −∞ or its pair is not listed. It is never taken: the
    solver and the samplers renormalise a policy over the others.

    Args:
        ddp: The problem. Its `beta` is the discount.
        start: A state, or probabilities [S]. By default all states are equally likely.
        horizon: The most steps in an episode.
        average_reward: Whether J is the reward per step in the long run, whatever `beta` is.
    """
    if not all(hasattr(ddp, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise TypeError(f"Expected QuantEcon's DiscreteDP, but got {type(ddp).__name__}.")
    rewards, num_states = as_numbers("R", ddp.R).ravel(), ddp.Q.shape[-1]
    if ddp.s_indices is None:
        num_actions, pairs = ddp.Q.shape[1], np.arange(len(rewards))
    else:
        num_actions = int(ddp.a_indices.max()) + 1
        pairs = ddp.s_indices.astype(np.int64) * num_actions + ddp.a_indices
    shape = num_states, num_actions
    matrix = (
        ddp.Q if scipy.sparse.issparse(ddp.Q) else as_numbers("Q", ddp.Q).reshape(-1, num_states)
    )
    require_room(*shape, count_entries(matrix))

    matrix = scipy.sparse.csr_array(matrix)
    rows = pair_numbers(np.diff(matrix.indptr), len(pairs))  # DiscreteDP has sorted them.
    feasible = np.zeros(shape, bool)
    feasible.flat[pairs[rewards != -np.inf]] = True
    ends = np.zeros(len(rows), bool)
    return build_mdp(
        Outcomes(pairs[rows], matrix.indices, matrix.data, rewards[rows], ends),
        shape,
        _uniform_unless(start, num_states),
        discount=1.0 if average_reward else ddp.beta,
        horizon=horizon,
        average_reward=bool(average_reward),
        feasible=feasible,
    )


def _uniform_unless(start: Any, num_states: int) -> Any:
    return np.full(num_states, 1 / num_states) if start is None else start


def _state_first(R: Any, num_states: int, num_actions: int) -> Any:
    """Returns the rewards in a layout of `from_arrays`."""
    if _is_stack(R):
        return _interleaved("R", R)
    if scipy.sparse.issparse(R):
        return R
    table = as_numbers("R", list(R) if holds_objects(R) else R)
    if table.shape != (num_actions, num_states):
        return table
    if num_states != num_actions:
        return table.T
    if not holds_objects(R) or any(isinstance(row, list | tuple) for row in R):
        return table
    if isinstance(R, tuple) or np.array_equal(table, table.T):
        return table.T
    raise ValueError(
        f"R is a list of {num_states} arrays and S = A, so each could be a state's rewards or an "
        "action's. Pass np.stack(R) if they are the states', and tuple(R) if they are the actions'."
    )


def _is_stack(x: Any) -> bool:
    """Whether `x` is a sequence of matrices, going by its first entries."""
    depth = 0
    while holds_objects(x) and len(x):
        x, depth = x[0], depth + 1
    return depth + np.ndim(x) == 3


def _interleaved(name: str, stack: Any) -> "scipy.sparse.csr_array":
    """Turns A matrices [S, S] into one whose row s*A + a is row s of matrix a."""
    given = [m if scipy.sparse.issparse(m) else as_numbers(name, m) for m in stack]
    size = given[0].shape[0]
    for action, matrix in enumerate(given):
        if matrix.shape != (size, size):
            raise ValueError(
                f"{name}[{action}] has shape {matrix.shape}, not {(size, size)}. "
                "For the layout [S, A, S], use pgjax.envs.from_arrays."
            )
    require_room(size, len(given), sum(map(count_entries, given)))
    rows = np.arange(len(given) * size).reshape(-1, size).T.ravel()
    return scipy.sparse.vstack([scipy.sparse.csr_array(m) for m in given], format="csr")[rows]
