"""Many steps of gradient ascent, as a compiled loop.

Called eagerly, the loop runs in slices so brief that progress shows and Ctrl-C is prompt. One
program serves any number of steps. Under a transformation it is a single `scan`.
"""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pgjax import printing
from pgjax.arguments import Estimator, PyTree, any_traced, as_count, as_floating, as_pytree
from pgjax.draws import Draws, make_draws
from pgjax.failure import cause_of_failure, is_finite, nan_unless
from pgjax.training.run import Run, TrainingFailed, TrainingInterrupted
from pgjax.training.step import ascend, require_optimizer

_SLICE_SECONDS = 0.1
_SLICE_STEPS, _SLICE_ENTRIES = 4096, 2**18  # The most that a slice records.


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
) -> Run:
    """Climbs J for `steps` steps, with one draw at each.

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
    """
    require_optimizer(optimizer)
    draws, steps = make_draws(estimator, key, params, args), as_count("steps", steps, least=0)
    first = start_step if any_traced(start_step) else as_count("start_step", start_step, least=0)
    opt_state = optimizer.init(draws.params) if opt_state is None else opt_state
    task = _Task(draws._replace(params=None), monitor and as_pytree(monitor), optimizer)
    start, survey = _begin(task, _Progress(draws.params, opt_state, np.int32(0) + first, np.True_))
    if survey.closes_over_tracers or any_traced((task, start)):
        return _in_one_scan(task, start, steps)
    return _in_slices(task, start, steps, survey)


class _Progress(NamedTuple):
    """The last good state, and the number of the step that follows it."""

    params: PyTree
    opt_state: PyTree
    step: Any
    ok: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Task:
    draws: Draws
    monitor: Callable[[PyTree], PyTree] | None
    optimizer: optax.GradientTransformation = dataclasses.field(metadata={"static": True})

    @jax.jit
    def step(self, now: _Progress) -> tuple[_Progress, PyTree]:
        """Returns what follows, and the record of this step."""
        estimator, key, _, args = self.draws
        params, opt_state, value, ok = ascend(
            estimator, self.optimizer, jax.random.fold_in(key, now.step), *now[:2], args
        )
        # A masked logit may stay at −∞, but nothing may become infinite or NaN.
        moved = jax.tree.map(lambda new, old: jnp.where(new == old, 0, new), params, now.params)
        ok &= is_finite(None, moved)
        stepped = _Progress(params, opt_state, now.step + 1, ok)
        after = optax.tree.where(ok, stepped, now._replace(ok=ok))
        record = (value, None if self.monitor is None else self.monitor(now.params))
        return after, nan_unless(ok, jax.tree.map(as_floating, record))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Survey:
    record: PyTree  # Its shapes.
    closes_over_tracers: bool


@jax.jit
def _begin(task: _Task, start: _Progress) -> tuple[_Progress, _Survey]:
    """Gives `start` the types that it has after a step, so that every slice is one program."""
    start = jax.tree.map(lambda x: x.astype(x.dtype), start)
    program, (after, record) = jax.make_jaxpr(_Task.step, return_shape=True)(task, start)
    start = jax.tree.map(lambda x, like: x.astype(like.dtype), start, after)
    return start, _Survey(record, any_traced(program.consts))


@functools.partial(jax.jit, static_argnames="steps")
def _in_one_scan(task: _Task, start: _Progress, steps: int) -> Run:
    def skip(now: _Progress) -> tuple[_Progress, PyTree]:
        return now, jax.tree.map(
            lambda x: jnp.full_like(x, jnp.nan), jax.eval_shape(task.step, now)[1]
        )

    # A failure may have taken long to find, so no draw is made after one.
    last, records = jax.lax.scan(
        lambda now, _: jax.lax.cond(now.ok, task.step, skip, now), start, length=steps
    )
    return Run(nan_unless(last.ok, last.params), last.opt_state, *records, last.step)


@functools.partial(jax.jit, static_argnames="room")
def _slice(task: _Task, start: _Progress, count: jax.Array, room: int) -> tuple[_Progress, PyTree]:
    def add_step(carry: tuple[_Progress, PyTree]) -> tuple[_Progress, PyTree]:
        now, records = carry
        after, record = task.step(now)
        return after, jax.tree.map(
            lambda xs, x: xs.at[now.step - start.step].set(x), records, record
        )

    like = jax.eval_shape(task.step, start)[1]
    blank = jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), like)
    return jax.lax.while_loop(
        lambda carry: carry[0].ok & (carry[0].step - start.step < count), add_step, (start, blank)
    )


def _in_slices(task: _Task, start: _Progress, steps: int, survey: _Survey) -> Run:
    entries = sum(x.size for x in jax.tree.leaves(survey.record))
    room = max(min(_SLICE_ENTRIES // (entries or 1), _SLICE_STEPS), 1)
    empty = jax.tree.map(lambda x: np.zeros((0, *x.shape), x.dtype), survey.record)
    # One tuple that is replaced whole, so that Ctrl-C cannot fall between its parts.
    parts, done, count = [empty], (start, 0, 1), 1

    def so_far() -> Run:
        now, _, kept = done
        records = jax.device_put(jax.tree.map(lambda *xs: np.concatenate(xs), *parts[:kept]))
        return Run(now.params, now.opt_state, *records, int(now.step))

    try:
        with printing.progress_bar(steps, "step") as bar:
            while done[1] < steps and done[0].ok:
                count, began = min(count, room, steps - done[1]), time.perf_counter()
                after, records = _slice(task, done[0], np.int32(count), room)
                taken = int(after.step) - int(done[0].step)
                parts.append(jax.tree.map(lambda x, n=taken: np.asarray(x)[:n].copy(), records))
                done = after, done[1] + taken, len(parts)
                # Growth is capped, since steps get slower as episodes get longer.
                count = math.ceil(count * min(_SLICE_SECONDS / (time.perf_counter() - began), 4))
                if taken and isinstance(values := parts[-1][0], np.ndarray) and values.ndim == 1:
                    bar.set_postfix_str(f"value {values.mean():.6g}", refresh=False)
                bar.update(taken)
        if not (last := done[0]).ok:
            cause = cause_of_failure(
                Draws.__call__, task.draws._replace(params=last.params), last.step
            )
            cause = cause or "The optimiser's update is not finite. Try a smaller learning rate."
            raise TrainingFailed(f"Step {last.step} failed. {cause}", so_far())
    except KeyboardInterrupt:
        raise TrainingInterrupted(f"Stopped before step {done[0].step}.", so_far()) from None
    return so_far()
