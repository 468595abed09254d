"""A numbered step of training that keeps the last good state, and a `scan` of such steps."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from pgjax.arguments import PyTree, any_traced, as_floating
from pgjax.draws import Draws
from pgjax.failure import is_finite, nan_unless
from pgjax.training.run import Run
from pgjax.training.step import ascend


class Progress(NamedTuple):
    """The last good state, and the number of the step that follows it."""

    params: PyTree
    opt_state: PyTree
    step: Any
    ok: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    draws: Draws
    monitor: Callable[[PyTree], PyTree] | None
    optimizer: optax.GradientTransformation = dataclasses.field(metadata={"static": True})

    @jax.jit
    def step(self, now: Progress) -> tuple[Progress, PyTree]:
        """Returns what follows, and the record of this step."""
        estimator, key, _, args = self.draws
        params, opt_state, value, ok = ascend(
            estimator, self.optimizer, jax.random.fold_in(key, now.step), *now[:2], args
        )
        # A masked logit may stay at −∞, but nothing may become infinite or NaN.
        moved = jax.tree.map(lambda new, old: jnp.where(new == old, 0, new), params, now.params)
        ok &= is_finite(None, moved)
        stepped = Progress(params, opt_state, now.step + 1, ok)
        after = optax.tree.where(ok, stepped, now._replace(ok=ok))
        record = (value, None if self.monitor is None else self.monitor(now.params))
        return after, nan_unless(ok, jax.tree.map(as_floating, record))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Survey:
    record: PyTree  # Its shapes.
    closes_over_tracers: bool


@jax.jit
def begin(task: Task, start: Progress) -> tuple[Progress, Survey]:
    """Gives `start` the types that it has after a step, so that every slice is one program."""
    start = jax.tree.map(lambda x: x.astype(x.dtype), start)
    program, (after, record) = jax.make_jaxpr(Task.step, return_shape=True)(task, start)
    start = jax.tree.map(lambda x, like: x.astype(like.dtype), start, after)
    return start, Survey(record, any_traced(program.consts))


@functools.partial(jax.jit, static_argnames="steps")
def in_one_scan(task: Task, start: Progress, steps: int) -> Run:
    def skip(now: Progress) -> tuple[Progress, PyTree]:
        return now, jax.tree.map(
            lambda x: jnp.full_like(x, jnp.nan), jax.eval_shape(task.step, now)[1]
        )

    # A failure may have taken long to find, so no draw is made after one.
    last, records = jax.lax.scan(
        lambda now, _: jax.lax.cond(now.ok, task.step, skip, now), start, length=steps
    )
    return Run(nan_unless(last.ok, last.params), last.opt_state, records[0], records[1], last.step)
