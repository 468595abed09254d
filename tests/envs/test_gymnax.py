import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax import wrappers

import pgjax
from pgjax.envs import from_gymnax
from tests.support import KEY, shared_policy


def played(env, env_params, episodes=2000):
    """The returns of a uniform policy, by gymnax's own `step`."""

    def step(carry, key):
        (state, alive), (one, two) = carry, jax.random.split(key)
        action = env.action_space(env_params).sample(one)
        _, state, reward, *ends, _ = env.step(two, state, action, env_params)
        return (state, alive & ~(ends[0] | ends[-1])), alive * reward

    def play(key):
        start = env.reset(key, env_params)[1], True
        return jax.lax.scan(step, start, jax.random.split(key, 40))[1].sum()

    return jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(1), episodes))


class Doubled(wrappers.purerl.GymnaxWrapper):
    def step(self, *args):
        observation, state, reward, *rest = self._env.step(*args)
        return observation, state, 2 * reward, *rest


@pytest.mark.parametrize(("name", "wrap"), [("CartPole-v1", Doubled), ("Catch-bsuite", None)])
def test_the_value_matches_play_in_gymnax(name, wrap):
    env, env_params = gymnax.make(name)
    env, env_params = wrap(env) if wrap else env, env_params.replace(max_steps_in_episode=23)
    estimator = pgjax.reinforce(from_gymnax(env, env_params), shared_policy)
    sampled = pgjax.estimate(estimator, KEY, jnp.zeros(env.num_actions), draws=8)
    returns = played(env, env_params)
    noise = np.hypot(sampled.value_stderr, returns.std() / np.sqrt(len(returns)))
    assert abs(sampled.value - returns.mean()) < 4 * noise < 0.15 * abs(returns.mean())


def test_new_env_params_compile_nothing(compilations):
    env, env_params = gymnax.make("CartPole-v1")

    def length(angle):
        problem = from_gymnax(env, env_params.replace(theta_threshold_radians=angle))
        return pgjax.reinforce(problem, shared_policy, episodes=64)(KEY, np.zeros(2))[0]

    short = length(0.1)
    compilations.clear()
    assert length(0.5) > 1.5 * short
    assert not compilations


def test_refusals():
    with pytest.raises(TypeError, match=r"\*gymnax.make"):
        from_gymnax(gymnax.make("CartPole-v1"))
    with pytest.raises(ValueError, match="3 actions, but the environment has 2"):
        pgjax.reinforce(from_gymnax(*gymnax.make("CartPole-v1")), shared_policy)(KEY, jnp.zeros(3))
