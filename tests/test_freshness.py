"""A verb sees a function as it is now, and compiles only what it has not met."""

import dataclasses
import gc
import random

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pgjax
from pgjax._core import compiling
from pgjax._core.tracing import trace
from tests.support import KEY, assert_agrees, coin, shared_policy

CORRIDOR, LOGITS = pgjax.envs.short_corridor(horizon=10), jnp.array([0.5, -0.5])


@dataclasses.dataclass
class Settings:
    cost: float = 2.0

    def reset(self, key):
        return 0, 0

    def step(self, key, state, u):
        return 0, 0, -self.cost * u**2, True

    def policy(self, logits, state):
        return pgjax.Categorical(logits=logits / self.cost)

    def f(self, params, x):
        return self.cost * x

    def own(self, key, params):
        return self.cost * jax.random.uniform(key), self.cost * params


def gaussian(mean, observation=None):
    return pgjax.Normal(mean, 1)


def test_a_new_estimator_sees_the_new_cost():
    sim = Settings()
    for sim.cost in (1, 10):
        estimator = pgjax.reinforce(pgjax.envs.Env(sim.reset, sim.step, horizon=1), gaussian)
        assert_agrees(pgjax.estimate(estimator, KEY, 1.0, draws=128), -2 * sim.cost, -2 * sim.cost)


CALLS = {
    "solve": lambda s: pgjax.solve(CORRIDOR, s.policy, LOGITS).grad,
    "exact_value": lambda s: pgjax.exact_value(CORRIDOR, s.policy, LOGITS),
    "lqr": lambda s: (
        pgjax.solve(pgjax.envs.lqr(horizon=3), lambda p, x: pgjax.Normal(p * x, s.cost), 0.1).value
    ),
    "reinforce": lambda s: pgjax.reinforce(CORRIDOR, s.policy, episodes=8)(KEY, LOGITS)[1],
    "sample_episodes": lambda s: (
        pgjax.sample_episodes(CORRIDOR, s.policy, KEY, LOGITS, episodes=2, max_steps=3).log_probs
    ),
    "pathwise": lambda s: pgjax.estimate(pgjax.pathwise(s.f, gaussian, samples=4), KEY, 0.0).grad,
    "exact_expectation": lambda s: pgjax.exact_expectation(s.f, coin, 0.0).grad,
    "estimate": lambda s: pgjax.estimate(s.own, KEY, 1.0).grad,
    "check": lambda s: pgjax.check(s.own, KEY, 1.0, 1.0, max_draws=64).bias,
    "train": lambda s: pgjax.train(s.own, optax.adam(s.cost / 10), KEY, 1.0, steps=3).params,
    "iid_mean": lambda s: pgjax.iid_mean(lambda key: s.own(key, 0)[0], KEY, draws=8).value,
    "ergodic_mean": lambda s: (
        pgjax.ergodic_mean(lambda key, x: s.own(key, x)[0], jnp.square, KEY, 0.0, steps=200).value
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_changed_setting_is_seen_and_compiles_nothing(call, compilations):
    settings = Settings()
    before = call(settings)
    compilations.clear()
    settings.cost = 3.0
    after = call(settings)
    assert not np.allclose(before, after)
    np.testing.assert_array_equal(after, call(Settings(3.0)))
    assert not compilations


def test_an_array_that_is_changed_in_place_is_seen_by_the_next_builder_only():
    table = np.array([0.0, 1.0], np.float32)

    def build():
        return pgjax.measure_valued(lambda p, x: jnp.asarray(table)[x], coin, samples=2)

    first = build()
    assert first(KEY, 0.0)[1] == 0.25
    table[1] = 2
    assert (first(KEY, 0.0)[1], build()(KEY, 0.0)[1]) == (0.25, 0.5)


@dataclasses.dataclass
class Tilted:
    tilt: jax.Array

    def __call__(self, logits, state):
        return pgjax.Categorical(logits=logits + self.tilt)


def test_objects_that_hold_arrays_share_a_program(compilations):
    def grad(seed):
        critic = equinox.nn.MLP("scalar", "scalar", 4, 1, key=jax.random.key(seed))
        policy = Tilted(jnp.array([seed, 0.0]))
        exact = pgjax.solve(CORRIDOR, policy, LOGITS)
        seen = len(compilations)
        estimator = pgjax.reinforce(CORRIDOR, policy, baseline=critic)
        assert_agrees(
            pgjax.estimate(estimator, KEY, LOGITS, draws=512), exact.value, exact.grad, power=0.3
        )
        return len(compilations) - seen

    assert grad(1) > 0 == grad(2)


@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
def test_functions_that_differ_only_in_a_custom_derivative_are_told_apart(kind):
    def grad(slope):
        same = kind(lambda x: x)
        if kind is jax.custom_jvp:
            same.defjvp(lambda x, dx: (x[0], slope * dx[0]))
        else:
            same.defvjp(lambda x: (x, None), lambda _, g: (slope * g,))
        return pgjax.solve(CORRIDOR, lambda p, s: shared_policy(same(p), s), LOGITS).grad

    np.testing.assert_allclose(grad(3.0), 1.5 * grad(2.0), 1e-6)


def test_a_custom_derivative_may_close_over_args():
    def f(params, x, slope):
        same = jax.custom_jvp(lambda x: x)
        same.defjvp(lambda x, dx: (x[0], slope * dx[0]))
        return same(x)

    assert pgjax.pathwise(f, gaussian, samples=2)(KEY, 0.0, 3.0)[1] == pytest.approx(3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: pgjax.estimate(
            lambda key, p: (0.0, p + np.random.default_rng().normal()), KEY, 0.0
        ),
        lambda: pgjax.iid_mean(lambda key: random.random(), KEY, draws=8),
        lambda: pgjax.iid_mean(lambda key: random.randrange(2**30), KEY, draws=8),
        lambda: pgjax.pathwise(
            lambda p, x: (x * np.random.default_rng().random(3)).sum(), gaussian
        )(KEY, 0.0),
    ],
)
def test_randomness_that_would_be_frozen_is_refused(call):
    pgjax.estimate(lambda key, p: (0.0, p + 0.3), KEY, 0.0)  # The same program, and sound.
    with pytest.raises(ValueError, match=r"as np\.random does.*jax\.random"):
        call()


def test_a_sweep_over_programs_that_all_differ_holds_only_the_last_few():
    call = compiling.Jit(lambda function, x: function(x))

    def sweep(powers):
        for power in powers:
            assert call(trace("f", lambda x, n=power: x**n, 1.0), 1.0) == 1
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    none, few = sweep([]), sweep(range(2, 2 + compiling.KEPT))
    assert sweep(range(100, 100 + 2 * compiling.KEPT)) - few < (few - none) / 2


def test_x64_may_be_turned_on_after_a_builder_has_run():
    estimator = pgjax.reinforce(CORRIDOR, shared_policy, episodes=8)
    assert jax.eval_shape(estimator, KEY, np.zeros(2))[1].dtype == np.float32
    with jax.enable_x64(True):
        assert estimator(KEY, np.zeros(2))[1].dtype == np.float64


def test_an_estimator_with_traced_settings_can_be_printed():
    def build(x):
        inner = pgjax.actor_critic(CORRIDOR, shared_policy, lambda w, s: w, gae_lambda=x)
        assert repr(pgjax.natural(inner, damping=x)).count("=traced") == 2

    jax.eval_shape(build, 0.5)


SCALE, SCALES = 2.0, [2.0]


def scaled():
    return SCALE


def imported(key):
    from tests import test_freshness

    return test_freshness.SCALE


@pytest.mark.parametrize(
    "sample", [lambda key: SCALE, lambda key: scaled(), lambda key: SCALES[0], imported]
)
def test_a_changed_global_is_seen(sample, monkeypatch):
    for scale in (2.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        monkeypatch.setattr("tests.test_freshness.SCALE", scale)
        SCALES[0] = scale
        assert pgjax.iid_mean(sample, KEY, draws=2).value == scale


def test_a_function_that_reads_nothing_mutable_is_traced_once(capsys):
    def sample(key):
        print("traced")
        return jnp.abs(scale) * scaled()

    for scale, traced in [(2, True), (2, False), (3, True), (three := jnp.float32(3), True)]:
        assert pgjax.iid_mean(sample, KEY, draws=2).value == 2 * scale
        assert bool(capsys.readouterr().out) == traced
    assert pgjax.iid_mean(sample, KEY, draws=2).value == 2 * three
    assert not capsys.readouterr().out
