"""Compares four devices with one. Given `PORT RANK`, it is one of two processes that hold them."""

import sys

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pgjax

ALONE = len(sys.argv) == 1
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4 if ALONE else 2)
if not ALONE:
    address = f"127.0.0.1:{sys.argv[1]}"
    jax.distributed.initialize(address, 2, int(sys.argv[2]), coordinator_bind_address=address)

from tests.support import KEY, flat, shared_policy  # noqa: E402  (It starts the backend.)

EXPLICIT = jax.make_mesh((2, 2), ("a", "b"))
AUTO = jax.sharding.Mesh(np.array(jax.devices()), ("draws",))
START, SGD = np.array([0.5, -1.0]), optax.sgd(0.01)


def own(key, params, edge=np.inf):
    """It calls `jax.grad` on replicated params, which shard_map would sum by default."""
    x = jax.random.normal(key, (2,))
    return jax.value_and_grad(
        lambda p: -jnp.sum((p - x) ** 2) + 0 * jnp.log(edge - x[0]).clip(max=0)
    )(params)


def agree(call, *meshes):
    expected = flat(call(None))
    for mesh in meshes:
        np.testing.assert_allclose(flat(call(mesh)), expected, rtol=1e-4, atol=1e-6)


def failure(call):
    with pytest.raises(ValueError, match="failed") as caught:
        call()
    return str(caught.value)


def checked(mesh):
    report = pgjax.check(own, KEY, START, -2 * START, mesh=mesh)
    assert report.verdict == "pass"
    return report.bias, report.draws


corridor = pgjax.reinforce(pgjax.envs.short_corridor(horizon=20), shared_policy, episodes=16)
agree(lambda mesh: pgjax.estimate(corridor, KEY, START, draws=7, mesh=mesh), EXPLICIT)
agree(lambda mesh: pgjax.estimate(own, KEY, START, draws=3, mesh=mesh), AUTO)
agree(lambda mesh: pgjax.train(corridor, SGD, KEY, START, steps=40, draws=6, mesh=mesh), EXPLICIT)
agree(lambda m: jax.jit(lambda p: pgjax.estimate(own, KEY, p, mesh=m))(START), AUTO)
agree(checked, AUTO)
if ALONE:
    rbg = jax.random.key(0, impl="rbg")
    agree(lambda mesh: pgjax.estimate(own, rbg, START, draws=7, mesh=mesh), AUTO)
    doubtful = pgjax.score_function(lambda p, x: x, lambda p: distrax.Laplace(p[0], 1), samples=4)
    agree(
        lambda mesh: pgjax.train(doubtful, SGD, KEY, START, steps=2, draws=4, mesh=mesh), EXPLICIT
    )
    agree(lambda mesh: pgjax.estimate(own, KEY, START, precision=0.002, mesh=mesh), EXPLICIT)
    with jax.set_mesh(EXPLICIT):
        split = jax.device_put(START, jax.P("a"))
        inside = jax.jit(lambda p: pgjax.estimate(own, KEY, p, mesh=EXPLICIT))(split)
    agree(lambda mesh: inside if mesh else pgjax.estimate(own, KEY, START), EXPLICIT)
    for call in (
        lambda mesh: pgjax.estimate(own, KEY, START, args=(2.0,), draws=999, mesh=mesh),
        lambda mesh: pgjax.train(own, SGD, KEY, START, args=(2.0,), steps=99, draws=6, mesh=mesh),
    ):
        assert failure(lambda f=call: f(AUTO)) == failure(lambda f=call: f(None))
print("all agree")
