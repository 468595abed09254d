"""Problems: the MDP, its importers and the classic examples."""

from pgjax.envs.arrays import from_arrays, from_outcomes
from pgjax.envs.classics import garnet, gridworld, short_corridor
from pgjax.envs.gym import from_gymnasium
from pgjax.envs.mdp import MDP
from pgjax.envs.toolboxes import from_mdptoolbox, from_quantecon

__all__ = [
    "MDP",
    "from_arrays",
    "from_gymnasium",
    "from_mdptoolbox",
    "from_outcomes",
    "from_quantecon",
    "garnet",
    "gridworld",
    "short_corridor",
]
