"""Textbook problems and random ones."""

from collections.abc import Sequence

import numpy as np

from pgjax.arguments import as_count
from pgjax.envs.arrays import from_arrays, from_outcomes
from pgjax.envs.mdp import MDP, require_room

_MOVES = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])  # left, down, right, up
_WITH_SLIPS = np.array([(3, 0, 1), (0, 1, 2), (1, 2, 3), (2, 3, 0)])


def short_corridor(*, discount: float = 1.0, horizon: int | None = None) -> MDP:
    """Sutton and Barto's Example 13.1: three states before the goal, state 3, at −1 a step.

    Action 0 goes right and action 1 left, except in state 1, where they are reversed. A policy that
    goes right with the same probability p everywhere has J = −2(2 − p) / (p(1 − p)).
    """
    next_states = [[1, 0], [0, 2], [3, 1], [3, 3]]
    return from_arrays(
        np.eye(4)[next_states], [-1, -1, -1, 0], 0, discount=discount, horizon=horizon
    )


def gridworld(
    layout: str | Sequence[str],
    *,
    step_reward: float = -1.0,
    goal_reward: float = 0.0,
    hole_reward: float = 0.0,
    slip: float = 0.0,
    discount: float = 1.0,
    horizon: int | None = None,
) -> MDP:
    """Makes a gridworld from a text map.

    The state is row * columns + column. The actions are left, down, right and up, as in
    FrozenLake. A move into a wall or off the map stays where it is.

    Args:
        layout: Rows of `S` (start), `.` or `F` (floor), `#` (wall), `G` (goal) and `H` (hole), as
            a list or as the lines of a string. Spaces and case are ignored. Goals and holes end
            the episode. With no `S`, it starts on any floor cell.
        step_reward: Paid on every step, the last included.
        goal_reward: Added on entering a goal.
        hole_reward: Added on entering a hole.
        slip: The probability of moving at a right angle to the action, half to each side.
        discount: γ, in [0, 1].
        horizon: The most steps in an episode.
    """
    if not 0 <= slip <= 1:
        raise ValueError(f"slip must be a probability, not {slip!r}.")
    grid = read_map(layout)
    require_room(grid.size, len(_MOVES), grid.size * _WITH_SLIPS.size)
    cells, here = grid.ravel(), np.arange(grid.size)[:, None]
    starts = cells == "S" if "S" in cells else np.isin(cells, list(".F"))
    if not starts.any():
        raise ValueError("The map has no start (S) and no floor (.) to start on.")

    rows = np.clip(here // grid.shape[1] + _MOVES[:, 0], 0, grid.shape[0] - 1)
    columns = np.clip(here % grid.shape[1] + _MOVES[:, 1], 0, grid.shape[1] - 1)
    inert = np.isin(cells, list("GH#"))[:, None]
    moved = np.where((grid[rows, columns] == "#") | inert, here, rows * grid.shape[1] + columns)
    next_states = moved.astype(np.int32)[:, _WITH_SLIPS]
    on_entry = step_reward + goal_reward * (cells == "G") + hole_reward * (cells == "H")
    return from_outcomes(
        next_states,
        np.broadcast_to([slip / 2, 1 - slip, slip / 2], next_states.shape),
        np.where(inert[..., None], 0, on_entry[next_states]),
        inert[next_states, 0],
        starts / starts.sum(),
        discount=discount,
        horizon=horizon,
    )


def garnet(
    num_states: int,
    num_actions: int,
    branching: int,
    *,
    seed: int = 0,
    discount: float = 0.9,
    horizon: int | None = None,
) -> MDP:
    """Makes a random sparse problem that never terminates, and starts in any state.

    Each state and action has `branching` distinct successors, whose probabilities are uniform on
    the simplex, and one standard normal reward.
    """
    num_states, branching = as_count("num_states", num_states), as_count("branching", branching)
    shape = (num_states, as_count("num_actions", num_actions), branching)
    if branching > num_states:
        raise ValueError(f"branching is {branching}, but there are only {num_states} states.")
    require_room(*shape[:2], num_states * shape[1] * branching)
    rng = np.random.default_rng(seed)
    # Floyd's algorithm draws without replacement, for all rows at once.
    next_states = np.empty(shape, np.int32)
    for k, last in enumerate(range(num_states - branching, num_states)):
        drawn = rng.integers(last + 1, size=shape[:2])
        taken = (next_states[..., :k] == drawn[..., None]).any(-1)
        next_states[..., k] = np.where(taken, last, drawn)
    return from_outcomes(
        next_states,
        rng.dirichlet(np.ones(branching), shape[:2]),
        np.broadcast_to(rng.normal(size=(*shape[:2], 1)), shape),
        np.zeros(shape, bool),
        np.full(num_states, 1 / num_states),
        discount=discount,
        horizon=horizon,
    )


def read_map(layout: str | Sequence[str]) -> np.ndarray:
    lines = layout.splitlines() if isinstance(layout, str) else layout
    texts = ("".join(np.ravel(line).astype(str)) for line in lines)  # Gymnasium's cells are bytes.
    rows = [row for text in texts if (row := "".join(text.split()))]
    if not rows:
        raise ValueError("The map is empty.")
    for i, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"Row {i} of the map has {len(row)} cells; row 0 has {len(rows[0])}.")
        if unknown := set(row) - set("S.F#GHsfgh"):
            raise ValueError(f"Row {i} of the map has {min(unknown)!r}; use only S . F # G H.")
    return np.array([list(row.upper()) for row in rows])
