import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pgjax
from pgjax.envs import garnet, gridworld, short_corridor
from tests import support
from tests.support import KEY, deterministic, flat, random_problem, shared_policy

OPEN = ["G" + "." * 19, *["." * 20] * 19]
PROBLEMS = {
    "episodic": lambda: random_problem(0).mdp,
    "close to 1": lambda: random_problem(0, discount=0.99999, exit_weight=1e-9).mdp,
    "horizon": lambda: random_problem(0, discount=0.9, horizon=7).mdp,
    "average": support.two_states,
    "random": lambda: garnet(600, 3, 3, discount=0.999),
    "grid": lambda: gridworld(OPEN, slip=0.2),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_single_precision_agrees_with_solve(name):
    mdp = PROBLEMS[name]()
    params = np.random.default_rng(0).normal(size=(mdp.num_states, mdp.num_actions)) / 2
    value, grad = pgjax.exact_estimator(mdp, pgjax.softmax_policy)(KEY, params)
    exact = pgjax.solve(mdp, pgjax.softmax_policy, params)
    assert value == pytest.approx(exact.value, rel=1e-5)
    assert np.linalg.norm(grad - exact.grad) < 1e-5 * np.linalg.norm(exact.grad)


def test_under_jit_vmap_grad_and_hessian():
    def closed_form(theta):
        p = jax.nn.softmax(theta)[0]
        return -2 * (2 - p) / (p * (1 - p))

    def derivatives(f):
        return jax.jit(jax.vmap(lambda t: (f(t), jax.grad(f)(t), jax.hessian(f)(t))))(thetas)

    thetas = jnp.log(jnp.array([[0.05, 0.95], [0.5, 0.5], [0.95, 0.05]]))
    value = functools.partial(pgjax.exact_value, short_corridor(), shared_policy)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        got = derivatives(value)
    np.testing.assert_allclose(flat(got), flat(derivatives(closed_form)), rtol=2e-5)


@pytest.mark.parametrize("name", ["horizon", "average"])
def test_the_hessian_is_the_change_in_the_gradient(name):
    mdp = PROBLEMS[name]()
    theta, step = np.linspace(0, 1, mdp.num_actions), 1e-5 * np.eye(mdp.num_actions)
    with jax.enable_x64(True):
        hessian = jax.jit(jax.hessian(functools.partial(pgjax.exact_value, mdp, shared_policy)))
        grads = [
            [pgjax.solve(mdp, shared_policy, theta + d).grad for d in s] for s in (step, -step)
        ]
        np.testing.assert_allclose(hessian(theta), np.subtract(*grads) / 2e-5, rtol=1e-6)


def test_long_episodes_keep_their_digits():
    loop = deterministic([[0]], [1], discount=0.99999)
    assert pgjax.exact_value(loop, shared_policy, np.zeros(1)) == pytest.approx(1e5, rel=1e-6)
    stay = pgjax.envs.from_arrays([[[0.999, 0.001]], [[0, 1]]], [1, 0], 0)
    assert pgjax.exact_value(stay, shared_policy, np.zeros(1)) == pytest.approx(1000, rel=1e-6)


def test_it_is_right_or_nan_however_long_episodes_are():
    estimator = pgjax.exact_estimator(short_corridor(), shared_policy)
    assert np.isnan(flat(estimator(KEY, np.array([-np.inf, 0])))).all()
    for logit in (-5, -10, -15, -20, -30, -60, -100, 5, 10, 15, 20, 30, 60, 100):
        p, q = 1 / (1 + np.exp(-logit)), 1 / (1 + np.exp(logit))
        value, grad = estimator(KEY, np.array([logit, 0.0]))
        for got, expected in ((value, -4 / p - 2 / q), (grad[0], 4 * q / p - 2 * p / q)):
            assert got == pytest.approx(expected, rel=1e-4) or (abs(logit) > 10 and np.isnan(got))


def test_exact_ascent_and_an_exact_record():
    mdp = short_corridor()
    monitor = functools.partial(pgjax.exact_value, mdp, shared_policy)
    estimator = pgjax.exact_estimator(mdp, shared_policy)
    run = pgjax.train(estimator, optax.sgd(0.01), KEY, jnp.zeros(2), steps=200, monitor=monitor)
    assert run.history[0] == pytest.approx(-12)
    assert run.history[-1] == run.values[-1] == pytest.approx(-11.656854249)
    assert jax.nn.softmax(run.params)[0] == pytest.approx(2 - np.sqrt(2), rel=1e-4)


def test_it_lowers_for_accelerators():
    value = functools.partial(pgjax.exact_value, PROBLEMS["random"](), shared_policy)
    exported = jax.export.export(jax.jit(jax.grad(value)), platforms=["cuda", "tpu"])(jnp.zeros(3))
    assert exported.out_avals[0].shape == (3,)
