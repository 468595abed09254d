"""MDPs from tables of numbers."""

import math
from typing import Any

import numpy as np
import scipy

from pgjax.envs.mdp import (
    MDP,
    Outcomes,
    as_numbers,
    as_real,
    build_mdp,
    pair_numbers,
    require_room,
    terminal_mask,
)
from pgjax.memory import require_memory


def from_arrays(
    transitions: Any,
    rewards: Any,
    start: Any,
    *,
    discount: float = 1.0,
    terminal: Any = None,
    horizon: int | None = None,
    average_reward: bool = False,
) -> MDP:
    """Makes an MDP from p(s' | s, a) and rewards.

    Args:
        transitions: [S, A, S], or a SciPy sparse [S*A, S] whose row s*A + a is p(· | s, a). A row
            within float32 rounding of summing to 1 is renormalised.
        rewards: [S] (paid on leaving a state), [S, A], or shaped like `transitions`.
        start: A state, or probabilities [S].
        discount: γ, in [0, 1].
        terminal: States, or a boolean mask [S]. Their rows are ignored. A state that every action
            keeps, at zero reward, is terminal too.
        horizon: The most steps in an episode.
        average_reward: Whether J is the reward per step in the long run. No state is then terminal.
    """
    matrix = _transition_matrix(transitions)
    num_states = matrix.shape[1]
    shape = (num_states, matrix.shape[0] // num_states)
    mask = terminal_mask(terminal, num_states)
    pairs = pair_numbers(np.diff(matrix.indptr), matrix.shape[0])
    paid = _rewards_of(pairs, matrix.indices, rewards, shape, mask)
    outcomes = Outcomes(pairs, matrix.indices, matrix.data, paid, np.zeros(len(pairs), bool))
    return build_mdp(
        outcomes,
        shape,
        start,
        discount=discount,
        horizon=horizon,
        terminal=mask,
        average_reward=bool(average_reward),
    )


def from_outcomes(
    next_states: Any,
    probs: Any,
    rewards: Any,
    terminated: Any,
    start: Any,
    *,
    discount: float = 1.0,
    horizon: int | None = None,
) -> MDP:
    """Makes an MDP from four arrays [S, A, B], which list B outcomes for each state and action.

    A successor may be listed twice, and an outcome of probability zero is ignored. An outcome that
    is `terminated` pays its reward and ends the episode. The rest is as in `from_arrays`.
    """
    given = {"next_states": next_states, "probs": probs, "rewards": rewards}
    arrays = {name: as_real(name, x) for name, x in (given | {"terminated": terminated}).items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    if len(set(shapes.values())) > 1 or arrays["probs"].ndim != 3:
        raise ValueError(f"The four arrays must share one shape [S, A, B], but have {shapes}.")
    num_states, num_actions, width = shapes["probs"]
    require_room(num_states, num_actions, arrays["probs"].size)
    flags = arrays.pop("terminated")
    if len(odd := np.argwhere((flags != 0) & (flags != 1))):
        raise ValueError(f"terminated{odd[0].tolist()} is neither true nor false.")
    outcomes = Outcomes(
        pairs=pair_numbers(width, num_states * num_actions),
        terminated=flags.ravel() == 1,
        **{name: array.ravel() for name, array in arrays.items()},
    )
    return build_mdp(outcomes, (num_states, num_actions), start, discount=discount, horizon=horizon)


def count_entries(matrix: Any) -> int:
    return int(matrix.nnz if scipy.sparse.issparse(matrix) else np.count_nonzero(matrix))


def holds_objects(x: Any) -> bool:
    return isinstance(x, list | tuple) or getattr(x, "dtype", None) == np.dtype(object)


def _transition_matrix(transitions: Any) -> "scipy.sparse.csr_array":
    """Returns the transitions as a float64 matrix [S*A, S]."""
    toolbox = "For the layout [A, S, S], use pgjax.envs.from_mdptoolbox."
    if not scipy.sparse.issparse(transitions):
        if holds_objects(transitions) and any(map(scipy.sparse.issparse, transitions)):
            raise ValueError(f"transitions is a sequence of sparse matrices. {toolbox}")
        transitions = as_numbers("transitions", transitions)
    shape = transitions.shape
    if len(shape) == 3 and shape[0] == shape[2]:
        transitions = transitions.reshape((shape[0] * shape[1], shape[2]))
    rows, columns = transitions.shape if transitions.ndim == 2 else (0, 0)
    if not (rows and columns) or rows % columns:
        hint = toolbox if len(shape) == 3 and shape[1] == shape[2] else ""
        raise ValueError(f"transitions must be [S, A, S] or [S*A, S], not {list(shape)}. {hint}")
    require_room(columns, rows // columns, count_entries(transitions))
    matrix = scipy.sparse.csr_array(transitions, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # The user's is left as it is.
        matrix.sum_duplicates()
    return matrix


def _rewards_of(
    pairs: np.ndarray,
    next_states: np.ndarray,
    rewards: Any,
    shape: tuple[int, int],
    terminal: np.ndarray,
) -> np.ndarray:
    """Looks up the reward of each outcome."""
    num_states, num_actions = shape
    by_outcome = (num_states * num_actions, num_states)
    if scipy.sparse.issparse(rewards):
        if rewards.shape == by_outcome and len(pairs):
            return scipy.sparse.csr_array(rewards, dtype=np.float64)[pairs, next_states]
        require_memory(f"rewards, of shape {list(rewards.shape)},", 8 * math.prod(rewards.shape))
        rewards = rewards.toarray()
    rewards = as_numbers("rewards", rewards)
    if rewards.shape == (num_states,):
        if len(paid := np.flatnonzero(terminal & (rewards != 0))):
            raise ValueError(
                f"rewards gives terminal state {paid[0]} the reward {rewards[paid[0]]:g}, which is "
                "ambiguous: an [S] reward is paid on leaving, and that state is never left. To pay "
                "it on arrival, pass [S, A, S] rewards; otherwise set it to 0."
            )
        return rewards[pairs // num_actions]
    if rewards.shape in (shape, by_outcome[:1]):
        return rewards.ravel()[pairs]
    if rewards.shape in ((*shape, num_states), by_outcome):
        return rewards.reshape(by_outcome)[pairs, next_states]
    raise ValueError(
        f"rewards must be [S], [S, A] or [S, A, S] with S = {num_states} and A = {num_actions}, "
        f"not {list(rewards.shape)}."
    )
