import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest
from hypothesis import given, settings
from scipy import special

import pgjax
from tests import support
from tests.support import coin, identity, square


def lookup(logits, x, table):
    return table[tuple(x)] * logits[0, 0]


def categorical(logits, table):
    return pgjax.Categorical(logits)


@settings(max_examples=20)
@given(support.seeds)
def test_agrees_with_the_definition(seed):
    rng = np.random.default_rng(seed)
    logits, table = rng.normal(size=(3, 4)), rng.normal(size=(4, 4, 4))

    def value(logits):
        probs = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        outcomes = itertools.product(range(4), repeat=3)
        return sum(probs[range(3), x].prod() * lookup(logits, x, table) for x in outcomes)

    grad = [value(logits + 1e-30j * step.reshape(3, 4)).imag / 1e-30 for step in np.eye(12)]
    exact = pgjax.exact_expectation(lookup, categorical, logits, args=(table,))
    assert exact.value == pytest.approx(value(logits), abs=1e-5)
    np.testing.assert_allclose(exact.grad.ravel(), grad, atol=1e-5)


def test_rows_are_enumerated_one_at_a_time_and_a_constant_costs_no_digits():
    logits = np.linspace(-2, 2, 1000)
    exact = pgjax.exact_expectation(lambda p, x: x + 10_000, coin, logits)
    np.testing.assert_allclose(exact.grad, special.expit(logits) * special.expit(-logits), 1e-5)


def test_a_million_outcomes():
    exact = pgjax.exact_expectation(lambda p, x: x.sum() ** 2, coin, np.zeros(20))
    assert exact.value == pytest.approx(105, rel=1e-5)
    np.testing.assert_allclose(exact.grad, 5, 1e-5)


def test_masked_categories_and_probabilities_of_zero():
    table = jnp.array([0, 1, jnp.nan])
    masked = pgjax.exact_expectation(lambda p, x: table[x], pgjax.Categorical, [0, 0, -np.inf])
    assert (masked.value, masked.grad) == (0.5, [-0.25, 0.25, 0])
    assert pgjax.exact_expectation(identity, lambda p: pgjax.Bernoulli(probs=p), 0) == (0, 1)


def test_a_binomial():
    exact = pgjax.exact_expectation(square, lambda p: numpyro.Binomial(10, p).expand((2,)), 0.3)
    assert exact == pytest.approx((2 * 11.1, 2 * 64), rel=1e-4)


@pytest.mark.parametrize(
    ("f", "distribution", "message"),
    [
        (square, lambda p: pgjax.Normal(p, 1), "Normal cannot be enumerated"),
        (square, lambda p: numpyro.Poisson(p + 1), "Poisson cannot be enumerated"),
        (square, coin, r"2\^40 outcomes"),
        (lambda p, x: 1 / x, coin, "f is not finite"),
        (lambda p, x: jnp.cumsum(x), coin, "depends on the samples of other rows"),
    ],
)
def test_refusals(f, distribution, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pgjax.exact_expectation(f, distribution, jnp.zeros(40))


def test_works_under_vmap():
    grads = jax.vmap(lambda theta: pgjax.exact_expectation(identity, coin, theta).grad)(
        jnp.zeros(2)
    )
    assert grads.tolist() == [0.25, 0.25]
