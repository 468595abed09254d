"""Choosing the sampler for a problem."""

from typing import NamedTuple

from pgjax.arguments import PyTree, as_count, as_function
from pgjax.distributions.support import require_fixed_bounds
from pgjax.envs.env import Env, require_problem
from pgjax.envs.mdp import MDP
from pgjax.estimators.clock import make_clock
from pgjax.estimators.env_sampler import REMEDY, EnvSampler
from pgjax.estimators.layout import TAPE_STEPS, rough_horizon
from pgjax.estimators.sampler import Sampler
from pgjax.estimators.simulation import read_simulation
from pgjax.estimators.table_sampler import TableSampler
from pgjax.estimators.tables import device_tables
from pgjax.policies import Policy, read_policy, situations_of


class Episodic(NamedTuple):
    """The arguments of a builder that say which episodes to run."""

    env: Env | MDP
    policy: Policy
    episodes: int
    max_steps: int | None

    def sampler(self, params: PyTree) -> Sampler:
        """Reads the policy and the environment, for params of these shapes."""
        env, policy, episodes, max_steps = self
        long = env.horizon is None or env.horizon > TAPE_STEPS
        clock = make_clock(env.discount, env.horizon, max_steps, random_stops=long)
        if isinstance(env, MDP):
            tables = device_tables(env), situations_of(env), rough_horizon(env.horizon)
            return TableSampler(clock, episodes, read_policy(policy, params, env), *tables)
        simulation = read_simulation(env, policy, params)
        if not simulation.actor.trusted:
            require_fixed_bounds(policy, params, (simulation.like.observation,), REMEDY)
        endless = env.horizon is None and env.discount == 1
        return EnvSampler(clock, episodes, simulation, env.horizon, endless)


def episodic(env: Env | MDP, policy: Policy, episodes: int, max_steps: int | None) -> Episodic:
    env, episodes = require_problem(env), as_count("episodes", episodes)
    if isinstance(env, MDP) and env.average_reward:
        raise ValueError("This estimator needs episodes, and average reward has none. Use gpomdp.")
    max_steps = None if max_steps is None else as_count("max_steps", max_steps)
    return Episodic(env, as_function(policy), episodes, max_steps)
