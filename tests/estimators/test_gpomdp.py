import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings

import pgjax
from tests import support
from tests.support import KEY, assert_agrees, coin_policy, two_states

THETA = -np.log(3)


@pytest.mark.parametrize(
    ("beta", "limit", "steps", "chains"),
    [(0, 3 / 32, 1000, 64), (0.5, 1 / 8, 30, 64), (0.9, 15 / 88, 100, 64), (0.5, 1 / 8, 9999, 1)],
)
def test_tends_to_its_known_limit_even_in_few_steps(beta, limit, steps, chains):
    estimator = pgjax.gpomdp(two_states(), coin_policy, beta=beta, steps=steps, chains=chains)
    sampled = pgjax.estimate(estimator, KEY, THETA, draws=10**7 // (steps * chains))
    assert_agrees(sampled, 0.5, limit, power=0.01)


def test_a_late_reward_reaches_its_action_across_blocks():
    moves = [[1, 62], *[[s + 1] * 2 for s in range(1, 123)]]
    moves[61] = moves[122] = [0, 0]  # Two loops of 62 steps. The second pays at its last.
    mdp = support.deterministic(moves, np.arange(123) == 122, average_reward=True)
    estimator = pgjax.gpomdp(mdp, pgjax.softmax_policy, beta=0.96, steps=62 * 16)
    sampled = pgjax.estimate(estimator, KEY, np.zeros((123, 2)))
    limit = 0.25 * 0.96**61 / 62
    assert abs(sampled.grad[0, 1] - limit) < 4 * sampled.grad_stderr[0, 1] < 0.1 * limit


@settings(max_examples=10)
@given(support.seeds)
def test_nears_the_exact_gradient_on_random_problems(seed):
    problem = support.random_problem(seed, exit_weight=1)
    mdp = pgjax.envs.from_arrays(*problem[:3], average_reward=True)
    estimator = pgjax.gpomdp(mdp, problem.policy, beta=0.96, steps=1000)
    exact = pgjax.solve(mdp, problem.policy, problem.params)
    assert_agrees(
        pgjax.estimate(estimator, KEY, problem.params), exact.value, exact.grad, power=0.2
    )


def test_says_that_it_is_biased_and_check_sees_it():
    estimator = pgjax.gpomdp(two_states(), coin_policy, beta=0.5, steps=1000)
    assert "biased" in repr(estimator)
    report = pgjax.check(estimator, KEY, THETA, pgjax.solve(two_states(), coin_policy, THETA))
    assert (report.verdict, report.causes) == ("biased", ("scaled",))
    assert report.scale == pytest.approx(2 / 3, rel=0.02)


def test_a_constant_reward_adds_no_variance():
    def stderr(bonus):
        mdp = two_states()
        outcomes = mdp.outcomes._replace(rewards=mdp.outcomes.rewards + bonus)
        mdp = dataclasses.replace(mdp, outcomes=outcomes)
        estimator = pgjax.gpomdp(mdp, coin_policy, beta=0.5, steps=1000)
        return float(pgjax.estimate(estimator, KEY, THETA).grad_stderr)

    assert stderr(1000) == pytest.approx(stderr(0), rel=0.01)


def test_a_draw_refuses_to_be_differentiated():
    estimator = pgjax.gpomdp(two_states(), coin_policy, beta=0.5, steps=10)
    with pytest.raises(TypeError, match="cannot be differentiated"):
        jax.jacfwd(lambda theta: estimator(KEY, theta)[1])(0.0)


def test_each_estimator_refuses_the_others_objective():
    with pytest.raises(ValueError, match="Use gpomdp"):
        pgjax.reinforce(two_states(), coin_policy)
    with pytest.raises(ValueError, match="average_reward=True"):
        pgjax.gpomdp(pgjax.envs.short_corridor(), coin_policy, beta=0.9, steps=10)


@pytest.mark.parametrize(("beta", "message"), [(1, "beta must be"), (1 - 1e-7, "look ahead")])
def test_a_bad_beta_is_refused(beta, message):
    with pytest.raises(ValueError, match=message):
        pgjax.gpomdp(two_states(), coin_policy, beta=beta, steps=10)
