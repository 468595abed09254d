"""The solver and the sampler accept, and refuse, the same policies."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest

import pgjax
from tests.support import KEY, assert_agrees, assert_unbiased, deterministic, shared_policy

CORRIDOR = pgjax.envs.short_corridor(horizon=10)


def solve(mdp, policy, params):
    return pgjax.solve(mdp, policy, params)


def sample(mdp, policy, params):
    return pgjax.estimate(pgjax.reinforce(mdp, policy), KEY, params, draws=256)


def pair(theta):
    return jnp.stack([0, theta])


@pytest.mark.parametrize(
    "distribution",
    [
        lambda theta: pgjax.Bernoulli(logits=theta),
        lambda theta: pgjax.Bernoulli(probs=jax.nn.sigmoid(theta)),
        lambda theta: pgjax.Categorical(probs=jnp.exp(pair(theta))),
        lambda theta: distrax.Categorical(logits=pair(theta)),
        lambda theta: distrax.Bernoulli(logits=theta),
        lambda theta: distrax.Softmax(2 * pair(theta), temperature=2),
        lambda theta: numpyro.Categorical(logits=pair(theta)),
        lambda theta: numpyro.Bernoulli(probs=jax.nn.sigmoid(theta)),
    ],
)
def test_every_form_of_one_policy_has_one_gradient(distribution):
    expected = solve(CORRIDOR, shared_policy, np.array([0, 0.8]))
    exact = solve(CORRIDOR, lambda theta, state: distribution(theta), 0.8)
    assert (exact.value, exact.grad) == pytest.approx((expected.value, expected.grad[1]), rel=1e-5)


@pytest.mark.parametrize(
    "policy",
    [
        lambda theta, state: pgjax.Bernoulli(probs=jax.nn.sigmoid(theta)),
        lambda theta, state: distrax.Categorical(logits=pair(theta)),
        lambda theta, state: numpyro.Bernoulli(logits=theta),
    ],
)
def test_the_sampler_takes_those_forms_too(policy):
    exact = solve(CORRIDOR, policy, 0.8)
    assert_agrees(sample(CORRIDOR, policy, 0.8), exact.value, exact.grad)


@pytest.mark.parametrize("run", [solve, sample])
@pytest.mark.parametrize(
    ("policy", "params", "message"),
    [
        (pgjax.softmax_policy, np.zeros((4, 3)), "has 3 actions, but the MDP has 2"),
        (pgjax.softmax_policy, np.zeros((4, 1)), "has 1 actions, but the MDP has 2"),
        (pgjax.softmax_policy, np.zeros(8), r"needs params \[S, A\]"),
        (pgjax.softmax_policy, np.zeros((3, 2)), "3 rows: too few rows for the MDP's 4"),
        (lambda p, s: pgjax.Categorical(p[s]), np.zeros((3, 2)), "in state 3: .* too few rows"),
        (lambda p, s: pgjax.Categorical(jnp.take(p, s, 0)), np.zeros((2, 2)), "too few rows"),
        (lambda p, s: distrax.Categorical(p["t"][s]), {"t": np.zeros((2, 2))}, "too few rows"),
        (lambda p, s: numpyro.Categorical(logits=p), np.zeros(3), "has 3 actions"),
        (pgjax.softmax_policy, np.array([[0, 0], [0, np.nan]] * 2), "in state 1 sum to nan"),
        (pgjax.softmax_policy, np.array([[0, 0], [-np.inf] * 2] * 2), "every action is masked"),
        (lambda p, s: pgjax.Categorical(probs=p), np.array([-1, -1]), "negative probability"),
        (lambda p, s: pgjax.Categorical(logits=p), np.zeros((4, 2)), "batch of distributions"),
        (lambda p, s: p[s], np.zeros((4, 2)), "must return a Categorical"),
        (lambda p, s: pgjax.Normal(p, 0.5), 0.5, "not Normal"),
        (lambda p, s: pgjax.Bernoulli(jnp.sqrt(p)), 0.0, "grad is .*not finite"),
    ],
)
def test_a_bad_policy_is_refused_by_name(run, policy, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(CORRIDOR, policy, params)


@pytest.mark.parametrize("run", [solve, sample])
@pytest.mark.parametrize(
    "table", [[[0, 1], [1, 0], [0, 0], [0, 0]], np.eye(4, 2, dtype=int)[:, ::-1]], ids=type
)
def test_lists_and_integers_are_params_too(run, table):
    clean = run(CORRIDOR, pgjax.softmax_policy, jnp.asarray(table, float))
    np.testing.assert_allclose(run(CORRIDOR, pgjax.softmax_policy, table).grad, clean.grad, 1e-5)


def test_masked_actions_and_undefined_terminal_rows_are_safe():
    mdp = deterministic([[1, 2, 0], [2, 0, 2], [2, 2, 2]], [[1, 0, 9], [3, 9, -1], [0, 0, 0]])
    logits = np.array([[0, 0, -np.inf], [0, -np.inf, 0], [-np.inf] * 3])
    sampled = assert_unbiased(mdp, pgjax.softmax_policy, logits, draws=256)
    assert solve(mdp, pgjax.softmax_policy, logits).value == pytest.approx(1)
    assert not sampled.grad[np.isinf(logits)].any()


def test_a_zero_probability_that_moves_is_solved_but_not_sampled():
    bandit = deterministic([[1, 1, 1]] * 2, [[1, 3, 10], [0, 0, 0]])

    def direct(probs, state):
        return pgjax.Categorical(probs=probs)

    probs = np.array([0.5, 0.5, 0])
    np.testing.assert_allclose(solve(bandit, direct, probs).grad, [-1, 1, 8], rtol=1e-6)
    with pytest.raises(ValueError, match="probability 0, which changes"):
        sample(bandit, direct, probs)
    assert_unbiased(bandit, lambda p, s: direct(p * jnp.array([1, 1, 0]), s), probs, draws=16)


def test_a_policy_may_hold_a_batched_loop():
    def looping(logits, state):
        count_to = jax.vmap(lambda n: jax.lax.while_loop(lambda i: i < n, lambda i: i + 1, 0))
        return pgjax.Categorical(logits=logits + count_to(jnp.arange(2)))

    expected = solve(CORRIDOR, shared_policy, np.arange(2)).value
    assert solve(CORRIDOR, looping, np.zeros(2)).value == pytest.approx(expected)


def test_half_precision_params():
    assert_unbiased(CORRIDOR, shared_policy, jnp.array([0, 1], jnp.bfloat16), draws=32, power=0.1)
