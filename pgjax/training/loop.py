"""Many steps of gradient ascent, as one compiled loop."""

import dataclasses
import functools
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
from pgjax.training.step import ascend, require_optimizer


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The end of training, and a record of each step.

    Attributes:
        values: The value drawn at each step, stacked.
        history: `monitor(params)` at the params of that draw, stacked; None with no monitor.
    """

    params: PyTree
    opt_state: PyTree
    values: PyTree
    history: PyTree

    def __repr__(self) -> str:
        if any_traced(self):
            return "Run"
        curve = isinstance(self.values, jax.Array) and self.values.ndim == 1 and len(self.values)
        rows = [("values", f"{self.values[0]: .6g} … {self.values[-1]:.6g}")] if curve else []
        title = f"Run of {len(self.values):,} steps" if curve else "Run"
        return printing.table(title, rows + printing.entries("params", self.params))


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

    A step that is not finite raises a ValueError that names the cause. Under `jit` or `vmap` it
    makes the params, and the record from that step on, NaN.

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
    draws = make_draws(estimator, key, params, args)
    steps, first = as_count("steps", steps, least=0), as_count("start_step", start_step, least=0)
    opt_state = optimizer.init(draws.params) if opt_state is None else opt_state
    monitor = None if monitor is None else as_pytree(monitor)
    run, last = _train(draws, opt_state, monitor, np.int32(first), optimizer, steps)
    if not any_traced(last) and not last.ok:
        cause = cause_of_failure(Draws.__call__, draws._replace(params=last.params), last.step)
        cause = cause or "The optimiser's update is not finite. Try a smaller learning rate."
        raise ValueError(f"Step {last.step} failed. {cause}")
    return run


class _Progress(NamedTuple):
    """The last good state, and the number of the step that follows it."""

    params: PyTree
    opt_state: PyTree
    step: jax.Array
    ok: jax.Array


@functools.partial(jax.jit, static_argnames=("optimizer", "steps"))
def _train(
    draws: Draws,
    opt_state: PyTree,
    monitor: Callable[[PyTree], PyTree] | None,
    first: jax.Array,
    optimizer: optax.GradientTransformation,
    steps: int,
) -> tuple[Run, _Progress]:
    @jax.jit
    def step(now: _Progress) -> tuple[_Progress, PyTree]:
        key = jax.random.fold_in(draws.key, now.step)
        params, opt_state, value, ok = ascend(
            draws.estimator, optimizer, key, now.params, now.opt_state, draws.args
        )
        # A masked logit may stay at −∞, but nothing may become infinite or NaN.
        moved = jax.tree.map(lambda new, old: jnp.where(new == old, 0, new), params, now.params)
        ok &= is_finite(None, moved)
        stepped = _Progress(params, opt_state, now.step + 1, ok)
        after = optax.tree.where(ok, stepped, now._replace(ok=ok))
        record = (value, None if monitor is None else monitor(now.params))
        return after, nan_unless(ok, jax.tree.map(as_floating, record))

    def skip(now: _Progress) -> tuple[_Progress, PyTree]:
        return now, jax.tree.map(lambda x: jnp.full_like(x, jnp.nan), step.eval_shape(now)[1])

    # A failure may have taken long to find, so no draw is made after one.
    start = _Progress(draws.params, opt_state, first, jnp.array(True))
    last, (values, history) = jax.lax.scan(
        lambda now, _: jax.lax.cond(now.ok, step, skip, now), start, length=steps
    )
    return Run(nan_unless(last.ok, last.params), last.opt_state, values, history), last
