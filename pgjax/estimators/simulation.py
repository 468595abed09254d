"""An Env and a policy, traced together, since each takes what the other returns."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced, trace
from pgjax.arguments import PyTree, key_shape
from pgjax.envs.env import Env, Situation, checked_reset, checked_step
from pgjax.estimators.acting import Actor, read_actor
from pgjax.policies import Policy


class Simulation(NamedTuple):
    traced_reset: Traced
    traced_step: Traced
    actor: Actor

    @property
    def like(self) -> Situation:
        """The shapes and dtypes that a situation keeps."""
        return self.traced_step.shapes[0]

    def reset(self, key: jax.Array) -> Situation:
        return _cast(self.traced_reset(key), self.like)

    def step(
        self, key: jax.Array, now: Situation, action: PyTree
    ) -> tuple[Situation, jax.Array, jax.Array]:
        """Returns what follows, the reward, and whether the episode terminated."""
        return self.traced_step(key, now.state, action)


def read_simulation(
    env: Env, policy: Policy, params: PyTree, *, densities: bool = False
) -> Simulation:
    reset = trace("The environment's reset", functools.partial(checked_reset, env), key_shape())

    def step(key: jax.Array, state: PyTree, action: PyTree) -> tuple[PyTree, ...]:
        after, reward, terminated = checked_step(env, key, state, action, like)
        wider = jax.tree.map(lambda x, y: x.astype(_wider(x, y)), after, like)
        return wider, reward, terminated

    like = reset.shapes
    while True:  # A state may begin as integers, and become floating only after some steps.
        actor = read_actor(policy, params, like.observation, env.num_actions, densities)
        traced = trace("The environment's step", step, key_shape(), like.state, actor.action)
        if (simulation := Simulation(reset, traced, actor)).like == like:
            return simulation
        like = simulation.like


def _cast(situation: Situation, like: Situation) -> Situation:
    return jax.tree.map(lambda x, y: x.astype(y.dtype), situation, like)


def _wider(x: jax.Array, y: jax.Array) -> jnp.dtype:
    if x.dtype == y.dtype:  # Keys have no promotion.
        return x.dtype
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(x, y)
