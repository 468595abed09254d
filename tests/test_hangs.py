"""Each case has a process of its own, since a failure would never return."""

import pathlib
import signal
import subprocess
import sys
import time

import pytest

ROOT = pathlib.Path(__file__).parents[1]
START = """
import faulthandler, signal, jax, jax.numpy as jnp, numpy as np, optax, pgjax
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
faulthandler.dump_traceback_later(180, exit=True)
key = jax.random.key(0)
"""
SOLVES = """
def solved(size, x):
    matrix = size * jnp.eye(size) + 1e-3 * x * jnp.ones((size, size))
    ones = jnp.ones(size)
    return jnp.linalg.solve(matrix, ones).sum() + jnp.linalg.solve(2 * matrix.T, ones).sum()

normal = lambda p, *_: pgjax.Normal(p, 1)
found = pgjax.estimate(pgjax.pathwise(lambda p, x: solved(8, x), normal), key, 0.0)
assert abs(found.grad + 1.5e-3) < 1e-5, found

step = lambda key, state, x: (0, 0, solved(24, x), True)
env = pgjax.envs.Env(lambda key: (0, 0), step, horizon=1)
found = pgjax.estimate(pgjax.reinforce(env, normal, episodes=256), key, 0.0)
assert abs(found.grad + 1.5e-3) < 4 * found.grad_stderr < 1e-4, found
"""
ENDLESS = """
def forever(key, x):
    return jax.lax.while_loop(lambda y: y < 2, jnp.cos, x + jax.random.uniform(key))

own = lambda key, p: (0.0, forever(key, p))
for call in (
    lambda start: pgjax.estimate(own, key, start),
    lambda start: pgjax.train(own, optax.sgd(0.0), key, start, steps=2),
    lambda start: pgjax.ergodic_mean(lambda k, x: forever(k, start), abs, key, 0.0, steps=99),
):
    call(3.0)
    try:
        print("running", flush=True)
        call(-3.0)
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


def test_functions_that_call_lapack_get_their_estimate():
    subprocess.run([sys.executable, "-c", START + SOLVES], cwd=ROOT, check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal.")
def test_ctrl_c_ends_a_verb_whose_draw_never_does_and_the_process_goes_on():
    script = START + ENDLESS
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE
    ) as child:
        for _ in range(3):
            assert child.stdout.readline() == b"running\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == b"stopped\n"
    assert child.returncode == 0
