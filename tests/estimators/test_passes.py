"""Episodes that outrun the tape, that never end, or that must fail the draw."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax
from pgjax.backend import on_cpu
from pgjax.estimators import clock, layout
from tests import support
from tests.support import KEY, assert_agrees, assert_unbiased, deterministic, flat, shared_policy


def line(length):
    """Episodes of exactly `length` steps, which pay 1 if the first action is 1, at the very end."""
    moves = [[1, length], *[[s + 1] * 2 for s in range(1, 2 * length)]]
    moves[length - 1] = moves[-2] = moves[-1] = [2 * length - 1] * 2
    return deterministic(moves, np.arange(2 * length) == 2 * length - 2)


@pytest.mark.parametrize("reward_to_go", [True, False])
def test_a_replay_gives_what_a_long_tape_gives(reward_to_go, monkeypatch):
    monkeypatch.setattr(layout, "on_cpu", lambda: True)  # Only then has the tape several tiles.
    problem = support.random_problem(0, exit_weight=0.005)
    estimator = pgjax.reinforce(
        problem.mdp, problem.policy, episodes=600, reward_to_go=reward_to_go
    )
    draws = [support.on_a_tape_of(tiles, estimator, problem.params) for tiles in (7, 2000)]
    np.testing.assert_allclose(flat(draws[0]), flat(draws[1]), rtol=1e-3)


def test_the_long_episodes_of_the_corridor_are_not_cut():
    estimator = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy)
    sampled = pgjax.estimate(estimator, KEY, np.log([0.05, 0.95]), draws=512)
    assert_agrees(sampled, -82.105263158, [75.894736842, -75.894736842])


def test_cliff_walks_of_thousands_of_steps():
    mdp = pgjax.envs.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    assert_unbiased(mdp, shared_policy, jnp.zeros(4), draws=32, episodes=256, power=0.5)


def test_a_reward_reaches_an_action_many_tapes_earlier():
    estimator = pgjax.reinforce(line(1500), pgjax.softmax_policy, episodes=256)
    sampled = pgjax.estimate(estimator, KEY, jnp.zeros((3000, 2)), draws=16)
    assert abs(sampled.grad[0, 1] - 0.25) < 4 * sampled.grad_stderr[0, 1] < 0.01


def test_a_million_small_rewards_add_up():
    mdp = deterministic([[0, 0]], [0.1234], horizon=10**6)
    value, _ = pgjax.reinforce(mdp, shared_policy, episodes=2)(KEY, jnp.zeros(2))
    assert value == pytest.approx(123_400, rel=1e-6)


def test_a_huge_early_reward_does_not_drown_a_later_one():
    mdp = deterministic([[1, 1], [2, 2], [2, 2]], [[1e9, 1e9], [0, 1], [0, 0]])
    sampled = pgjax.estimate(pgjax.reinforce(mdp, pgjax.softmax_policy), KEY, jnp.zeros((3, 2)))
    assert abs(sampled.grad[1, 1] - 0.25) < 4 * sampled.grad_stderr[1, 1] < 0.01


@pytest.mark.parametrize("reward_to_go", [True, False])
@pytest.mark.parametrize(("floor", "draws"), [(clock.FLOOR, 128), (0.7, 2048)])
def test_a_discounted_problem_that_never_ends(reward_to_go, floor, draws, monkeypatch):
    # With a high floor, most of the return comes after the random stops begin, so a fault shows.
    monkeypatch.setattr(clock, "FLOOR", floor)
    mdp = deterministic([[0, 0]], [[0, 1]], discount=0.98)
    options = {"draws": draws, "reward_to_go": reward_to_go, "power": 0.1}
    assert_unbiased(mdp, shared_policy, jnp.zeros(2), **options)


def test_a_discount_near_one_keeps_its_digits():
    mdp = deterministic([[0, 0]], [1], discount=0.99999)
    value, _ = pgjax.reinforce(mdp, shared_policy, episodes=8)(KEY, jnp.zeros(2))
    assert value == pytest.approx(1e5, rel=4 * clock.FLOOR / 8**0.5)


@pytest.mark.parametrize("length", [39, 40, 41, 300])
def test_max_steps_is_exact(length):
    def value(mdp, max_steps):
        return pgjax.reinforce(mdp, support.coin_policy, max_steps=max_steps)(KEY, 99.0)[0]

    for mdp in line(length), deterministic([[0, 0]], [1 / length], horizon=length):
        assert value(mdp, length) == pytest.approx(1, rel=1e-5)
        assert np.isnan(value(mdp, length - 1))


def test_an_episode_that_outlasts_max_steps_is_named():
    estimator = pgjax.reinforce(line(40), shared_policy, episodes=9000, max_steps=30)
    with pytest.raises(ValueError, match=r"Draw 0 failed.*within max_steps=30.*raise max_steps"):
        pgjax.estimate(estimator, KEY, jnp.zeros(2))


@pytest.mark.parametrize("logit", [np.inf, 20])
def test_a_policy_that_never_ends_is_seen_long_before_max_steps(logit):
    lake = pgjax.envs.from_gymnasium(gymnasium.make("FrozenLake-v1"), horizon=None)
    with pytest.raises(ValueError, match=r"never terminates: from state [0-3] "):
        pgjax.estimate(pgjax.reinforce(lake, shared_policy), KEY, np.array([-logit] * 3 + [0]))


@pytest.mark.parametrize(
    ("make", "logits"),
    [
        (lambda: pgjax.envs.garnet(50_000, 4, 2, discount=1), [0, 0, 0, 0]),
        (lambda: pgjax.envs.gridworld(["." * 59 + "G"] * 60), [0, 1, -np.inf, 0]),
    ],
)
def test_a_trap_too_large_to_visit_is_seen_too(make, logits):
    with pytest.raises(ValueError, match="never terminates: from state"):
        pgjax.estimate(pgjax.reinforce(make(), shared_policy), KEY, np.array(logits))


def test_a_trap_that_few_episodes_enter_fails_and_one_out_of_reach_does_not():
    mdp = deterministic([[1, 2], [1, 1], [2, 2]], [[1, 0], [0, 0], [1, 1]])
    estimator = pgjax.reinforce(mdp, shared_policy)
    assert pgjax.estimate(estimator, KEY, np.array([0, -np.inf])).value == 1
    with pytest.raises(ValueError, match="never terminates: from state 2"):
        pgjax.estimate(estimator, KEY, np.array([0, -8]))


def test_memory_does_not_grow_with_the_length_or_the_number_of_episodes():
    def memory(horizon, episodes):
        mdp = pgjax.envs.short_corridor(horizon=horizon)
        estimator = pgjax.reinforce(mdp, shared_policy, episodes=episodes)
        return jax.jit(estimator).lower(KEY, jnp.zeros(2)).compile().memory_analysis()

    assert memory(10**9, 10**8).temp_size_in_bytes < (16 if on_cpu() else 256) * 2**20
