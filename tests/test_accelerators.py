"""What differs on an accelerator, imitated on any backend."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pgjax
from pgjax import backend, sums
from tests.support import KEY, assert_agrees, coin_policy, shared_policy


def test_the_platform_follows_the_default_device_a_mesh_and_committed_arrays(monkeypatch):
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not backend.on_cpu()
    for context in (
        jax.default_device(cpu),
        jax.default_device("cpu"),
        backend.aimed_at(jax.sharding.Mesh(np.array([cpu]), "draws"), None),
        backend.aimed_at(None, {"w": jax.device_put(1.0, cpu)}),
    ):
        with context:
            assert backend.on_cpu()
    cards = SimpleNamespace(devices=np.array([SimpleNamespace(platform="tpu")]))
    with jax.default_device(cpu), backend.aimed_at(cards, None):
        assert not backend.on_cpu()


def test_an_option_for_cpus_goes_to_no_other_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("pgjax.engine.plan._CPU_OPTIONS", {"no_such_option": True})
    assert pgjax.estimate(lambda key, p: (0.0, p), KEY, 2.0, precision=0.1).grad == 2


@pytest.mark.parametrize("x", [0.0, 1e-30, 0.75, 1.0, 3e37])
def test_powers_of_two_are_exact(x):
    assert sums.power_of_two_above(jnp.float32(x)) == np.ldexp(1.0, np.frexp(x)[1])


def test_exact_value_calls_neither_ldexp_nor_frexp():
    mdp = pgjax.envs.garnet(300, 2, 290)
    program = str(jax.make_jaxpr(lambda p: pgjax.exact_value(mdp, shared_policy, p))(np.zeros(2)))
    assert "ldexp" not in program
    assert "frexp" not in program


@pytest.mark.parametrize("legacy", [False, True])
def test_rbg_keys_give_the_same_draws_in_any_batch(legacy):
    def own(key, params, edge):
        return 0.0, jnp.log(edge - jax.random.normal(key))

    with jax.default_prng_impl("rbg"):
        key = jax.random.PRNGKey(0) if legacy else jax.random.key(0)
        few = pgjax.estimate(own, key, 0.0, args=(9.0,), draws=40)
        alone = pgjax.train(own, optax.sgd(1.0), key, 0.0, args=(9.0,), steps=40)
        assert few.grad == pytest.approx(float(alone.params) / 40)
        with pytest.raises(ValueError, match=r"Draw \d+ failed. grad is nan"):
            pgjax.estimate(own, key, 0.0, args=(1.5,))


def test_an_env_whose_state_holds_a_key_runs_with_rbg():
    def step(key, state, action):
        return key, 0, action + jax.random.normal(state) / 10, True

    with jax.default_prng_impl("rbg"):
        estimator = pgjax.reinforce(
            pgjax.envs.Env(lambda key: (key, 0), step, horizon=1), coin_policy
        )
        assert_agrees(pgjax.estimate(estimator, jax.random.key(0), 0.0), 0.5, 0.25)
