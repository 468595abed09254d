import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pgjax
from pgjax.estimators.tables import device_tables
from tests import support
from tests.support import (
    KEY,
    assert_agrees,
    assert_unbiased,
    coin_policy,
    deterministic,
    flat,
    shared_policy,
)

COIN = deterministic([[1, 1], [1, 1]], [[0, 1], [0, 0]], horizon=1)


def table_baseline(state, values):
    return values[state]


@settings(max_examples=25)
@given(support.seeds, support.discounts, st.sampled_from([None, 3, 30, 300]))
def test_agrees_with_the_reference_on_random_problems(seed, discount, horizon):
    problem = support.random_problem(seed, discount=discount, horizon=horizon)
    estimator = pgjax.reinforce(problem.mdp, problem.policy)
    sampled = pgjax.estimate(estimator, jax.random.key(seed), problem.params, precision=0.01)
    assert_agrees(sampled, problem.value(problem.params), problem.grad())


@pytest.mark.parametrize(
    ("reward_to_go", "baseline", "horizon"),
    [
        *((True, "leave-one-out", 27), (False, "leave-one-out", 27), (True, None, 27)),
        *((True, "leave-one-out", None), (False, "leave-one-out", None), (False, None, None)),
        *((False, table_baseline, 27), (True, table_baseline, None)),
    ],
)
def test_every_weighting_is_unbiased(reward_to_go, baseline, horizon):
    problem = support.random_problem(1, discount=0.9, horizon=horizon)
    options = {"baseline": baseline, "reward_to_go": reward_to_go, "episodes": 5}
    args = (jnp.arange(6),)
    assert_unbiased(
        problem.mdp, problem.policy, problem.params, draws=100_000, args=args, **options
    )


@pytest.mark.parametrize("episodes", [1, 3, 257, 4097])
def test_any_number_of_episodes_is_unbiased(episodes):
    mdp, logits = pgjax.envs.short_corridor(), np.log([0.3, 0.7])
    assert_unbiased(mdp, shared_policy, logits, episodes=episodes, draws=64 + 250_000 // episodes)


@pytest.mark.parametrize("reward_to_go", [True, False])
def test_the_baseline_leaves_its_own_sample_out(reward_to_go):
    estimator = pgjax.reinforce(COIN, coin_policy, episodes=4, reward_to_go=reward_to_go)
    sampled = pgjax.estimate(estimator, KEY, 0.0, draws=20_000)
    assert_agrees(sampled, 0.5, 0.25)
    # The draws are 0, 1/4 and 1/3, so their variance is known to 2% at this size.
    assert sampled.grad_stderr**2 * sampled.draws == pytest.approx(1 / 96, rel=0.07)


def test_the_groups_of_a_large_batch_are_independent():
    episodes, draws = 3 * 4096, 400
    sampled = pgjax.estimate(
        pgjax.reinforce(COIN, coin_policy, episodes=episodes), KEY, 0.0, draws=draws
    )
    expected = 0.5 / (episodes * draws) ** 0.5
    assert sampled.value_stderr == pytest.approx(expected, rel=4 / (2 * draws) ** 0.5)


@pytest.mark.parametrize("reward_to_go", [True, False])
def test_steps_past_the_horizon_get_no_weight(reward_to_go):
    mdp = deterministic([[(s + 1) % 40] * 2 for s in range(40)], [[0, 1]] * 40, horizon=27)
    estimator = pgjax.reinforce(mdp, pgjax.softmax_policy, reward_to_go=reward_to_go)
    assert np.flatnonzero(estimator(KEY, jnp.zeros((40, 2)))[1][:, 0]).tolist() == [*range(27)]


def test_one_episode_gives_the_plain_estimate():
    estimator = pgjax.reinforce(COIN, coin_policy, episodes=1)
    values, grads = jax.vmap(estimator, (0, None))(jax.random.split(KEY, 20), 0.0)
    assert set(zip(values.tolist(), grads.tolist(), strict=True)) == {(0, 0), (1, 0.5)}


def test_the_step_is_discounted_too():
    mdp = deterministic([[1, 1], [2, 2], [2, 2]], [[0, 0], [0, 1], [0, 0]], discount=0.5)
    assert_agrees(pgjax.estimate(pgjax.reinforce(mdp, coin_policy), KEY, 0.0), 0.25, 0.125)


def test_the_mean_is_over_episodes_and_not_steps():
    mdp = deterministic([[2, 1], [2, 2], [2, 2]], [[1, 0], [1, 1], [0, 0]])
    estimator = pgjax.reinforce(mdp, coin_policy, episodes=2, baseline=None)
    assert_agrees(pgjax.estimate(estimator, KEY, 0.0, draws=40_000), 1, 0, power=0.01)


def test_baselines_and_reward_to_go_lower_the_variance():
    mdp, logits = pgjax.envs.short_corridor(horizon=100), jnp.zeros(2)
    v = pgjax.solve(mdp, shared_policy, logits).v

    def variance(**options):
        estimator = pgjax.reinforce(mdp, shared_policy, **options)
        return pgjax.estimate(estimator, KEY, logits, draws=1000, args=(v,)).grad_stderr[0] ** 2

    plain = variance(baseline=None)
    assert variance(baseline=None, reward_to_go=False) > 1.5 * plain
    assert max(variance(), variance(baseline=table_baseline)) < plain / 1.5


def test_a_constant_final_reward_adds_no_variance():
    def stderr(bonus):
        mdp = pgjax.envs.gridworld("S..G", goal_reward=bonus)
        estimator = pgjax.reinforce(mdp, shared_policy)
        return np.linalg.norm(pgjax.estimate(estimator, KEY, jnp.zeros(4)).grad_stderr)

    assert stderr(10_000) == pytest.approx(stderr(0), rel=1e-3)


@pytest.mark.parametrize(("name", "draws"), [("FrozenLake8x8-v1", 2400), ("Taxi-v4", 3200)])
def test_agrees_with_the_solver_on_gymnasium(name, draws):
    options = {"reward_schedule": (1, -1, 0)} if "Lake" in name else {}
    mdp = pgjax.envs.from_gymnasium(gymnasium.make(name, **options), discount=0.99)
    logits = jax.random.normal(KEY, (mdp.num_states, mdp.num_actions)) / 2
    assert_unbiased(mdp, pgjax.softmax_policy, logits, draws=draws, power=0.08)


def test_many_actions_and_one_dense_row():
    size, actions, rng = 300, 20, np.random.default_rng(0)
    transitions = sparse.lil_array(sparse.eye_array(size).tocsr()[rng.choice(size, size * actions)])
    transitions[3] = rng.dirichlet(np.ones(size))
    rewards = rng.normal(size=(size, 1)) + np.linspace(0, 1, actions)
    mdp = pgjax.envs.from_arrays(transitions, rewards, 0, discount=0.5, terminal=range(9, 40))
    logits = 3.0 * (np.arange(actions) == 3)
    assert_unbiased(mdp, shared_policy, logits, draws=1024)
    leaves = jax.tree.leaves(device_tables(mdp))
    assert max(leaf.size for leaf in leaves) < 2 * size * actions


def test_starting_at_the_end_earns_nothing():
    mdp = pgjax.envs.from_arrays(np.eye(2)[[[1, 1]] * 2], [[0, 1], [0, 0]], [0.25, 0.75], horizon=1)
    assert_agrees(pgjax.estimate(pgjax.reinforce(mdp, coin_policy), KEY, 0.0), 1 / 8, 1 / 16)


def test_a_second_problem_of_the_same_shape_compiles_nothing(compilations):
    def run(seed, draws, **objective):
        mdp = pgjax.envs.garnet(7, 2, 3, seed=seed, **objective)
        estimator = pgjax.reinforce(mdp, pgjax.softmax_policy)
        pgjax.solve(mdp, pgjax.softmax_policy, np.zeros((7, 2)))
        pgjax.estimate(estimator, KEY, np.full((7, 2), seed / 2), draws=draws)

    run(0, 4, discount=0.5)
    assert compilations
    compilations.clear()
    run(1, 9, discount=1, horizon=500)
    assert not compilations


def test_works_under_jit_and_vmap_with_any_key():
    estimator = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy, episodes=50)
    keys, logits = jax.random.split(KEY, 3), jax.random.normal(KEY, (3, 2))
    values, grads = jax.jit(jax.vmap(estimator))(keys, logits)
    for i, key in enumerate([keys[0], jax.random.key_data(keys[1])]):
        np.testing.assert_allclose(
            flat(estimator(key, logits[i])), flat((values[i], grads[i])), 1e-4
        )
    assert np.isfinite(estimator(jax.random.key(0, impl="rbg"), logits[0])[0])


@pytest.mark.parametrize("x64", [False, True])
def test_works_under_strict_promotion_at_either_precision(x64):
    with (
        jax.enable_x64(x64),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        mdp = pgjax.envs.garnet(5, 2, 2)
        sampled = assert_unbiased(mdp, pgjax.softmax_policy, jnp.zeros((5, 2)), draws=128)
    assert sampled.grad.dtype == (np.float64 if x64 else np.float32)


def test_a_draw_refuses_to_be_differentiated():
    with pytest.raises(TypeError, match="cannot be differentiated"):
        jax.grad(lambda theta: pgjax.reinforce(COIN, coin_policy)(KEY, theta)[0])(0.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes must be between"),
        ({"episodes": 2.5}, "episodes must be a whole"),
        ({"max_steps": 0}, "max_steps must be between"),
        ({"baseline": "mean"}, "baseline must be"),
        ({"baseline": np.zeros(2)}, "baseline must be"),
        ({"baseline": lambda s: jnp.zeros(2)}, "must return a scalar"),
        ({"baseline": lambda s: jnp.zeros(1)[s]}, "baseline indexes past the end .* state 1"),
        ({"baseline": lambda s: 1 / s}, "baseline is not finite in state 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pgjax.estimate(pgjax.reinforce(COIN, coin_policy, **options), KEY, 0.0)
