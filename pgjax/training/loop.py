"""Many steps of gradient ascent."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from pgjax.arguments import Estimator, PyTree, any_traced, as_count, as_pytree
from pgjax.draws import make_draws
from pgjax.engine.averaged import Averaged
from pgjax.engine.devices import as_mesh, replicated
from pgjax.training.run import Run
from pgjax.training.slices import in_slices
from pgjax.training.step import require_optimizer
from pgjax.training.task import Progress, Task, begin, in_one_scan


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
    if count > 1:
        estimator = Averaged(as_pytree(estimator), count, mesh)
    given = make_draws(estimator, key, params, args)
    opt_state = optimizer.init(given.params) if opt_state is None else opt_state
    task = Task(given._replace(params=None), monitor and as_pytree(monitor), optimizer)
    start, mesh = (
        Progress(given.params, opt_state, np.int32(0) + first, np.True_),
        mesh if count > 1 else None,
    )
    if mesh is not None and not any_traced((task, start)):
        task, start = replicated((task, start), mesh)
    start, survey = begin(task, start)
    if survey.closes_over_tracers or any_traced((task, start)):
        return in_one_scan(task, start, steps)
    return in_slices(task, start, steps, survey, mesh)
