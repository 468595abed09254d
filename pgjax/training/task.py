"""A numbered step of training that keeps the last good state, and a `scan` of such steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from pgjax._core.compiling import Jit
from pgjax._core.tracing import Traced, trace
from pgjax.arguments import Estimator, PyTree, as_floating
from pgjax.draws import Draws, Reading
from pgjax.engine.averaged import Averaged
from pgjax.failure import is_finite, nan_unless
from pgjax.training.run import Run
from pgjax.training.step import ascend


class Progress(NamedTuple):
    """The last good state, and the number of the step that follows it."""

    params: PyTree
    opt_state: PyTree
    step: Any
    ok: Any


class Task(NamedTuple):
    traced_step: Traced
    draws: Draws  # With no params.

    def step(self, now: Progress) -> tuple[Progress, PyTree]:
        """Returns what follows, and the record of this step."""
        return self.traced_step(self.draws, now)

    @property
    def record(self) -> PyTree:
        """The shapes of a step's record."""
        return self.traced_step.shapes[1]


def make_task(
    draws: Draws,
    start: Progress,
    optimizer: optax.GradientTransformation,
    monitor: Callable[[PyTree], PyTree] | None,
    count: int,
    mesh: Mesh | None,
) -> tuple[Task, Progress]:
    """Also gives `start` the types that it has after a step, so that resuming compiles nothing."""

    def step(draws: Draws, now: Progress) -> tuple[Progress, PyTree]:
        reading, key, _, args = draws
        # A runner leaves out the test of a reading, but not of one that is its draw.
        estimator: Estimator = Averaged(Reading(reading), count, mesh) if count > 1 else reading
        params, opt_state, value, ok = ascend(
            estimator, optimizer, jax.random.fold_in(key, now.step), *now[:2], args
        )
        if jax.tree.structure(opt_state) != jax.tree.structure(now.opt_state):  # type: ignore[operator]
            raise ValueError(
                "The optimiser's state changes its structure in a step, as that of optax.monitor "
                "does in its first. Take that step with make_step, and pass its opt_state to train."
            )
        # A masked logit may stay at −∞, but nothing may become infinite or NaN.
        moved = jax.tree.map(lambda new, old: jnp.where(new == old, 0, new), params, now.params)
        ok &= is_finite(None, moved)
        stepped = Progress(params, opt_state, now.step + 1, ok)
        after = optax.tree.where(ok, stepped, now._replace(ok=ok))
        record = (value, None if monitor is None else monitor(now.params))
        return after, nan_unless(ok, jax.tree.map(as_floating, record))

    def typed(x: Any, like: Any) -> Any:
        kind = jax.typeof(x)
        return jnp.asarray(x, like.dtype) if kind.weak_type or kind.dtype != like.dtype else x

    name = "The optimiser or the monitor"
    start = jax.tree.map(lambda x: typed(x, jax.typeof(x)), start)
    traced = trace(name, step, draws, start)
    settled = jax.tree.map(typed, start, traced.shapes[0])
    if any(x is not y for x, y in zip(*map(jax.tree.leaves, (start, settled)), strict=True)):
        traced = trace(name, step, draws, settled)
    return Task(traced, draws), settled


@Jit
def in_one_scan(task: Task, start: Progress, *, steps: int) -> Run:
    def skip(now: Progress) -> tuple[Progress, PyTree]:
        return now, jax.tree.map(lambda x: jnp.full_like(x, jnp.nan), task.record)

    # A failure may have taken long to find, so no draw is made after one.
    last, records = jax.lax.scan(
        lambda now, _: jax.lax.cond(now.ok, task.step, skip, now), start, length=steps
    )
    return Run(nan_unless(last.ok, last.params), last.opt_state, records[0], records[1], last.step)
