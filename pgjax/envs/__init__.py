"""Problems: the MDP and the Env, their importers, and the classic examples."""

from pgjax.envs.arrays import from_arrays, from_outcomes
from pgjax.envs.classics import garnet, gridworld, short_corridor
from pgjax.envs.env import Env, bounded
from pgjax.envs.gym import from_gymnasium
from pgjax.envs.gymnax import from_gymnax
from pgjax.envs.mdp import MDP
from pgjax.envs.regulator import LQR, lqr
from pgjax.envs.toolboxes import from_mdptoolbox, from_quantecon

__all__ = [
    "LQR",
    "MDP",
    "Env",
    "bounded",
    "from_arrays",
    "from_gymnasium",
    "from_gymnax",
    "from_mdptoolbox",
    "from_outcomes",
    "from_quantecon",
    "garnet",
    "gridworld",
    "lqr",
    "short_corridor",
]
