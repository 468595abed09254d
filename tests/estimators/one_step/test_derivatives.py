"""Second derivatives, costs that jump, and callbacks: each is right or refused."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax
from tests.support import KEY, assert_agrees, normal, square

PARAMS = jnp.array([1.0, 0.8])


def assert_hessian(estimator, params, exact, draws, transform=jax.jacfwd):
    def second(key, params):
        return 0.0, transform(lambda p: estimator(key, p)[1])(params)

    result = pgjax.iid_mean(lambda key: second(key, params)[1], KEY, draws=draws)
    error, stderr = np.linalg.norm(result.value - exact), np.linalg.norm(result.stderr)
    assert error <= 4 * stderr + 1e-5 <= 0.1 * np.linalg.norm(exact)


def cost(params, x):
    return params[0] * jnp.sum(x**2)


def mean_cost(params):
    return params[0] * (params[0] ** 2 + params[1] ** 2)


def test_the_second_derivative_is_not_that_of_the_usual_surrogate():
    estimator = pgjax.score_function(square, lambda mu: pgjax.Normal(mu, 1), samples=4)
    assert_hessian(estimator, 1.0, 2, 2**16)


@pytest.mark.parametrize(
    ("builder", "distribution", "options", "transform"),
    [
        (pgjax.score_function, normal, {"samples": 50_000}, jax.jacfwd),  # In chunks.
        (pgjax.score_function, normal, {"samples": 50_000}, jax.jacrev),
        (pgjax.score_function, normal, {"control": "delta", "sampling": "sobol"}, jax.jacfwd),
        (
            pgjax.score_function,
            lambda p: distrax.MultivariateNormalTri(p[:1], p[None, 1:]),
            {"samples": 2**14},
            jax.jacfwd,
        ),
        (pgjax.pathwise, normal, {}, jax.jacfwd),
    ],
)
def test_hessians_are_unbiased(builder, distribution, options, transform):
    estimator = builder(cost, distribution, **options)
    assert_hessian(estimator, PARAMS, jax.hessian(mean_cost)(PARAMS), 64, transform)


def test_discrete_variables_may_meet_kinks():
    def f(params, x):
        return jax.nn.relu(params @ x - 0.9) ** 2

    exact = jax.jacfwd(lambda p: pgjax.exact_expectation(f, pgjax.Bernoulli, p).grad)(PARAMS)
    assert_hessian(pgjax.score_function(f, pgjax.Bernoulli), PARAMS, exact, 64)


def test_the_score_follows_a_kink_in_x_alone():
    estimator = pgjax.score_function(lambda p, x: jnp.abs(x), lambda mu: pgjax.Normal(mu, 1))
    assert_hessian(estimator, 0.0, (2 / np.pi) ** 0.5, 64)


def in_a_loop(params, x):
    return jax.lax.scan(lambda y, _: (jnp.abs(y) - 1, None), x, length=3)[0]


@pytest.mark.parametrize(
    ("builder", "f", "distribution"),
    [
        (pgjax.measure_valued, square, normal),
        (pgjax.pathwise, lambda p, x: jnp.abs(x), normal),
        (pgjax.pathwise, lambda p, x: jax.nn.relu(x), normal),
        (pgjax.pathwise, lambda p, x: jnp.maximum(x, 0.5), normal),
        (pgjax.pathwise, lambda p, x: jnp.sort(jnp.stack([x, 1 - x]))[0], normal),
        (pgjax.pathwise, in_a_loop, normal),
        (pgjax.score_function, lambda p, x: jnp.abs(x - p[0]), normal),
        (pgjax.score_function, square, lambda p: distrax.Laplace(*p)),
    ],
)
def test_a_hessian_that_would_be_wrong_is_refused(builder, f, distribution):
    estimator = builder(f, distribution)
    jax.eval_shape(estimator, KEY, PARAMS)
    with pytest.raises(TypeError, match="cannot be differentiated"):
        jax.jacfwd(lambda p: estimator(KEY, p)[1])(PARAMS)


@pytest.mark.parametrize(
    "f",
    [
        lambda p, x: jax.nn.softplus(x) + jax.nn.logsumexp(jnp.stack([x, 2 * x])),
        lambda p, x: jnp.abs(p[0]) * jax.nn.log_softmax(jnp.stack([x, 0]))[0],
    ],
)
def test_a_smooth_function_is_not_taken_for_a_kink(f):
    estimator = pgjax.pathwise(f, normal)
    assert jax.eval_shape(jax.jacfwd(lambda p: estimator(KEY, p)[1]), PARAMS).shape == (2, 2)


@pytest.mark.parametrize(
    ("builder", "f"),
    [
        (pgjax.pathwise, lambda p, x: x > 0),
        (pgjax.pathwise, lambda p, x: x**2 + 3 * jnp.where(x > 0, 1, -1)),
        (pgjax.pathwise, lambda p, x: jnp.sin(jnp.floor(x))),
        (pgjax.pathwise, lambda p, x: jnp.array([3, 5])[jnp.stack([x, 0]).argmax()]),
        (pgjax.score_function, lambda p, x: x > p[0]),
        (pgjax.measure_valued, lambda p, x: x > p[0]),
    ],
)
def test_a_jump_that_the_gradient_would_miss_is_refused(builder, f):
    with pytest.raises(ValueError, match="f jumps"):
        builder(f, normal)(KEY, PARAMS)


def simulate(*inputs, vmap_method=None):
    result = jax.ShapeDtypeStruct((), np.float32)
    return jax.pure_callback(lambda x, *_: np.square(x), result, *inputs, vmap_method=vmap_method)


@pytest.mark.parametrize(
    ("builder", "method", "samples"),
    [
        (pgjax.score_function, "expand_dims", 4096),
        (pgjax.score_function, None, 64),
        (pgjax.measure_valued, None, 4),
    ],
)
def test_a_callback_needs_no_derivative(builder, method, samples):
    def f(params, x):
        return params[0] * simulate(x, vmap_method=method)

    sampled = pgjax.estimate(builder(f, normal, samples=samples), KEY, PARAMS)
    assert_agrees(sampled, *jax.value_and_grad(mean_cost)(PARAMS), power=0.5)


def test_a_callback_that_would_need_one_is_refused():
    for estimator in (
        pgjax.pathwise(lambda p, x: simulate(x), normal),
        pgjax.score_function(lambda p, x: simulate(x, p), normal),
    ):
        with pytest.raises(ValueError, match="A callback has no derivative"):
            estimator(KEY, PARAMS)
