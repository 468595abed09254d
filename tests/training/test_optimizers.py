"""The optimisers that need more than a gradient. `benchmarks/optimizers.py` runs all of Optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import pgjax
from benchmarks import optimizers
from benchmarks.optimizers import START, hill
from tests.support import KEY, deterministic, flat, shared_policy

SGD, PLATEAU = optax.sgd(0.05), contrib.reduce_on_plateau(patience=5, rtol=0.01)
BANDIT = deterministic([[0, 0, 0]], [[-1, 1, 2]], horizon=1)


@pytest.mark.parametrize(
    "name",
    [
        "polyak_sgd, injected",
        "momo_adam",
        "sam",
        "sophia",
        "lookahead(plateau)",
        "MultiSteps(momo)",
        "partition(lbfgs)",
    ],
)
def test_it_climbs_whatever_the_sign_of_j(name):
    verdict, details = optimizers.outcome(name, dict(optimizers.optimizers())[name])
    assert verdict == "climbs", details


@pytest.mark.parametrize("optimizer", [optax.polyak_sgd(), contrib.momo()])
def test_a_polyak_step_climbs_past_zero_on_sampled_gradients(optimizer):
    estimator = pgjax.reinforce(BANDIT, shared_policy, episodes=64)
    run = pgjax.train(estimator, optimizer, KEY, jnp.array([2.0, 0, 0]), steps=300)
    assert run.values[0] < 0
    assert pgjax.solve(BANDIT, shared_policy, run.params).value > 1.9


@pytest.mark.parametrize(
    "optimizer", [optax.polyak_sgd(f_min=-10.0), contrib.momo(lower_bound=-10.0)]
)
def test_a_true_bound_gives_optaxs_own_steps(optimizer):
    params, state = START, optimizer.init(START)
    for _ in range(4):
        value, grad = hill(KEY, params, 10.0)
        updates, state = optimizer.update(optax.tree.scale(-1, grad), state, params, value=-value)
        params = optax.apply_updates(params, updates)
    run = pgjax.train(hill, optimizer, KEY, START, steps=4, args=(10.0,))
    np.testing.assert_allclose(flat(run.params), flat(params), 1e-4)


@pytest.mark.parametrize("period", [1, 2])
def test_a_plateau_is_seen_when_there_is_one_and_only_then(period):
    def ramp(key, t, first, slope):
        return first + slope * t["time"], {"time": jnp.ones(()), "idle": jnp.ones(())}

    rule = PLATEAU if period == 1 else optax.MultiSteps(PLATEAU, period)
    optimizer = optax.partition({0: optax.sgd(1), 1: rule}, {"time": 0, "idle": 1})

    def scale(first, slope):
        start = {"time": 0.0, "idle": 0.0}
        run = pgjax.train(ramp, optimizer, KEY, start, steps=8 * period, args=(first, slope))
        return optax.tree.get(run.opt_state, "scale")

    for first in (-100.0, 100.0):
        assert scale(first, 0.0) == scale(first, 0.05) == scale(first, -0.05) == np.float32(0.1)
        assert scale(first, 0.5) == 1
    assert scale(-1.0, 0.5) == 1


def test_a_fitted_rule_resumes_exactly_and_takes_a_traced_setting():
    def run(rate, params=START, **options):
        optimizer = optax.chain(optax.polyak_sgd(rate), PLATEAU)
        return pgjax.train(hill, optimizer, KEY, params, args=(0.4,), **options)

    whole, first = run(0.25, steps=20), run(0.25, steps=7)
    rest = run(0.25, first.params, steps=13, opt_state=first.opt_state, start_step=7)
    np.testing.assert_array_equal(*(flat((x.params, x.opt_state)) for x in (rest, whole)))
    traced = jax.vmap(lambda rate: run(rate, steps=20).params)(jnp.array([0.25]))
    np.testing.assert_allclose(flat(traced), flat(whole.params), 1e-4)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.lookahead(SGD, 2, 0.5), r"lookahead .*init_synced"),
        (contrib.dpsgd(0.1, 1, 1, 0), "dpsgd .* each example"),
        (contrib.sophia(0.1), "sophia needs second derivatives"),
        (contrib.sam(optax.chain(SGD, PLATEAU), SGD), "opaque_mode=True"),
        (optax.inject_hyperparams(contrib.reduce_on_plateau)(), "reduce_on_plateau .*static_args"),
        (optax.monitor({"norm": optax.tree.norm}), r"optax\.monitor .*make_step"),
    ],
)
def test_what_cannot_work_is_refused_by_name(optimizer, message):
    estimator = pgjax.reinforce(BANDIT, shared_policy)
    with pytest.raises((TypeError, ValueError), match=message):
        pgjax.train(estimator, optimizer, KEY, jnp.zeros(3), steps=1)


def test_a_rule_that_reads_the_loss_needs_one_number():
    with pytest.raises(TypeError, match="reduce_on_plateau needs the loss"):
        pgjax.train(lambda key, x: ({"J": x}, x), PLATEAU, KEY, 0.0, steps=1)
