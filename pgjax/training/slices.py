"""Eager training, in slices so brief that progress shows and Ctrl-C is prompt.

One program serves any number of steps.
"""

import math
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from pgjax import printing
from pgjax._core.compiling import Jit, run_to_end
from pgjax.arguments import PyTree
from pgjax.draws import Draws
from pgjax.engine.averaged import Averaged
from pgjax.engine.devices import at_home
from pgjax.engine.runner import why_it_fails
from pgjax.training.run import Run, TrainingFailed, TrainingInterrupted
from pgjax.training.step import drawn_at
from pgjax.training.task import Progress, Task

_SLICE_SECONDS, _MESH_STEPS = 0.1, 32
_SLICE_STEPS, _SLICE_ENTRIES = 4096, 2**18  # The most that a slice records.


@Jit
def _slice(task: Task, start: Progress, count: jax.Array, *, room: int) -> tuple[Progress, PyTree]:
    def add_step(carry: tuple[Progress, PyTree]) -> tuple[Progress, PyTree]:
        now, records = carry
        after, record = task.step(now)
        return after, jax.tree.map(
            lambda xs, x: xs.at[now.step - start.step].set(x), records, record
        )

    blank = jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), task.record)
    return jax.lax.while_loop(
        lambda carry: carry[0].ok & (carry[0].step - start.step < count), add_step, (start, blank)
    )


def in_slices(
    task: Task,
    start: Progress,
    steps: int,
    mesh: Mesh | None,
    test: Callable[[], object],
    estimator: Averaged,
) -> Run:
    """`test()` raises if the start is unsound. `estimator` is replayed to explain a failure."""
    entries = sum(x.size for x in jax.tree.leaves(task.record))
    room = max(min(_SLICE_ENTRIES // (entries or 1), _SLICE_STEPS), 1)
    empty = jax.tree.map(lambda x: np.zeros((0, *x.shape), x.dtype), task.record)
    # One tuple that is replaced whole, so that Ctrl-C cannot fall between its parts.
    parts, done, count = [empty], (start, 0, 1), 1

    def so_far() -> Run:
        now, _, kept = done
        records = jax.device_put(jax.tree.map(lambda *xs: np.concatenate(xs), *parts[:kept]))
        params, opt_state = now[:2] if mesh is None else at_home(now[:2])
        return Run(params, opt_state, records[0], records[1], int(now.step))

    try:
        try:
            test()
        except ValueError as error:
            raise TrainingFailed(f"Step {start.step} failed. {error}", so_far()) from None
        with printing.progress_bar(steps, "step") as bar:
            while done[1] < steps and done[0].ok:
                inputs = task, done[0], np.int32(count := min(count, room, steps - done[1]))
                program, began = _slice.compiled(*inputs, room=room), time.perf_counter()
                after, records = run_to_end(program, *inputs)
                taken = int(after.step) - int(done[0].step)
                parts.append(jax.tree.map(lambda x, n=taken: np.asarray(x)[:n].copy(), records))
                done = after, done[1] + taken, len(parts)
                # Growth is capped, since steps get slower as episodes get longer.
                count = math.ceil(count * min(_SLICE_SECONDS / (time.perf_counter() - began), 4))
                count = count if mesh is None else _MESH_STEPS  # Processes disagree on the time.
                if taken and isinstance(values := parts[-1][0], np.ndarray) and values.ndim == 1:
                    bar.set_postfix_str(f"value {values.mean():.6g}", refresh=False)
                bar.update(taken)
        if not (last := done[0]).ok:
            cause = _cause(
                estimator, task.draws._replace(params=drawn_at(last.params)), int(last.step)
            )
            raise TrainingFailed(f"Step {last.step} failed. {cause}", so_far())
    except KeyboardInterrupt:
        raise TrainingInterrupted(f"Stopped before step {done[0].step}.", so_far()) from None
    return so_far()


def _cause(mean: Averaged, draws: Draws, step: int) -> str:
    cause = None
    if mean.draws == 1:
        cause = why_it_fails(mean.estimator, draws, step)
    else:
        key, params, args = at_home(draws[1:])
        try:
            mean(jax.random.fold_in(key, step), params, *args)
        except ValueError as error:
            cause = str(error)
    return cause or "The optimiser's update is not finite. Try a smaller learning rate."
