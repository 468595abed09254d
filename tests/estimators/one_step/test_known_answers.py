import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax
from tests.support import KEY, assert_agrees, coin, flat, identity, normal, square, variance

BUILDERS = [pgjax.score_function, pgjax.pathwise, pgjax.measure_valued]
UNIT = jnp.ones(2)  # With f = x², the cost of Mohamed et al. (2020) at μ − k = σ = 1.


@pytest.mark.parametrize(
    ("builder", "options", "expected"),
    [
        (pgjax.score_function, {"samples": 1, "baseline": None}, (30, 136)),
        (pgjax.score_function, {"samples": 1, "baseline": 2}, (18, 96)),
        (pgjax.score_function, {"samples": 4}, (16 / 3, 76 / 3)),
        (pgjax.score_function, {"samples": 2, "sampling": "antithetic"}, (8, 96)),
        (pgjax.pathwise, {"samples": 1}, (4, 12)),
        (pgjax.measure_valued, {"samples": 1}, (4 * (4 - np.pi) / np.pi, 8)),
    ],
)
def test_the_table_of_variances(builder, options, expected):
    estimator = builder(square, normal, **options)
    sampled = pgjax.estimate(estimator, KEY, UNIT, draws=2**22)
    assert_agrees(sampled, 2, [2, 2], power=0.01)
    # No kurtosis here exceeds 700, so a variance is known to √(700 / 2²²), or 1.3%.
    np.testing.assert_allclose(variance(sampled), expected, rtol=4 * (700 / sampled.draws) ** 0.5)


def test_the_baseline_leaves_its_own_sample_out():
    sampled = pgjax.estimate(pgjax.score_function(identity, coin, samples=4), KEY, 0, draws=40_000)
    assert_agrees(sampled, 0.5, 0.25)
    assert variance(sampled) == pytest.approx(1 / 96, rel=0.05)  # It is known to 1.2%.


def test_one_sample_gives_the_plain_estimate():
    estimator = pgjax.score_function(identity, coin, samples=1)
    values, grads = jax.vmap(estimator, (0, None))(jax.random.split(KEY, 20), 0.0)
    assert set(zip(values.tolist(), grads.tolist(), strict=True)) == {(0, 0), (1, 0.5)}


def test_the_score_has_no_path_through_the_sample_and_divides_by_the_variance():
    estimator = pgjax.score_function(identity, lambda mu, scale: pgjax.Normal(mu, scale))
    for scale in (1.0, 0.1):
        assert_agrees(pgjax.estimate(estimator, KEY, 0.3, args=(scale,)), 0.3, 1)


@pytest.mark.parametrize("builder", BUILDERS)
def test_the_direct_gradient_is_included(builder):
    estimator = builder(lambda theta, x: theta * x, lambda theta: pgjax.Normal(theta, 1))
    assert_agrees(pgjax.estimate(estimator, KEY, 1), 1, 2)


@pytest.mark.parametrize("builder", BUILDERS)
def test_each_passes_check_on_a_pytree(builder):
    def f(params, x):
        return jnp.sum(params["w"] * jnp.sin(x))

    def mean(params):
        return jnp.sum(params["w"] * jnp.sin(params["q"][0]) * jnp.exp(-(params["q"][1] ** 2) / 2))

    params = {"w": jnp.arange(6.0).reshape(2, 3), "q": (jnp.array([0.1, 0.5, 2]), 0.7)}
    estimator = builder(f, lambda p: pgjax.Normal(p["q"][0], p["q"][1] * jnp.ones((2, 1))))
    pgjax.assert_unbiased(estimator, KEY, params, jax.grad(mean)(params), rtol=0.02)


@pytest.mark.parametrize("options", [{}, {"samples": 100_000}], ids=str)
def test_a_large_constant_changes_nothing(options):
    estimator = pgjax.score_function(lambda p, x, c: x**2 + c, normal, **{"samples": 16} | options)
    small, large = (pgjax.estimate(estimator, KEY, UNIT, args=(c,)) for c in (0.0, 1e4))
    np.testing.assert_allclose(large.grad, small.grad, 1e-3)
    np.testing.assert_allclose(large.grad_stderr, small.grad_stderr, 1e-2)
    assert large.value == pytest.approx(float(small.value) + 1e4, abs=0.01)


@pytest.mark.parametrize("builder", [pgjax.score_function, pgjax.measure_valued])
def test_a_masked_category_is_never_met(builder):
    estimator = builder(lambda p, x: jnp.array([0, 1, jnp.nan])[x], pgjax.Categorical)
    sampled = pgjax.estimate(estimator, KEY, np.array([0, 0, -np.inf]))
    assert_agrees(sampled, 0.5, [-0.25, 0.25, 0])


def test_a_small_scale_beside_a_large_mean_keeps_its_digits():
    estimator = pgjax.score_function(lambda p, x: x - 1000, normal)
    sampled = pgjax.estimate(estimator, KEY, jnp.array([1000, 1e-4]), draws=1024)
    assert abs(sampled.grad[0] - 1) < 4 * sampled.grad_stderr[0] < 0.01


def test_many_categories_are_each_as_likely_as_they_say():
    estimator = pgjax.score_function(lambda p, x: x == 0, pgjax.Categorical, samples=2**20)
    sampled = pgjax.estimate(estimator, KEY, jnp.zeros(100_000))
    assert abs(sampled.value - 1e-5) < 4 * sampled.value_stderr < 2e-6


def test_memory_does_not_grow_with_the_samples():
    for builder in BUILDERS:
        estimator = builder(square, normal, samples=10**8)
        program = jax.jit(estimator).lower(KEY, jnp.ones((2, 1000))).compile()
        limit = 2**22 if jax.default_backend() == "cpu" else 2**33
        assert program.memory_analysis().temp_size_in_bytes < limit


@pytest.mark.parametrize(
    ("builder", "options"),
    [
        (pgjax.score_function, {"control": "delta", "sampling": "antithetic"}),
        (pgjax.pathwise, {"sampling": "sobol"}),
        (pgjax.measure_valued, {}),
    ],
)
def test_double_precision_under_strict_promotion(builder, options):
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        sampled = pgjax.estimate(builder(square, normal, **options), KEY, np.ones((2, 3)))
        assert sampled.grad.dtype == np.float64
        assert_agrees(sampled, 6, [2] * 6)


def test_any_key_and_params_as_users_write_them():
    estimator = pgjax.score_function(square, normal, samples=8.0)
    clean = flat(estimator(KEY, UNIT))
    np.testing.assert_allclose(flat(estimator(jax.random.key_data(KEY), [1, 1])), clean, 1e-5)
    halves = estimator(KEY, jnp.ones(2, jnp.bfloat16))
    np.testing.assert_allclose(flat(halves), clean, 1e-2)
