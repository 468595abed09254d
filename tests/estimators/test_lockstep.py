"""The path that an accelerator takes, run on any backend."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pgjax
from pgjax.estimators import bits, layout
from tests import support
from tests.support import KEY, assert_agrees, assert_unbiased, deterministic, shared_policy


@pytest.fixture(autouse=True)
def _accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def test_episodes_that_outrun_the_tape():
    estimator = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy, episodes=2000)
    assert layout.table_layout(2000, None)[1:4] == (2000, 260, 1)
    sampled = pgjax.estimate(estimator, KEY, np.log([0.05, 0.95]), draws=32)
    assert_agrees(sampled, -82.105263158, [75.894736842, -75.894736842], power=0.15)


@pytest.mark.parametrize("options", [{}, {"reward_to_go": False, "baseline": lambda s: s / 3}])
def test_a_horizon_inside_the_tile(options):
    problem = support.random_problem(0, discount=0.9, horizon=23, exit_weight=0.05)
    size = {"draws": 32, "episodes": 4001, "power": 0.15}
    assert_unbiased(problem.mdp, problem.policy, problem.params, **size, **options)


def test_many_steps_in_one_state_keep_their_digits():
    mdp = deterministic([[0, 0]], [0.1], horizon=200)
    estimator = pgjax.reinforce(mdp, support.coin_policy, episodes=2**15, baseline=None)
    # Action 0 is all but certain, and its weights add up to 0.1 (1 + … + 200) an episode.
    assert estimator(KEY, -25.0)[1] == pytest.approx(-2010 * np.exp(-25), rel=1e-4)


def test_the_cause_of_a_failure_is_found_through_vmap():
    inner = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy, episodes=8, max_steps=5)

    def one_of_two(key, params):
        return None, jax.vmap(inner, (0, None))(jax.random.split(key), params)[1][0]

    with pytest.raises(ValueError, match="max_steps=5"):
        pgjax.estimate(one_of_two, KEY, jnp.zeros(2), draws=2)


@pytest.mark.parametrize("width", [2, 3, 8, 9, 40])
def test_bisection_of_a_fixed_depth_reaches_every_entry(width):
    bounds = 10 * jnp.arange(width, dtype=jnp.uint32)[None]
    u = jnp.arange(10 * width, dtype=jnp.uint32)
    np.testing.assert_array_equal(bits.choose(bounds, jnp.zeros(len(u), jnp.int32), u), u // 10)


@pytest.mark.parametrize("problem", [pgjax.envs.short_corridor, lambda: pgjax.envs.lqr(horizon=9)])
def test_the_step_lowers_for_cuda_and_tpu(problem):
    optimizer, params = optax.adam(0.1), jnp.zeros(2)
    step = pgjax.make_step(pgjax.reinforce(problem(), shared_policy), optimizer)
    exported = jax.export.export(step, platforms=["cuda", "tpu"])(
        KEY, params, optimizer.init(params)
    )
    assert exported.out_avals[0].shape == (2,)


def test_gae_in_lockstep():
    mdp, logits = pgjax.envs.short_corridor(horizon=30), jnp.zeros(2)
    solution = pgjax.solve(mdp, shared_policy, logits)
    estimator = pgjax.actor_critic(mdp, shared_policy, lambda w, state: w * state)
    pgjax.assert_unbiased(estimator, KEY, {"policy": logits, "critic": -3.0}, solution)
