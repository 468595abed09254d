import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest
from scipy import stats

import pgjax
from pgjax.estimators.one_step import noise, sobol
from tests.support import KEY, assert_agrees, identity, normal, variance

PARAMS = jnp.array([[0.2, -0.4, 0.1], [0.5, 0.3, 0.4]])
SEED = jnp.array([3, 4], jnp.uint32)


def smooth(params, x):
    return jnp.exp(x.sum() / 2)


def mean_of_smooth(params):
    return jnp.exp(params[0].sum() / 2 + (params[1] ** 2).sum() / 8)


EXACT = jax.value_and_grad(mean_of_smooth)(PARAMS)
LINEAR = (lambda p, x: 100 * x.sum(), lambda p: 100 * p[0].sum())
CENTRED = (lambda p, x: (x - p[0]).sum(), lambda p: 0)


def sample(builder, draws=4096, **options):
    sampled = pgjax.estimate(builder(smooth, normal, **options), KEY, PARAMS, draws=draws)
    assert_agrees(sampled, *EXACT, power=0.02)
    return sampled


@pytest.fixture(scope="module")
def plain_variance():
    return variance(sample(pgjax.score_function, samples=256)).sum()


@pytest.mark.parametrize(
    ("options", "gain"),
    [
        ({"control": "delta"}, 100),
        ({"control": LINEAR}, 5),
        ({"control": CENTRED, "baseline": mean_of_smooth}, 5),
        ({"sampling": "sobol"}, 3),
    ],
)
def test_the_variance_falls(options, gain, plain_variance):
    assert (
        variance(sample(pgjax.score_function, samples=256, **options)).sum() < plain_variance / gain
    )


@pytest.mark.parametrize(
    "options",
    [
        {"samples": 16, "control": LINEAR},
        {"samples": 16, "control": LINEAR, "sampling": "sobol"},
        {"samples": 3, "control": "delta"},
        {"samples": 4, "sampling": "antithetic"},
        {"samples": 2, "sampling": "sobol"},
    ],
)
def test_baselines_and_coefficients_add_no_bias_to_a_small_batch(options):
    sample(pgjax.score_function, draws=2**21 // options["samples"], **options)


@pytest.mark.parametrize("sampling", ["independent", "antithetic", "sobol"])
def test_chunks_add_no_bias(sampling, monkeypatch):
    monkeypatch.setattr("pgjax.estimators.one_step.estimator._chunk_size", lambda _: 4)
    estimator = pgjax.score_function(
        lambda p, x: smooth(p, x), normal, samples=16, sampling=sampling
    )
    assert_agrees(pgjax.estimate(estimator, KEY, PARAMS, draws=2**17), *EXACT, power=0.02)


def test_the_delta_method_is_exact_for_quadratic_rows():
    def f(params, x):
        return x.sum(-1) ** 2 + x[:, 0]

    def mean(params):
        return (f(params, params[0]) + (params[1] ** 2).sum(-1)).sum()

    params = jnp.stack([PARAMS, 1 + PARAMS])
    for builder in (pgjax.score_function, pgjax.pathwise):
        value, grad = builder(f, normal, samples=2, control="delta")(KEY, params)
        assert value == pytest.approx(float(mean(params)), rel=1e-5)
        np.testing.assert_allclose(grad, jax.grad(mean)(params), atol=1e-4)


def test_the_delta_method_on_coins():
    def f(params, x):
        return jnp.exp(x @ jnp.array([0.5, -0.3, 0.2]))

    estimator = pgjax.score_function(f, pgjax.Bernoulli, control="delta")
    exact = pgjax.exact_expectation(f, pgjax.Bernoulli, PARAMS[0])
    assert_agrees(pgjax.estimate(estimator, KEY, PARAMS[0]), *exact, power=0.002)


@pytest.mark.parametrize("distribution", [normal, lambda p: numpyro.Logistic(*p)])
def test_antithetic_pairs_cancel_an_odd_cost(distribution):
    estimator = pgjax.pathwise(identity, distribution, samples=2, sampling="antithetic")
    np.testing.assert_allclose(estimator(KEY, PARAMS)[1], [[1] * 3, [0] * 3], atol=1e-4)


@pytest.mark.parametrize("sampling", ["antithetic", "sobol"])
def test_standard_errors_cover_as_often_as_they_say(sampling):
    estimator, trials = pgjax.score_function(smooth, normal, samples=128, sampling=sampling), 1000
    run = jax.vmap(lambda key: pgjax.estimate(estimator, key, PARAMS, draws=32).interval(0.9))
    low, high = run(jax.random.split(KEY, trials))
    covered = ((low < EXACT[1]) & (EXACT[1] < high)).mean(0)
    np.testing.assert_allclose(covered, 0.9, atol=4 * (0.09 / trials) ** 0.5)


def test_the_error_of_sobol_points_falls_faster_than_the_root_of_n():
    few, many = (
        variance(sample(pgjax.pathwise, draws=256, samples=n, sampling="sobol")).sum()
        for n in (2**8, 2**16)  # The second runs in chunks.
    )
    assert many < few / 256**1.6


def test_two_random_calls_of_one_sampler_are_not_coupled():
    class Product:
        log_prob = None

        def __init__(self, scale):
            self.scale = scale

        def sample(self, key):
            first, second = (jax.random.normal(k) for k in jax.random.split(key))
            return self.scale * first * second

    estimator = pgjax.pathwise(identity, Product, sampling="sobol")
    assert variance(pgjax.estimate(estimator, KEY, 1.0, draws=256)) < 2 / 1024


def test_the_points_are_scipys_and_a_scramble_keeps_them_even(monkeypatch):
    def points():
        return np.asarray(sobol.words(SEED, jnp.arange(64, dtype=jnp.uint32), 5, 64)).T / 2**32

    scrambled = points()
    assert len({(int(8 * x), int(8 * y)) for x, y in scrambled[:, :2]}) == 64
    monkeypatch.setattr(sobol, "_scrambled", lambda x, *hashes: x)
    np.testing.assert_array_equal(points(), stats.qmc.Sobol(5, scramble=False).random(64))


def test_the_normals_are_normal_and_independent():
    draw = jax.jit(lambda i: noise.Independent(SEED, i, noise.Chunks(2, 2**18, 1)).normals(2, "f4"))
    z = np.concatenate([draw(0), draw(1)], 1).astype(float)
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001
    assert stats.kstest((z**2).sum(1), "chi2", (4,)).pvalue > 0.001
    assert np.abs(np.corrcoef(np.c_[z, z**2].T) - np.eye(8)).max() < 4 / len(z) ** 0.5
