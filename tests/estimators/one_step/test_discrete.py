"""Discrete variables, in rows or not, against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings

import pgjax
from tests import support
from tests.support import KEY, assert_agrees, flat, variance


def cost_by_row(params, x, data):
    return jnp.sin(jnp.cumsum(x, -1) * data + params["w"]).prod(-1)


def total_cost(params, x, data):
    return cost_by_row(params, x, data).sum()


def categorical(params, data):
    return pgjax.Categorical(logits=params["logits"] + data[..., None] * jnp.arange(3))


def bernoulli(params, data):
    return pgjax.Bernoulli(probs=jax.nn.sigmoid(params["logits"][..., 0] + data))


def problem(seed):
    rng = np.random.default_rng(seed)
    params = {"w": rng.normal(size=2), "logits": rng.normal(size=(2, 3))}
    return params, (rng.normal(size=(3, 2)),)


@pytest.mark.parametrize(
    ("builder", "f", "distribution", "sampling"),
    [
        (pgjax.score_function, cost_by_row, categorical, "independent"),
        (pgjax.score_function, total_cost, categorical, "sobol"),
        (pgjax.score_function, cost_by_row, bernoulli, "antithetic"),
        (pgjax.measure_valued, cost_by_row, categorical, "antithetic"),
        (pgjax.measure_valued, total_cost, bernoulli, "independent"),
    ],
)
@settings(max_examples=5)
@given(support.seeds)
def test_agrees_with_enumeration(builder, f, distribution, sampling, seed):
    params, args = problem(seed)
    estimator = builder(f, distribution, samples=8, sampling=sampling)
    sampled = pgjax.estimate(estimator, jax.random.key(seed), params, args=args, draws=40_000)
    assert_agrees(sampled, *pgjax.exact_expectation(f, distribution, params, args=args))


def test_check_takes_an_expectation():
    params, args = problem(0)
    exact = pgjax.exact_expectation(cost_by_row, categorical, params, args=args)
    estimator = pgjax.score_function(cost_by_row, categorical)
    pgjax.assert_unbiased(estimator, KEY, params, exact, args=args)
    doubled = jax.tree.map(lambda g: np.stack([2 * g] * 64), exact.grad)
    assert pgjax.check_samples(doubled, exact).scale == pytest.approx(2)


def test_each_row_is_credited_with_its_own_value_alone():
    def sampled(f):
        estimator = pgjax.score_function(f, pgjax.Bernoulli, samples=4)
        return pgjax.estimate(estimator, KEY, jnp.zeros(50), draws=4000)

    by_row, summed = sampled(lambda p, x: x), sampled(lambda p, x: x.sum())
    assert_agrees(by_row, 25, [0.25] * 50)
    assert variance(by_row).mean() == pytest.approx(1 / 96, rel=0.03)  # It is known to 0.5%.
    assert variance(summed).mean() > 50 * variance(by_row).mean()


def test_rows_that_depend_on_each_other_are_refused():
    estimator = pgjax.score_function(lambda p, x: (x - x.mean()) ** 2, pgjax.Bernoulli)
    with pytest.raises(ValueError, match="depends on the samples of other rows"):
        pgjax.estimate(estimator, KEY, jnp.zeros(20))


def test_minibatches_that_change_compile_once(compilations):
    estimator, optimizer = pgjax.score_function(cost_by_row, bernoulli, samples=4), optax.adam(0.1)
    params = jax.tree.map(jnp.asarray, problem(0)[0])
    step, state = pgjax.make_step(estimator, optimizer), optimizer.init(params)
    params, state, _ = step(KEY, params, state, *problem(0)[1])
    compilations.clear()
    for seed in range(1, 4):
        params, state, _ = step(KEY, params, state, *problem(seed)[1])
    assert not compilations
    assert np.isfinite(flat(params)).all()


def test_a_probability_of_zero_that_moves():
    def direct(p):
        return pgjax.Bernoulli(probs=p)

    assert pgjax.measure_valued(support.identity, direct)(KEY, 0.0) == (0, 1)
    with pytest.raises(ValueError, match=r"support .* moves.*probability of 0"):
        pgjax.estimate(pgjax.score_function(support.identity, direct), KEY, 0.0)


def test_measure_valued_keeps_the_gradient_of_a_nearly_certain_coin():
    grad = pgjax.measure_valued(support.identity, support.coin, samples=1)(KEY, 20.0)[1]
    assert grad == pytest.approx(np.exp(-20), rel=1e-5, abs=0)
