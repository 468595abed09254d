"""Choosing the sampler for a problem."""

from pgjax.arguments import as_count, as_pytree
from pgjax.envs.env import Env, Simulator, require_problem
from pgjax.envs.mdp import MDP
from pgjax.estimators.clock import make_clock
from pgjax.estimators.env_sampler import EnvSampler
from pgjax.estimators.layout import TAPE_STEPS, rough_horizon
from pgjax.estimators.sampler import Sampler
from pgjax.estimators.table_sampler import TableSampler
from pgjax.estimators.tables import device_tables
from pgjax.policies import Policy, situations_of


def make_sampler(env: Env | MDP, policy: Policy, episodes: int, max_steps: int | None) -> Sampler:
    env, episodes = require_problem(env), as_count("episodes", episodes)
    long = env.horizon is None or env.horizon > TAPE_STEPS
    clock = make_clock(env.discount, env.horizon, max_steps, random_stops=long)
    if isinstance(env, Env):
        endless = env.horizon is None and env.discount == 1
        return EnvSampler(
            clock, as_pytree(policy), episodes, Simulator.of(env), env.horizon, endless
        )
    if env.average_reward:
        raise ValueError("This estimator needs episodes, and average reward has none. Use gpomdp.")
    return TableSampler(
        clock,
        as_pytree(policy),
        episodes,
        device_tables(env),
        situations_of(env),
        rough_horizon(env.horizon),
    )
