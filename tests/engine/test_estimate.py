import contextlib
import dataclasses
import io
import threading
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax
from pgjax import printing, threads
from pgjax.backend import on_cpu
from pgjax.checking.buckets import Buckets
from pgjax.engine.runner import Runner
from tests.support import KEY, flat, shared_policy

PARAMS = {"w": jnp.array([1.0, -2.0, 3.0]), "b": jnp.array(0.5)}


def noisy(key, params, scale=1.0):
    noise = scale * jax.random.normal(key, (5,))
    return 7 + noise[0], {"w": params["w"] + noise[1:4], "b": params["b"] + noise[4]}


def looping(key, params):
    return jax.lax.while_loop(lambda x: x[0] > 1e9, lambda x: x, noisy(key, params))


def calling_back(key, params):
    value, grad = noisy(key, params)
    return jax.pure_callback(np.asarray, value, value), grad


def fields(estimate):
    return flat((estimate.value, estimate.grad)), flat(
        (estimate.value_stderr, estimate.grad_stderr)
    )


@pytest.mark.parametrize("estimator", [noisy, looping, calling_back])
@pytest.mark.parametrize("draws", [2, 33, 5000])
def test_is_the_mean_and_standard_error_of_the_numbered_draws(estimator, draws):
    keys = jax.vmap(jax.random.fold_in, (None, 0))(KEY, jnp.arange(draws))
    values, grads = jax.vmap(noisy, (0, None))(keys, PARAMS)
    table = np.column_stack([values, grads["b"], grads["w"]]).astype(float)
    expected = table.mean(0), table.std(0, ddof=1) / draws**0.5

    def run(key):
        return pgjax.estimate(estimator, key, PARAMS, draws=draws)

    for result in run(KEY), run(jax.random.PRNGKey(0)), jax.jit(run)(KEY):
        assert result.draws == draws
        np.testing.assert_allclose(fields(result), expected, rtol=1e-4, atol=1e-6)


def test_the_same_key_gives_the_same_bits_and_more_cores_only_round_otherwise(monkeypatch):
    first, again = (fields(pgjax.estimate(looping, KEY, PARAMS, draws=3000)) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    monkeypatch.setattr(threads, "cores", lambda: 7)
    np.testing.assert_allclose(
        fields(pgjax.estimate(looping, KEY, PARAMS, draws=3000)), first, 1e-5
    )


def test_works_under_vmap_of_arguments_and_of_closures():
    scales = jnp.array([1.0, 2.0])
    expected = scales * pgjax.estimate(noisy, KEY, PARAMS).value_stderr
    for run in (
        lambda scale: pgjax.estimate(noisy, KEY, PARAMS, args=(scale,)),
        lambda scale: pgjax.estimate(lambda k, p: noisy(k, p, scale), KEY, PARAMS),
    ):
        np.testing.assert_allclose(jax.vmap(run)(scales).value_stderr, expected, rtol=1e-5)
    constant = jax.jit(lambda: pgjax.estimate(noisy, KEY, PARAMS))()
    assert constant.value_stderr == pytest.approx(float(expected[0]), rel=1e-5)


@pytest.mark.parametrize("draws", [5, 32])
def test_intervals_cover_as_often_as_they_say(draws):
    estimator = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy, episodes=256)
    keys, trials = jax.random.split(KEY, 800), 800
    low, high = np.stack(
        [pgjax.estimate(estimator, key, np.zeros(2), draws=draws).interval(0.95) for key in keys], 1
    )
    coverage = np.mean((low[:, 0] < 2) & (high[:, 0] > 2))
    assert abs(coverage - 0.95) < 4 * np.sqrt(0.95 * 0.05 / trials)


def test_the_error_falls_as_the_root_of_n():
    mdp, logits = pgjax.envs.garnet(50, 4, 3, horizon=10), jnp.zeros((50, 4))
    exact = pgjax.solve(mdp, pgjax.softmax_policy, logits).grad
    estimator, counts = (
        pgjax.reinforce(mdp, pgjax.softmax_policy, episodes=64),
        4 ** np.arange(2, 9),
    )
    results = [pgjax.estimate(estimator, jax.random.key(n), logits, draws=n) for n in counts]
    errors = [np.linalg.norm(result.grad - exact) for result in results]
    fit, covariance = np.polyfit(np.log(counts), np.log(errors), 1, cov=True)
    assert abs(fit[0] + 0.5) < 4 * covariance[0, 0] ** 0.5 < 0.08


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_many_draws_lose_no_digits(wrap):
    def constant(key, params):
        return 1.0, params

    result = wrap(lambda: pgjax.estimate(constant, KEY, jnp.float32(0.1), draws=2e7))()
    assert (result.value, result.grad, result.grad_stderr) == (1, jnp.float32(0.1), 0)


def test_a_large_mean_does_not_hide_the_spread():
    result = pgjax.estimate(noisy, KEY, jax.tree.map(lambda x: x + 1e4, PARAMS), draws=10_000)
    np.testing.assert_allclose(flat(result.grad_stderr), 0.01, rtol=4 / np.sqrt(2 * 10_000))


def test_memory_does_not_grow_with_the_draws():
    def peak(draws):
        tracemalloc.start()
        pgjax.estimate(lambda k, p: (0.0, p), KEY, jnp.zeros(40_000), draws=draws)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(4000)  # It compiles.
    assert peak(60_000) < 2 * peak(4000)


@pytest.mark.skipif(not on_cpu(), reason="An accelerator takes its draws in one batch.")
def test_draws_run_on_several_threads_at_once(monkeypatch):
    meeting = threading.Barrier(min(threads.cores(), 2), timeout=60)
    monkeypatch.setattr(printing.tqdm, "update", lambda self, n: meeting.wait())
    assert pgjax.estimate(looping, KEY, PARAMS, draws=2).draws == 2


def test_precision_goes_on_until_it_is_reached():
    result = pgjax.estimate(noisy, KEY, PARAMS, precision=0.002)
    needed = 4 / (0.002 * np.linalg.norm(flat(PARAMS))) ** 2
    assert np.linalg.norm(flat(result.grad_stderr)) <= 0.002 * np.linalg.norm(flat(result.grad))
    assert 0.95 * needed < result.draws < 1.3 * needed
    fixed = pgjax.estimate(noisy, KEY, PARAMS, draws=result.draws)
    np.testing.assert_allclose(fields(result), fields(fixed), rtol=1e-5)


def test_precision_says_when_it_gives_up():
    with pytest.warns(RuntimeWarning, match="not reached: after max_draws=500"):
        assert pgjax.estimate(noisy, KEY, PARAMS, precision=1e-6, max_draws=500).draws == 500


def test_precision_is_not_fooled_by_a_reward_not_yet_seen():
    def rare(key, params):
        return 0.0, 1e4 * jax.random.bernoulli(key, 1e-4)

    assert pgjax.estimate(rare, KEY, 0.0).grad == 0
    result = pgjax.estimate(rare, KEY, 0.0, precision=0.2)
    assert abs(result.grad - 1) < 4 * result.grad_stderr < 1


def test_metrics_are_averaged_and_not_checked():
    def with_metrics(key, params):
        return {"steps": 3, "won": jax.random.bernoulli(key), "unknown": jnp.nan}, params

    result = pgjax.estimate(with_metrics, KEY, 1.0, draws=1000)
    assert result.value["steps"] == 3
    assert abs(result.value["won"] - 0.5) < 4 * result.value_stderr["won"]
    assert np.isnan(result.value["unknown"])


def test_an_unhashable_object_is_an_estimator_too():
    @dataclasses.dataclass
    class Scaled:
        factor: float

        def __call__(self, key, params):
            return 0.0, self.factor * params

    estimator = Scaled(2.0)
    assert pgjax.estimate(estimator, KEY, 1.0).grad == 2
    assert pgjax.estimate(Scaled(3.0), KEY, 1.0).grad == 3


@pytest.mark.parametrize("base", [noisy, looping])
@pytest.mark.parametrize(("leaf", "name"), [(0, "value is inf"), (2, r"grad\['w'\]\[0\] is inf")])
def test_a_draw_that_is_not_finite_is_named(base, leaf, name):
    def spoiled(key, params):
        leaves, tree = jax.tree.flatten(base(key, params))
        leaves[leaf] += jnp.where(key == jax.random.fold_in(KEY, 41), jnp.inf, 0)
        return tree.unflatten(leaves)

    assert np.isfinite(fields(pgjax.estimate(spoiled, KEY, PARAMS, draws=41))).all()
    with pytest.raises(ValueError, match=f"Draw 41 failed. {name}"):
        pgjax.estimate(spoiled, KEY, PARAMS)
    assert np.isnan(
        fields(jax.jit(lambda: pgjax.estimate(spoiled, KEY, PARAMS, draws=5000))())
    ).all()


def test_the_cause_is_found_through_a_users_wrapper():
    inner = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy, max_steps=5)

    def mean_of_three(key, params):
        batch = jax.vmap(inner, (0, None))(jax.random.split(key, 3), params)
        return jax.tree.map(lambda x: x.mean(0), batch)

    with pytest.raises(ValueError, match="max_steps=5"):
        pgjax.estimate(mean_of_three, KEY, jnp.zeros(2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"draws": 1}, "draws must be between 2"),
        ({"draws": 2**40}, "draws must be between"),
        ({"precision": 0}, "precision must be"),
        ({"params": 1j}, "Complex"),
        ({"key": 0}, "jax.random.key"),
        ({"key": jax.random.split(KEY)}, "one key"),
        ({"args": jnp.ones(1)}, r"args=\(x,\)"),
        ({"estimator": 3}, "Expected a function"),
        ({"estimator": lambda k, p: p}, "must return a pair"),
        ({"estimator": lambda k, p: (0, p["w"])}, "structure"),
        ({"estimator": lambda k, p: (0, p | {"w": 0})}, r"grad\['w'\] has shape \(\)"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pgjax.estimate(**{"estimator": noisy, "key": KEY, "params": PARAMS} | given)


def test_precision_under_jit_and_a_percent_level_are_refused():
    with pytest.raises(TypeError, match="fixed number of draws"):
        jax.jit(lambda key: pgjax.estimate(noisy, key, PARAMS, precision=0.1))(KEY)
    with pytest.raises(ValueError, match=r"such as 0\.95"):
        pgjax.estimate(noisy, KEY, PARAMS).interval(95)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_run_shows_progress_in_a_terminal_only(terminal, monkeypatch):
    def slow(key, params):
        return jax.pure_callback(
            lambda x: time.sleep(0.06) or x, params, jax.random.normal(key)
        ), params

    monkeypatch.setattr(printing, "_PROGRESS_DELAY", 0.01)
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    with contextlib.redirect_stderr(stream):
        pgjax.estimate(slow, KEY, jnp.zeros(()), draws=16)
    assert ("/16" in stream.getvalue()) == terminal


def test_prints_readably():
    result = pgjax.Estimate(1.5, {"w": np.arange(100.0)}, 0.25, {"w": np.ones(100)}, draws=2000)
    lines = [" ".join(line.split()) for line in str(result).splitlines()]
    assert lines[:2] == ["Estimate from 2,000 draws", "value 1.5 ± 0.25"]
    assert (lines[3], lines[-1]) == ("grad['w'][99] 99 ± 1", "and 94 smaller entries")


def test_precision_holds_for_a_policy_beside_a_critic_with_a_larger_gradient():
    mdp = pgjax.envs.short_corridor(horizon=20)
    estimator = pgjax.actor_critic(mdp, shared_policy, lambda v, state: v, episodes=64)
    result = pgjax.estimate(estimator, KEY, {"policy": np.zeros(2), "critic": 0}, precision=0.01)
    norms = [np.linalg.norm(x["policy"]) for x in (result.grad_stderr, result.grad)]
    assert 0.003 < norms[0] / norms[1] <= 0.01


def test_threads_are_fewer_where_each_would_hold_a_large_summary(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 64)
    million = Buckets(*[np.broadcast_to(np.float32(0), (n, 10**6)) for n in (1, 0, 64, 0, 0)])
    assert Runner(noisy, KEY, PARAMS, ())._workers(million) == (4 if on_cpu() else 1)
