"""Problems that several benchmarks share."""

import pgjax
from pgjax.envs import MDP


def grid(rows: int, columns: int, discount: float) -> MDP:
    layout = ["G" + "." * (columns - 1), *["." * columns] * (rows - 1)]
    return pgjax.envs.gridworld(layout, slip=0.2, discount=discount)
