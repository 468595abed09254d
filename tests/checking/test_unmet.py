"""Right estimators whose draws look biased, because they miss what matters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax
from benchmarks.mistakes import Mistakes, handwritten
from tests.support import KEY, deterministic, shared_policy

# Action 1 pays 0.5 or 1.5 at random. Action 0 pays 3.
OUTCOMES = np.zeros((1, 2, 2)), np.full((1, 2, 2), 0.5), [[[3, 3], [0.5, 1.5]]], np.ones((1, 2, 2))
BANDIT = pgjax.envs.from_outcomes(*OUTCOMES, start=0)


@pytest.mark.parametrize("up_to_scale", [False, True])
@pytest.mark.parametrize("baseline", [0, 0.6, 1])
def test_an_action_that_is_hardly_ever_taken(baseline, up_to_scale):
    exact = pgjax.solve(BANDIT, shared_policy, np.array([0, 14]))
    score = np.array([-1, 1]) * exact.policy.probs[0, 0]
    grads = (np.random.default_rng(0).choice([0.5, 1.5], (5000, 1)) - baseline) * score
    assert pgjax.check_samples(grads, exact.grad).verdict == "biased"
    report = pgjax.check_samples(grads, exact, up_to_scale=up_to_scale)
    assert report.verdict == "inconclusive"
    assert "rare rewards or actions" in str(report) or (up_to_scale and baseline == 1)


@pytest.mark.parametrize("hole_reward", [0, -1])
def test_a_large_reward_far_away_among_small_ones_nearby(hole_reward):
    mdp = pgjax.envs.gridworld(
        ["HS" + "." * 12 + "G"],
        step_reward=-0.1,
        goal_reward=1e8,
        hole_reward=hole_reward,
        horizon=13,
    )
    params = np.zeros((15, 4))
    exact = pgjax.solve(mdp, pgjax.softmax_policy, params)
    estimator = handwritten(mdp, pgjax.softmax_policy, 2, 13)
    report = pgjax.check(estimator, KEY, params, exact, args=(Mistakes(),))
    assert report.verdict == "inconclusive"
    assert report.draws < 2**15


@pytest.mark.parametrize("factor", [-1, 0.004, 0.75])
def test_a_mistake_is_still_caught_in_large_batches_that_meet_a_rare_reward(factor):
    chain = deterministic(
        [*([13, s + 1] for s in range(12)), [13, 13], [13, 13]], np.arange(14) == 12
    )
    exact = pgjax.solve(chain, shared_policy, np.zeros(2))
    grads = factor * exact.grad * np.random.default_rng(0).normal(1, 0.1, (300, 1))
    assert pgjax.check_samples(grads, exact).verdict == "biased"


def test_a_lost_gradient_is_biased_at_once_where_nothing_is_rare():
    exact = pgjax.solve(BANDIT, shared_policy, np.zeros(2))
    assert (
        pgjax.check_samples(np.random.default_rng(0).normal(size=(500, 2)), exact).verdict
        == "biased"
    )


def test_reinforce_at_a_policy_that_is_all_but_deterministic():
    mdp = pgjax.envs.gridworld(["S..", ".#H", "..G"], slip=0.3, goal_reward=5, horizon=20)
    estimator = pgjax.reinforce(mdp, pgjax.softmax_policy, episodes=4)
    for rng in map(np.random.default_rng, range(8)):
        params = 15 * np.eye(4)[rng.integers(1, 3, 9)] + rng.normal(size=(9, 4))
        exact = pgjax.solve(mdp, pgjax.softmax_policy, params)
        assert pgjax.check(estimator, KEY, params, exact, max_draws=2**14).verdict == "inconclusive"


def test_an_outcome_that_no_sample_met():
    def f(params, x):
        return jnp.array([0, 1, -2e5])[x]

    logits = jnp.array([0, 0, -11.0])
    exact = pgjax.exact_expectation(f, pgjax.Categorical, logits)
    estimator = pgjax.score_function(f, pgjax.Categorical, samples=16)

    def verdicts(reference):
        return {
            pgjax.check(estimator, jax.random.key(i), logits, reference).verdict for i in range(8)
        }

    assert "biased" in verdicts(exact.grad)
    assert "biased" not in verdicts(exact)
    doubled = pgjax.check(lambda key, p: (0, 2 * estimator(key, p)[1]), KEY, logits, exact)
    assert doubled.verdict == "biased"
