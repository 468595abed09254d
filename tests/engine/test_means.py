import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import pgjax
from tests.support import KEY


def autoregressive(rho, key, x):
    """Its stationary distribution is the standard normal."""
    return rho * x + (1 - rho**2) ** 0.5 * jax.random.normal(key)


def moments(x):
    return {"mean": x, "square": x**2}


def along(rho, key, start=0.0, **options):
    return pgjax.ergodic_mean(
        Partial(autoregressive, jnp.float32(rho)), moments, key, start, **options
    )


def test_iid_mean_of_a_pytree():
    def sample(key):
        x = jax.random.uniform(key, (2,))
        return {"x": x, "inside": x @ x < 1}

    mean = pgjax.iid_mean(sample, KEY, draws=1e5)
    assert abs(mean.value["inside"] - np.pi / 4) < 4 * mean.stderr["inside"]
    np.testing.assert_allclose(mean.stderr["x"], (12e5) ** -0.5, 0.01)
    assert "value['inside']" in repr(mean)


def test_twenty_million_ones_have_the_mean_one():
    assert pgjax.iid_mean(lambda key: jnp.float32(1), KEY, draws=2e7).value == 1
    options = {"steps": 2e7, "chains": 16, "warmup": 0}
    mean = pgjax.ergodic_mean(lambda key, x: x, lambda x: x, KEY, 1.1, **options)
    assert mean.value == pytest.approx(1.1, rel=1e-6)


def test_a_sample_that_is_not_finite_is_named():
    with pytest.raises(ValueError, match=r"sample\(key\)\['log'\] is not finite"):
        pgjax.iid_mean(lambda key: {"log": jnp.log(jax.random.normal(key))}, KEY, draws=100)


@pytest.mark.parametrize(("rho", "steps", "chains"), [(0.95, 1000, 64), (0.9, 20_000, 1)])
def test_intervals_cover_under_autocorrelation_from_a_far_start(rho, steps, chains):
    trials = 400
    run = jax.vmap(lambda key: along(rho, key, 30, steps=steps, chains=chains).interval(0.9))
    low, high = run(jax.random.split(KEY, trials))
    assert np.isfinite(low["mean"]).all()  # No false alarm.
    for name, truth in (("mean", 0), ("square", 1)):
        covered = ((low[name] < truth) & (truth < high[name])).mean()
        assert covered == pytest.approx(0.9, abs=4 * (0.09 / trials) ** 0.5)


def test_a_rare_event_raises_no_false_alarm():
    def mean(key):  # About 25 events in all, so the first batches often have none.
        return pgjax.ergodic_mean(
            lambda k, x: jax.random.uniform(k), lambda x: x < 0.01, key, 1, steps=80
        )

    assert np.isfinite(jax.vmap(mean)(jax.random.split(KEY, 2000)).value).all()


def test_another_length_compiles_nothing(compilations):
    along(0.5, KEY, steps=100)
    compilations.clear()
    assert along(0.9, KEY, steps=10_000).stderr["mean"] == pytest.approx((19 / 320e3) ** 0.5, 0.35)
    assert not compilations


@pytest.mark.parametrize(
    ("rho", "start", "message"),
    [
        (0.9999, 0.0, r"disagree: their averages of f\(x\)\['mean'\]"),
        (0.99, 100.0, r"not mixed: .* f\(x\)\['mean'\] still drifts"),
        (1.5, 0.0, "not finite"),
    ],
)
def test_a_chain_that_has_not_mixed_is_refused(rho, start, message):
    with pytest.raises(ValueError, match=message):
        along(rho, KEY, start, steps=1000)


def test_a_chain_that_is_not_ergodic_is_refused():
    def kernel(key, x):
        return jnp.where(x[0] == 0, jax.random.rademacher(key, ()), x[0]), jax.random.normal(key)

    def mean(key):
        return pgjax.ergodic_mean(kernel, lambda x: 0.2 * x[0] + x[1], key, (0, 0), steps=1000)

    with pytest.raises(ValueError, match="not ergodic"):
        mean(KEY)
    assert np.isnan(jax.jit(mean)(KEY).value)


def test_starts_may_be_drawn():
    with pytest.raises(ValueError, match="not ergodic"):
        pgjax.ergodic_mean(lambda key, x: x, moments, KEY, jax.random.normal, steps=100, chains=4)


def test_a_periodic_chain_has_an_honest_error():
    mean = pgjax.ergodic_mean(lambda key, x: (x + 1) % 7, lambda x: x == 0, KEY, 0, steps=1000)
    assert abs(mean.value - 1 / 7) < 4 * mean.stderr < 1e-3


def test_a_chain_that_settles_is_not_taken_to_drift():
    mean = pgjax.ergodic_mean(lambda key, x: 0.9 * x, lambda x: x, KEY, [1, 2], steps=1000)
    np.testing.assert_allclose(mean.value, [0, 0], atol=1e-15)


def metropolis(log_density, scale, key, x):
    move, accept = jax.random.split(key)
    y = x + scale * jax.random.normal(move)
    return jnp.where(jnp.log(jax.random.uniform(accept)) < log_density(y) - log_density(x), y, x)


def rejecting(key, x):
    return metropolis(lambda x: -(x**2) / 2, 1e9, key, x)


def half_stuck(key, x):
    return rejecting(key, x[0]), autoregressive(0.5, key, x[1])


def two_modes(x):
    return jnp.logaddexp(np.log(0.8) - 50 * (x + 1) ** 2, np.log(0.2) - 50 * (x - 1) ** 2)


def far_apart(scale):
    return lambda key: scale * jax.random.normal(key)


@pytest.mark.parametrize(
    ("kernel", "f", "start", "message"),
    [
        (rejecting, jnp.square, 3.0, "stuck"),
        (lambda key, x: (rejecting(key, x[0]), x[1] + 1), lambda x: x[0], (3.0, 0), "stuck"),
        (half_stuck, sum, (3.0, 0.0), "stuck"),
        (Partial(metropolis, Partial(two_modes), 0.3), jnp.exp, far_apart(10), "disagree"),
        (lambda k, x: 0.5 * (x + jnp.sign(x)), lambda x: x, far_apart(1e8), "disagree"),
        (Partial(autoregressive, 0.998), jnp.exp, 40.0, "disagree|drifts"),
    ],
)
def test_chains_that_only_look_settled_are_refused(kernel, f, start, message):
    with pytest.raises(ValueError, match=message):
        pgjax.ergodic_mean(kernel, f, KEY, start, steps=2000)


def test_a_chain_that_is_still_far_out_does_not_hide_the_modes():
    def mean(key):
        kernel = Partial(metropolis, Partial(two_modes), 0.3)
        return pgjax.ergodic_mean(kernel, jnp.exp, key, far_apart(10), steps=400).interval(0.999)

    low, _ = jax.vmap(mean)(jax.random.split(KEY, 100))
    assert not (low > 0.842).any()


def test_rare_jumps_that_fade_raise_no_false_alarm():
    def mean(key):
        return pgjax.ergodic_mean(
            lambda k, x: 0.9 * x + jax.random.bernoulli(k, 5e-4), lambda x: x, key, 0.0, steps=1000
        )

    assert np.isfinite(jax.vmap(mean)(jax.random.split(KEY, 100)).value).all()


@pytest.mark.parametrize(
    ("kernel", "f", "start", "truth"),
    [
        (half_stuck, lambda x: x[1] > 100, (3.0, 0.0), 0),
        (jax.jit(lambda k, x: (autoregressive(0.5, k, x[0]), x[1])), lambda x: x[1], (0, 2.0), 2),
        (lambda key, x: 0.98 * x + 0.02, lambda x: x - 1, far_apart(3), 0),
        (lambda key, x: 0.97 * x, jnp.square, far_apart(3), 0),
        (lambda key, x: x * jax.random.bernoulli(key, 0.9), lambda x: x, 1, 0),
    ],
)
def test_chains_that_are_rightly_constant_are_accepted(kernel, f, start, truth):
    mean = pgjax.ergodic_mean(kernel, f, KEY, start, steps=2000)
    assert mean.value == pytest.approx(truth, abs=1e-5)


@pytest.mark.parametrize(
    ("kernel", "steps", "message"),
    [
        (lambda key, x: x, 10, "needs 8 steps after the warm-up"),
        (lambda key, x: (x, x), 100, "differ in structure"),
        (
            lambda key, x: x + jnp.zeros(3),
            100,
            r"start has shape \(\), but the kernel returns \(3,\)",
        ),
    ],
)
def test_bad_arguments_are_named(kernel, steps, message):
    with pytest.raises(ValueError, match=message):
        pgjax.ergodic_mean(kernel, moments, KEY, 0, steps=steps)
