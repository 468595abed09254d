"""The benchmarks' problems. They need no other package, so they run on any host."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.envs import MDP, from_outcomes, gridworld

EIGHT = "SFFFFFFF FFFFFFFF FFFHFFFF FFFFFHFF FFFHFFFF FHHFFFHF FHFFHFHF FFFHFFFG"


def grid(rows: int, columns: int, discount: float) -> MDP:
    layout = ["G" + "." * (columns - 1), *["." * columns] * (rows - 1)]
    return gridworld(layout, slip=0.2, discount=discount)


def lake(size: int, discount: float = 0.99) -> MDP:
    """Gymnasium's FrozenLake8x8, or a random lake with 10% holes.

    A hole costs 1. With the goal's reward alone, the gradient is lost in noise and proves nothing.
    """
    cells = np.where(np.random.default_rng(size).random((size, size)) < 0.1, "H", "F")
    cells[0, 0], cells[-1, -1] = "S", "G"
    layout = EIGHT.split() if size == 8 else ["".join(row) for row in cells]
    rewards = {"step_reward": 0, "goal_reward": 1, "hole_reward": -1}
    return gridworld(layout, **rewards, slip=2 / 3, discount=discount, horizon=200)


def taxi(discount: float = 0.99) -> MDP:
    """Dietterich's Taxi, as Gymnasium has it. A passenger at 4 is in the taxi."""
    shape, stands = (5, 5, 5, 4), [(0, 0), (0, 4), (4, 0), (4, 3)]
    walls = {(0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2)}  # To the east of these cells.

    def outcome(row: int, column: int, rider: int, goal: int, action: int) -> tuple[Any, int, bool]:
        here, reward = (row, column), -1
        if action < 2:
            row = min(max(row + (1, -1)[action], 0), 4)
        elif action < 4:
            if (row, column - (action == 3)) not in walls:
                column = min(max(column + (1, -1)[action - 2], 0), 4)
        elif action == 4 and rider < 4 and here == stands[rider]:
            rider = 4
        elif action == 5 and rider == 4 and here in stands:
            rider = stands.index(here)
            reward = 20 if rider == goal else -1
        else:
            reward = -10
        return np.ravel_multi_index((row, column, rider, goal), shape), reward, reward == 20

    table = np.array(list(itertools.starmap(outcome, np.ndindex(*shape, 6)))).T.reshape(
        3, 500, 6, 1
    )
    waiting = np.array([rider not in (4, goal) for _, _, rider, goal in np.ndindex(shape)])
    arrays = table[0], np.ones((500, 6, 1)), table[1], table[2], waiting / waiting.sum()
    return from_outcomes(*arrays, discount=discount, horizon=200)


class Limit(NamedTuple):
    max_steps_in_episode: int = 500


class CartPole:
    """Barto, Sutton and Anderson's cart and pole, with gymnax's constants and interface."""

    default_params = Limit()

    def action_space(self, params: Limit) -> None:
        return None

    def reset(self, key: jax.Array, params: Limit) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array, params: Limit) -> Any:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (20.0 * action - 10 + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (2 / 3 - cos**2 / 22)
        state += 0.02 * jnp.stack([speed, push - turn * cos / 22, spin, turn])
        fallen = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > np.radians(12))
        return state, state, 1.0, fallen, {}
