import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax
from pgjax.envs import lqr
from tests.support import KEY, assert_agrees, flat


def scalar_policy(params, x):
    return pgjax.Normal(-params[0] * x, params[1])


def affine_policy(params, x):
    return pgjax.Normal(params["K"] @ x + params["b"], params["s"])


def test_the_scalar_case():
    env, params = lqr(discount=0.9), np.array([0.5, 0.5])
    with jax.enable_x64(True):
        exact = pgjax.solve(env, scalar_policy, params)
    np.testing.assert_allclose(flat(exact), [-7.741935484, 1.893860562, -24.51612903], rtol=3e-10)
    traced = jax.jit(jax.value_and_grad(lambda p: pgjax.exact_value(env, scalar_policy, p)))(params)
    np.testing.assert_allclose(flat(traced), flat(exact), rtol=1e-5)
    pgjax.assert_unbiased(pgjax.reinforce(env, scalar_policy), KEY, params, exact)


def test_matrices_noise_and_a_horizon_agree_with_sampling():
    rng = np.random.default_rng(0)
    A, B, root = rng.normal(size=(3, 3)) / 2, rng.normal(size=(3, 2)), rng.normal(size=(3, 2)) / 2
    options = {"start": [1, 0, -1], "start_cov": root @ root.T, "noise_cov": 0.3}
    env = lqr(A, B, np.diag([1, 2, 3]), [[2, 1], [1, 2]], **options, discount=0.8, horizon=5)
    params = {"K": rng.normal(size=(2, 3)) / 5, "b": np.array([0.5, -0.2]), "s": np.array([1, 0.7])}
    sampled = pgjax.estimate(pgjax.reinforce(env, affine_policy), KEY, params, draws=256)
    assert_agrees(sampled, *pgjax.solve(env, affine_policy, params))


def test_refusals():
    env = lqr(discount=0.9)
    with pytest.raises(ValueError, match="not finite"):
        pgjax.solve(env, scalar_policy, np.array([-0.1, 1]))
    with pytest.raises(ValueError, match="affine"):
        pgjax.solve(env, lambda k, x: pgjax.Normal(-jnp.clip(k * x, -5, 5), 1), 0.5)
    with pytest.raises(ValueError, match="horizon or a discount"):
        lqr()
    with pytest.raises(ValueError, match=r"B must be a number or \[2, 1\]"):
        lqr(np.eye(2), np.ones((3, 1)), horizon=3)
