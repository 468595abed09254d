"""The distributions of distrax and NumPyro, and a user's own."""

import contextlib

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest
from numpyro.distributions import transforms

import pgjax
from pgjax.distributions import adapter
from tests.support import KEY, assert_agrees, identity, square

THETA = jnp.array([0.5, 1.5])


class Exponential:
    def __init__(self, rate):
        self.rate = rate

    def sample(self, key):
        return jax.random.exponential(key) / self.rate

    def log_prob(self, x):
        return jnp.log(self.rate) - self.rate * x


def joint(p):
    return distrax.Joint({"a": distrax.Bernoulli(probs=p[0]), "b": distrax.Normal(p[1], 1)})


def flow(p):
    """Its bijector closes over params, and so is no pytree of them."""
    loc, scale = p
    bijector = distrax.Lambda(lambda z: loc + scale * z, lambda x: (x - loc) / scale)
    return distrax.Transformed(distrax.Normal(0, 1), bijector)


def correlated(p):
    return numpyro.MultivariateNormal(p, scale_tril=jnp.array([[1, 0], [p[0], p[1]]]))


def second_moment(p):
    return p[0] ** 2 + p[1] ** 2


@pytest.mark.parametrize(
    ("builder", "f", "distribution", "mean", "options"),
    [
        (
            pgjax.score_function,
            identity,
            lambda p: numpyro.Poisson(p[1]).mask(False),
            lambda p: p[1],
            {},
        ),
        (pgjax.score_function, identity, lambda p: Exponential(p[1]), lambda p: 1 / p[1], {}),
        (pgjax.score_function, lambda p, x: x["a"] * x["b"], joint, jnp.prod, {}),
        (pgjax.score_function, square, flow, second_moment, {"samples": 2**16}),
        (
            pgjax.score_function,
            identity,
            lambda p: numpyro.LogNormal(p[0], p[1] / 3),
            lambda p: jnp.exp(p[0] + p[1] ** 2 / 18),
            {"sampling": "antithetic", "samples": 2**12},
        ),
        (
            pgjax.score_function,
            square,
            correlated,
            lambda p: 1 + 2 * second_moment(p),
            {"sampling": "sobol"},
        ),
        (
            pgjax.score_function,
            square,
            lambda p: distrax.Laplace(*p),
            lambda p: p[0] ** 2 + 2 * p[1] ** 2,
            {"control": "delta"},
        ),
        (pgjax.pathwise, identity, lambda p: distrax.Gamma(*p), lambda p: p[0] / p[1], {}),
        (
            pgjax.pathwise,
            square,
            lambda p: distrax.Uniform(*p),
            lambda p: (second_moment(p) + p[0] * p[1]) / 3,
            {"sampling": "sobol"},
        ),
        (
            pgjax.measure_valued,
            lambda p, x: x[1],
            distrax.OneHotCategorical,
            lambda p: jax.nn.softmax(p)[1],
            {},
        ),
    ],
)
def test_agrees_with_the_closed_form(builder, f, distribution, mean, options):
    sampled = pgjax.estimate(builder(f, distribution, **options), KEY, THETA, draws=256)
    assert_agrees(sampled, *jax.value_and_grad(mean)(THETA))


@pytest.mark.parametrize(
    "q",
    [
        distrax.Independent(distrax.Normal(THETA, 2.0), 1),
        distrax.MultivariateNormalDiag(THETA, THETA),
        distrax.LogStddevNormal(THETA, THETA),
        distrax.Bernoulli(probs=THETA / 2, dtype=float),
        distrax.EpsilonGreedy(THETA, 0.2),
        numpyro.Normal(THETA, 2).expand((3, 2)).to_event(1),
        numpyro.Bernoulli(logits=THETA),
        numpyro.Categorical(THETA / 2).expand((3,)),
    ],
    ids=lambda q: type(q).__name__,
)
def test_a_library_distribution_is_read_as_our_own(q):
    own, decode = adapter.own(adapter.layers(q)[0])
    x, theirs = own.sample(KEY), adapter.sample(q, KEY)
    assert (decode(x).shape, decode(x).dtype) == (theirs.shape, theirs.dtype)
    assert own.log_prob(x).sum() == pytest.approx(float(q.log_prob(decode(x)).sum()), rel=1e-5)


def shifted(base, p):
    return numpyro.TransformedDistribution(base, transforms.AffineTransform(p[0], 1))


def log_normal(p):
    return distrax.Transformed(distrax.Normal(*p), distrax.Lambda(jnp.exp))


@pytest.mark.parametrize(
    "distribution",
    [
        lambda p: distrax.Uniform(*p),
        lambda p: numpyro.Uniform(p[0], p[0] + 1).expand((2,)).to_event(),
        lambda p: numpyro.TruncatedNormal(0, 1, low=p[0]),
        lambda p: numpyro.Delta(p[0]),
        lambda p: numpyro.Pareto(p[0], 0.2),
        lambda p: distrax.ClippedNormal(0, 1, *p),
        lambda p: distrax.MixtureSameFamily(distrax.Categorical(p), distrax.Uniform(0, p)),
        lambda p: distrax.Joint([distrax.Deterministic(p[0])]),
    ],
)
def test_a_stated_bound_that_moves_is_refused_even_under_jit(distribution):
    estimator = pgjax.score_function(lambda p, x: jax.tree.leaves(x)[0].sum(), distribution)
    with pytest.raises(ValueError, match=r"support .* moves with params"):
        jax.eval_shape(estimator, KEY, THETA)


@pytest.mark.parametrize(
    ("distribution", "moves"),
    [
        (lambda p: distrax.Transformed(distrax.Uniform(), distrax.ScalarAffine(0, p[1])), True),
        (lambda p: distrax.Transformed(log_normal(p), distrax.ScalarAffine(*p)), False),
        (lambda p: distrax.Transformed(flow(p), distrax.Tanh()), False),
        (lambda p: numpyro.Pareto(1, p[1]), False),
        (lambda p: distrax.Multinomial(3, probs=jnp.stack([p[0] - 0.5, 1.5 - p[0]])), True),
        (lambda p: numpyro.TruncatedNormal(*p, low=0), False),
    ],
)
def test_ends_that_no_bound_states_are_followed(distribution, moves):
    """An end may move if the density vanishes there, as a shifted LogNormal's does."""
    estimator = pgjax.score_function(lambda p, x: jnp.tanh(x).sum(), distribution)
    refusal = pytest.raises(ValueError, match=r"support .* moves with params")
    with refusal if moves else contextlib.nullcontext():
        pgjax.estimate(estimator, KEY, THETA)


def test_a_moving_end_is_named():
    estimator = pgjax.score_function(identity, lambda p: shifted(numpyro.Exponential(), p))
    with pytest.raises(ValueError, match=r"support .* moves with params.*Use pathwise"):
        pgjax.estimate(estimator, KEY, THETA)


def test_the_uniform_that_the_score_refuses_has_a_pathwise_gradient():
    estimator = pgjax.pathwise(square, lambda p: numpyro.Uniform(*p))
    assert_agrees(pgjax.estimate(estimator, KEY, [-1, 2], draws=256), 1, [0, 1])


@pytest.mark.parametrize(
    "distribution",
    [
        pgjax.Bernoulli,
        lambda p: distrax.OneHotCategorical(p, dtype=float),
        lambda p: distrax.straight_through_wrapper(distrax.OneHotCategorical)(p),
        lambda p: distrax.MixtureSameFamily(distrax.Categorical(p), distrax.Normal(p, 1)),
        lambda p: distrax.Quantized(distrax.Normal(*p)),
        numpyro.Poisson,
        lambda p: numpyro.VonMises(*p),
    ],
)
def test_pathwise_refuses_what_it_cannot_follow(distribution):
    with pytest.raises(TypeError, match="Use score_function"):
        pgjax.pathwise(square, distribution)(KEY, THETA)


def test_methods_refuse_the_distributions_that_they_do_not_fit():
    with pytest.raises(TypeError, match=r"measure_valued takes .* not Gamma"):
        pgjax.measure_valued(square, lambda p: distrax.Gamma(*p))(KEY, THETA)
    with pytest.raises(TypeError, match="delta method needs independent"):
        pgjax.score_function(square, correlated, control="delta")(KEY, THETA)
    with pytest.raises(TypeError, match="Poisson allows only sampling='independent'"):
        pgjax.score_function(square, numpyro.Poisson, sampling="antithetic")(KEY, THETA)
    with pytest.raises(
        ValueError, match=r"must return \(\):"
    ):  # Its variables are not independent.
        pgjax.score_function(identity, correlated)(KEY, np.ones(2))
