"""The natural gradient, and the variance of REINFORCE."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pgjax
from tests import support
from tests.support import KEY, flat, random_problem, shared_policy, solve_uniform


def scores_of(problem):
    """∇ log π, as [S, A, K]."""
    jacobian = jax.jacobian(lambda p: jax.vmap(lambda s: problem.policy(p, s).logits)(states))
    states = jnp.arange(len(problem.start))
    leaves = jax.tree.leaves(jax.jit(jacobian)(problem.params))
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in leaves], -1)


@pytest.mark.parametrize(("horizon", "damping"), [(None, 0), (None, 0.01), (5, 0)])
def test_the_natural_gradient_is_the_pseudoinverse_of_the_fisher_matrix(horizon, damping):
    problem = random_problem(1, 12, discount=0.9, horizon=horizon)
    with jax.enable_x64(True):
        solution = pgjax.solve(problem.mdp, problem.policy, problem.params)
        natural, scores = solution.natural_gradient(damping), scores_of(problem)
    weights = solution.distribution[:, None] * solution.policy.probs
    fisher = np.einsum("sa,sai,saj->ij", weights, scores, scores) + damping * np.eye(9)
    expected = np.linalg.pinv(fisher, 1e-12) @ flat(solution.grad)
    np.testing.assert_allclose(flat(natural), expected, rtol=1e-7)


def test_for_a_table_it_is_the_advantage_over_one_minus_the_discount():
    mdp = pgjax.envs.garnet(20_000, 3, 4)  # The Fisher matrix would take 29 GB.
    params = 2 * np.random.default_rng(0).normal(size=(20_000, 3))
    solution = pgjax.solve(mdp, pgjax.softmax_policy, params)
    expected = (solution.q - solution.q.mean(1, keepdims=True)) / (1 - 0.9)
    np.testing.assert_allclose(solution.natural_gradient(), expected, atol=2e-3)


@pytest.mark.parametrize("x64", [False, True])
def test_the_natural_gradient_of_an_action_whose_probability_underflows(x64):
    bandit = support.deterministic([[0, 0, 0]], [[1, 2, 6]], horizon=1)
    for logit in (-100, -720, -745, -800, -1e6):
        with jax.enable_x64(x64):
            solution = pgjax.solve(bandit, shared_policy, np.array([0.0, -1, logit]))
            np.testing.assert_allclose(solution.natural_gradient(), [-2, -1, 3], 1e-5)
            assert abs(solution.natural_gradient(damping=0.1)[2]) < 1e-6


@pytest.mark.parametrize("logit", [-20, -800])
def test_the_natural_gradient_of_a_rare_action_that_states_share(logit):
    solution = pgjax.solve(pgjax.envs.garnet(5, 3, 2), shared_policy, np.array([0, -1, logit]))
    summed = solution.visits @ solution.q
    np.testing.assert_allclose(solution.natural_gradient(), summed - summed.mean(), 1e-5)


@pytest.mark.parametrize("x64", [False, True])
def test_natural_gradient_ascent_runs_on_past_underflow(x64):
    mdp, params = pgjax.envs.garnet(6, 3, 2), np.zeros((6, 3))
    with jax.enable_x64(x64):
        for _ in range(60):
            solution = pgjax.solve(mdp, pgjax.softmax_policy, params)
            step = solution.natural_gradient()
            centred = solution.q - solution.q.mean(1, keepdims=True)
            np.testing.assert_allclose(step, centred / (1 - 0.9), atol=1e-3)
            params = params + step
    assert not solution.policy.probs.all()
    assert solution.value == pytest.approx(pgjax.optimal(mdp).value)


@settings(max_examples=20)
@given(support.seeds, st.sampled_from([0.5, 1.0]))
def test_the_variance_is_that_over_every_episode(seed, discount):
    problem = random_problem(seed, 3, 2, discount, horizon=3)
    rng, table = np.random.default_rng(seed), np.random.default_rng(seed + 1).normal(size=(3, 2))
    direction, probs = rng.normal(size=(3, 2)), special.softmax(table, axis=1)
    scores = direction - (probs * direction).sum(1, keepdims=True)
    chances, estimates = [], []
    for s, a in itertools.product(np.ndindex(3, 3, 3, 3), np.ndindex(2, 2, 2)):
        here, there = np.array(s[:-1]), np.array(s[1:])
        live = np.cumprod(here != 2)
        steps = np.where(live, problem.transitions[here, a, there], 1 / 3) * probs[here, a]
        rewards = live * discount ** np.arange(3) * problem.rewards[here, a, there]
        chances.append(problem.start[s[0]] * steps.prod())
        estimates.append(scores[here, a] @ rewards[::-1].cumsum()[::-1])
    solution = pgjax.solve(problem.mdp, pgjax.softmax_policy, table)
    expected = np.cov(estimates, aweights=chances, ddof=0)
    assert solution.variance(direction) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("discount", [0.8, 1])
def test_no_horizon_is_the_limit_of_a_long_one(discount):
    problems = [random_problem(2, discount=discount, horizon=h) for h in (None, 900)]
    variances = [pgjax.solve(p.mdp, p.policy, p.params).variance() for p in problems]
    assert variances[0] == pytest.approx(variances[1], rel=1e-8)


def test_the_standard_errors_of_estimate_are_the_exact_ones():
    mdp, params, draws = pgjax.envs.short_corridor(discount=0.9), np.array([0.3, 0]), 4000
    solution = pgjax.solve(mdp, shared_policy, params)
    estimator = pgjax.reinforce(mdp, shared_policy, episodes=256, baseline=None)
    sampled = pgjax.estimate(estimator, KEY, params, draws=draws)
    exact = np.sqrt(solution.variance([1, 0]) / 256 / draws)
    assert sampled.grad_stderr[0] == pytest.approx(exact, rel=4 / np.sqrt(2 * draws))
    needed = solution.episodes_needed(float(exact / abs(solution.grad[0])))
    assert needed == pytest.approx(256 * draws, rel=1e-4)


def test_refusals():
    corridor = solve_uniform(pgjax.envs.short_corridor())
    for call, message in [
        (lambda: corridor.variance([1, 0, 0]), "shape"),
        (lambda: corridor.episodes_needed(0.1, [0, 0]), "flat"),
        (lambda: corridor.episodes_needed(0), "precision"),
        (lambda: corridor.natural_gradient(-1), "damping"),
        (solve_uniform(support.two_states()).variance, "average reward"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
