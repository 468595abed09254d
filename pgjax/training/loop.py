"""Many steps of gradient ascent."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from pgjax.arguments import Estimator, PyTree, any_traced, as_count, as_function, as_params
from pgjax.backend import aimed_at
from pgjax.engine.averaged import Averaged
from pgjax.engine.devices import as_mesh, replicated
from pgjax.engine.runner import Runner
from pgjax.training.run import Run
from pgjax.training.slices import in_slices
from pgjax.training.step import drawn_at, require_optimizer
from pgjax.training.task import Progress, in_one_scan, make_task

_MOST_TESTED = 1024  # Draws for which the first params are tested. Later ones test their own.


def train(
    estimator: Estimator,
    optimizer: optax.GradientTransformation,
    key: jax.Array,
    params: PyTree,
    *,
    steps: int,
    args: tuple[Any, ...] = (),
    monitor: Callable[[PyTree], PyTree] | None = None,
    opt_state: PyTree = None,
    start_step: int = 0,
    draws: int = 1,
    mesh: Mesh | None = None,
) -> Run:
    """Climbs J for `steps` steps, each on the mean of `draws` draws.

    A step that is not finite raises `TrainingFailed`, and Ctrl-C `TrainingInterrupted`. Each holds
    the run so far. Under `jit` or `vmap` a failure makes the params, and the record from that step
    on, NaN.

    Args:
        estimator: A pure JAX function `(key, params, *args) -> (value, grad)`.
        optimizer: Any Optax optimiser. It is handed −∇J.
        key: Step t gets `jax.random.fold_in(key, t)`.
        params: Where to start.
        steps: How many more steps to take.
        args: The estimator's trailing arguments.
        monitor: A JAX function of params, to record at each step.
        opt_state: The optimiser's state, to resume a run.
        start_step: The number of the first step, to resume a run.
        draws: How many each step averages. If several, draw i gets `fold_in(step_key, i)`.
        mesh: Devices to share each step's draws among. They change only the rounding.
    """
    require_optimizer(optimizer)
    steps, count, mesh = as_count("steps", steps, least=0), as_count("draws", draws), as_mesh(mesh)
    first = start_step if any_traced(start_step) else as_count("start_step", start_step, least=0)
    monitor, mesh = None if monitor is None else as_function(monitor), mesh if count > 1 else None
    with aimed_at(mesh, params):
        runner = Runner(estimator, key, drawn_at(params := as_params(params)), args)
        given = runner.draws._replace(params=None)
        opt_state = optimizer.init(params) if opt_state is None else opt_state
        start = Progress(params, opt_state, np.int32(0) + first, np.True_)
        if mesh is not None and not (runner.traced or any_traced(start)):
            given, start = replicated((given, start), mesh)
        task, start = make_task(given, start, optimizer, monitor, count, mesh)
        # No gradient is known yet, so any direction serves as the hint.
        test = functools.partial(runner.test, runner.draws.params, min(steps * count, _MOST_TESTED))
        if runner.traced or any_traced((task, start)):
            start = start if (sound := test()) is None else start._replace(ok=sound)
            return in_one_scan(task, start, steps=steps)
        return in_slices(
            task, start, steps, mesh, test, Averaged(functools.partial(estimator), count, None)
        )
