import _thread
import pathlib
import signal
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pgjax
from examples import corridor, resume
from tests.support import KEY, flat, shared_policy

ROOT = pathlib.Path(__file__).parents[2]
ADAM = optax.adam(0.1)
START = jnp.array([0.0, 4.0])


def hill(key, params, peak=1.0):
    """J = −‖params − peak‖², with a little noise on its gradient."""
    value, grad = jax.value_and_grad(lambda p: -jnp.sum((p - peak) ** 2))(params)
    return value, grad + 1e-3 * jax.random.normal(key, grad.shape)


def test_reaches_the_optimum_of_the_short_corridor():
    mdp = pgjax.envs.short_corridor()
    optimizer = optax.sgd(optax.cosine_decay_schedule(0.005, 500))
    run = pgjax.train(
        pgjax.reinforce(mdp, shared_policy), optimizer, KEY, np.array([0, 2]), steps=500
    )
    assert pgjax.solve(mdp, shared_policy, run.params).value == pytest.approx(
        -11.656854249, abs=2e-3
    )
    assert run.values.shape == (500,)
    assert str(run).startswith("Run of 500 steps")


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.sgd(0.1, momentum=0.5),
        optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.1)),
        optax.MultiSteps(optax.sgd(0.1), 2),
        optax.inject_hyperparams(optax.sgd)(0.1),
        optax.polyak_sgd(),
        optax.lbfgs(),
        optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau()),
        optax.chain(optax.sgd(1), optax.scale_by_backtracking_linesearch(9, store_grad=True)),
    ],
)
def test_any_optimizer_climbs(optimizer):
    run = pgjax.train(hill, optimizer, KEY, START, steps=200, args=(2.0,))
    np.testing.assert_allclose(run.params, 2, atol=0.01)


def test_train_is_the_step_in_a_loop_and_the_step_compiles_once(compilations):
    step, params, state, seen = pgjax.make_step(hill, ADAM), START, ADAM.init(START), []
    for t in range(5):
        before = params
        params, state, value = step(jax.random.fold_in(KEY, t), params, state, 3.0)
        seen.append((value, before))
    assert [details["fun_name"] for details in compilations].count("jit(step)") == 1
    run = pgjax.train(hill, ADAM, KEY, START, steps=5, args=(3.0,), monitor=lambda p: p)
    np.testing.assert_allclose(flat((run.params, run.opt_state)), flat((params, state)), 1e-5)
    np.testing.assert_allclose(
        np.column_stack([run.values, run.history]), [flat(x) for x in seen], 1e-5
    )


def test_resumes_exactly_with_no_new_compilation(compilations):
    whole = pgjax.train(hill, ADAM, KEY, START, steps=20)
    compilations.clear()
    first = pgjax.train(hill, ADAM, KEY, START, steps=7)
    resume = {"opt_state": first.opt_state, "start_step": first.step}
    rest = pgjax.train(hill, ADAM, KEY, first.params, steps=13, **resume)
    assert not compilations
    np.testing.assert_array_equal(rest.params, whole.params)
    np.testing.assert_array_equal(rest.values, whole.values[7:])


def test_ctrl_c_leaves_a_run_that_can_be_resumed(request):
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    pgjax.train(hill, ADAM, KEY, START, steps=1)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        pgjax.train(hill, ADAM, KEY, START, steps=10**9)
    left = caught.value.run
    assert len(left.values) == left.step > 0
    again = pgjax.train(hill, ADAM, KEY, START, steps=left.step)
    np.testing.assert_array_equal(flat(left), flat(again))


def test_a_killed_run_resumes_from_orbax_to_the_same_bits(tmp_path):
    """It runs the script that the docs show."""
    script = [sys.executable, "-m", "examples.resume", tmp_path]
    with subprocess.Popen(script, cwd=ROOT, stdout=subprocess.PIPE, text=True) as first:
        assert first.stdout.readline().startswith("step 50")
        first.stdout.readline()
        first.kill()
    saved = max(int(path.name) for path in tmp_path.iterdir() if path.name.isdigit())
    assert 50 <= saved < resume.STEPS
    whole = pgjax.train(*resume.TASK, resume.START, steps=resume.STEPS)
    np.testing.assert_array_equal(resume.train_with_checkpoints(tmp_path), whole.params)


def test_the_figures_of_sutton_and_barto():
    curves = list(corridor.learning_curves(seeds=20, episodes=400).values())
    late = [np.median(returns[:, -50:].mean(1)) for returns in curves]
    assert -16 < late[6] > late[0] > late[1] > late[2]
    assert curves[5][:, -1].min() == -corridor.HORIZON  # Too large a step stalls, and is kept.
    assert len(corridor.draw(dict(enumerate(curves))).axes) == 3


def test_works_under_vmap_of_seeds_and_learning_rates():
    estimator = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy, episodes=16)

    def run(key, rate):
        return pgjax.train(estimator, optax.sgd(rate), key, jnp.zeros(2), steps=5).params

    keys, rates = jax.random.split(KEY), jnp.array([0.01, 0.02])
    np.testing.assert_allclose(jax.jit(jax.vmap(run))(keys, rates)[1], run(keys[1], 0.02), 1e-4)


def test_works_under_vmap_of_the_learning_rate_alone():
    ends = jax.vmap(lambda rate: pgjax.train(hill, optax.sgd(rate), KEY, START, steps=1).params)
    np.testing.assert_allclose(ends(jnp.array([0, 0.5])), [START, [1, 1]], atol=0.01)


def cliff(key, params, edge):
    return jnp.where(params > edge, jnp.nan, params), 1.0


def test_a_failed_step_raises_eagerly_and_spoils_only_its_own_run_under_vmap():
    def run(edge):
        return pgjax.train(cliff, optax.sgd(1), KEY, 0, steps=5, args=(edge,))

    with pytest.raises(ValueError, match=r"Step 3 failed\. value is nan") as caught:
        run(2.5)
    left = caught.value.run
    assert (left.params, left.step, left.values.tolist()) == (3, 3, [0, 1, 2])
    runs = jax.vmap(run)(jnp.array([2.5, 9]))
    np.testing.assert_array_equal(runs.params, [np.nan, 5])
    np.testing.assert_array_equal(runs.values, [[0, 1, 2, np.nan, np.nan], [0, 1, 2, 3, 4]])


def test_a_failed_draw_is_not_hidden_by_the_optimizer():
    optimizer = optax.chain(optax.zero_nans(), optax.sgd(1))
    assert np.isnan(pgjax.make_step(cliff, optimizer)(KEY, 1.0, optimizer.init(1.0), 0.0)[0])


def test_names_the_cause_of_a_failure():
    estimator = pgjax.reinforce(pgjax.envs.short_corridor(), shared_policy)
    with pytest.raises(ValueError, match=r"Step 1 failed\. The policy never terminates"):
        pgjax.train(estimator, optax.sgd(100), KEY, jnp.zeros(2), steps=1000)
    with pytest.raises(ValueError, match=r"Step 0 failed\. The optimiser's update"):
        pgjax.train(hill, optax.sgd(np.inf), KEY, START, steps=3)
    with pytest.raises(TypeError, match=r"such as optax\.adam\(0\.1\)"):
        pgjax.make_step(hill, optax.adam)


def test_masked_logits_train():
    mdp = pgjax.envs.gridworld("S.G", horizon=10)
    logits = jnp.array([0, -np.inf, 0, 0])
    run = pgjax.train(pgjax.reinforce(mdp, shared_policy), ADAM, KEY, logits, steps=50)
    assert run.params[1] == -np.inf
    assert run.values[-1] > -2.1
