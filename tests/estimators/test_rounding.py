"""Signals that single or half precision would round away."""

import distrax
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
import pytest
from hypothesis import strategies as st
from tensorflow_probability.substrates import jax as tfp

import pgjax
from tests.support import KEY, assert_agrees, identity, seeds, shared_policy

ZEROS, SIDES = jnp.zeros(2), np.array([-1, 1])


def one_step(reward=lambda x: x):
    return pgjax.envs.Env(lambda key: (0, 0), lambda key, s, x: (0, 0, reward(x), True), horizon=1)


@pytest.mark.parametrize(
    ("base", "horizon", "options"),
    [
        (1000, 1000, {}),
        (1e6, 200, {"reward_to_go": False}),  # The two rewards are one float32.
    ],
)
def test_close_rewards_in_a_table(base, horizon, options):
    mdp = pgjax.envs.from_arrays([[[1], [1]]], [[base, base + 0.01]], 0, horizon=horizon)
    sampled = pgjax.estimate(pgjax.reinforce(mdp, shared_policy, **options), KEY, ZEROS)
    assert_agrees(sampled, horizon * (base + 0.005), horizon * 0.0025 * SIDES)


@hypothesis.settings(max_examples=5)
@hypothesis.given(seeds, st.sampled_from([1e4, -1e6]))
def test_a_constant_in_the_rewards_of_a_random_mdp_changes_no_gradient(seed, constant):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 2)), rng.random((3, 2)) + SIDES
    plain, shifted = (
        pgjax.envs.from_arrays(transitions, x + rewards / 100, 0, horizon=200)
        for x in (0, constant)
    )
    exact = pgjax.solve(plain, shared_policy, ZEROS)
    sampled = pgjax.estimate(pgjax.reinforce(shifted, shared_policy), KEY, ZEROS)
    assert_agrees(sampled, exact.value + 200 * constant, exact.grad)


def test_close_rewards_in_an_env_that_ends_by_itself():
    env = pgjax.envs.Env(
        lambda key: (0, 0), lambda key, t, a: (t + 1, 0, 1000 + 0.01 * a, t == 1199)
    )
    sampled = pgjax.estimate(pgjax.reinforce(env, shared_policy, episodes=256), KEY, ZEROS)
    assert_agrees(sampled, 1200 * 1000.005, 3 * SIDES)


def test_close_rewards_on_average():
    mdp = pgjax.envs.from_arrays([[[1], [1]]], [[1e5, 1e5 + 0.01]], 0, average_reward=True)
    sampled = pgjax.estimate(pgjax.gpomdp(mdp, shared_policy, beta=0.5, steps=200), KEY, ZEROS)
    assert_agrees(sampled, 1e5, 0.0025 * SIDES)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_params_are_summed_in_single(dtype):
    estimator = pgjax.score_function(lambda p, x: p[x], lambda p: pgjax.Categorical(ZEROS))
    assert_agrees(pgjax.estimate(estimator, KEY, jnp.ones(2, dtype)), 1, [0.5, 0.5])
    assert jax.eval_shape(estimator, KEY, jnp.ones(2, dtype))[1].dtype == dtype


def test_a_table_in_bfloat16_in_an_env():
    estimator = pgjax.reinforce(one_step(), pgjax.softmax_policy, baseline=None)
    sampled = pgjax.estimate(estimator, KEY, jnp.zeros((1, 2), jnp.bfloat16))
    assert_agrees(sampled, 0.5, 0.25 * SIDES)


def test_a_function_that_insists_on_half_precision_gets_it():
    def f(params, x):
        return jax.lax.mul(params, x.astype(jnp.bfloat16))

    estimator = pgjax.score_function(f, lambda p: pgjax.Bernoulli(probs=1.0), samples=4)
    assert estimator(KEY, jnp.bfloat16(3)) == (3, 1)


@pytest.mark.parametrize("beta", [nd.Beta, tfp.distributions.Beta])
def test_a_beta_policy_near_its_edge(beta):
    estimator = pgjax.reinforce(one_step(), lambda b, observation: beta(2.0, b))
    assert_agrees(pgjax.estimate(estimator, KEY, 0.1), 2 / 2.1, -2 / 2.1**2)


@pytest.mark.parametrize("builder", [pgjax.score_function, pgjax.pathwise])
def test_a_beta_whose_samples_are_nearly_all_0_or_1(builder):
    estimator = builder(identity, lambda a: nd.Beta(a, 0.01))
    assert_agrees(pgjax.estimate(estimator, KEY, 0.01, draws=256), 0.5, 25, power=0.08)


def squashed(library, loc, scale):
    if library == "distrax":
        return distrax.Transformed(distrax.Normal(loc, scale), distrax.Tanh())
    if library == "tfp":
        return tfp.bijectors.Tanh()(tfp.distributions.Normal(loc, scale))
    steps = nd.transforms
    tanh = [steps.AffineTransform(0, 2), steps.SigmoidTransform(), steps.AffineTransform(-1, 2)]
    return nd.TransformedDistribution(nd.Normal(loc, scale), tanh)


@pytest.mark.parametrize("library", ["numpyro", "distrax", "tfp"])
def test_a_squashed_normal_is_scored_before_it_is_squashed(library):
    estimator = pgjax.score_function(identity, lambda loc: squashed(library, loc, 5.0))
    assert_agrees(pgjax.estimate(estimator, KEY, 3.0), 0.44504, 0.1319, power=0.03)

    def policy(loc, observation):
        return squashed(library, loc, 1.0)

    run = pgjax.sample_episodes(one_step(), policy, KEY, 10.0, episodes=4096, max_steps=1)
    assert run.log_probs.mean() == pytest.approx(17.195, abs=4 * float(run.log_probs.std()) / 64)


@pytest.mark.parametrize(
    "q",
    [
        lambda p: nd.FoldedDistribution(nd.Normal(p, 1)),
        lambda p: tfp.distributions.Sample(tfp.distributions.Gamma(p, 2.0), 3),
    ],
)
def test_sampled_episodes_have_the_librarys_own_log_probs(q):
    run = pgjax.sample_episodes(
        one_step(jnp.sum), lambda p, _: q(p), KEY, 1.5, episodes=4, max_steps=1
    )
    np.testing.assert_allclose(run.log_probs, q(1.5).log_prob(run.actions), rtol=1e-4, atol=1e-5)
