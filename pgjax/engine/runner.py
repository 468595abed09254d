"""Making many draws: on every core or device, or in one call if they are few or being traced.

Draws are summed on the device in parts, which are short enough for single precision. Parts merge
in order, so the result does not depend on timing.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from pgjax import threads
from pgjax._core.compiling import Jit, run_to_end
from pgjax._core.signatures import Signature
from pgjax.arguments import MAX_COUNT, Estimator, PyTree, is_tracing, widened
from pgjax.backend import on_cpu, power_of_two_below
from pgjax.draws import Draws, draw, make_draws
from pgjax.engine.batching import NO_FAILURE, S, Tally, accumulate
from pgjax.engine.devices import MeshProgram, accumulate_across, at_home, replicated
from pgjax.engine.moments import Moments
from pgjax.engine.plan import Program, make_plan, no_draws
from pgjax.failure import cause_of_failure, spoiled_unless

_PART_BATCHES, _MESH_BATCHES = 1024, 128
_MOST_BYTES = 2**30  # For the summaries of all threads together.


class Runner:
    """Runs ranges of an estimator's draws."""

    def __init__(
        self, estimator: Estimator, key: Any, params: PyTree, args: Any, mesh: Mesh | None = None
    ) -> None:
        self._estimator, self.draws = estimator, make_draws(estimator, key, params, args)
        self._plan, self._mesh = make_plan(Signature.of(self.draws)), mesh
        self._devices = 1 if mesh is None else mesh.size

    @property
    def shapes(self) -> PyTree:
        """Those of a draw, with its dtypes."""
        return self._plan.shapes.shapes()

    @functools.cached_property
    def _empty(self) -> Tally:
        return no_draws(shapes=self._plan.shapes)

    @functools.cached_property
    def traced(self) -> bool:
        """Whether this is inside `jit` or `vmap`, where results cannot be looked at."""
        return is_tracing(self.draws)

    def takes_one_call(self, count: int) -> bool:
        return (self._mesh is None and count <= self._plan.most_in_a_moment) or self.traced

    def test(self, grad: PyTree, count: int) -> jax.Array | None:
        """Tests what a mean of so many draws assumes. If traced, it returns whether that holds."""
        if (test := self.draws.reading.test) is None:
            return None
        inputs = self.draws, grad, np.int32(count)
        if self.traced:
            return ~_faults(*inputs).any()
        faults = np.asarray(run_to_end(_faults.compiled(*inputs), *inputs))
        if faults.any():
            raise ValueError(test.causes[faults.argmax()])
        return None

    def run_in_one_call(self, count: int) -> tuple[PyTree, PyTree]:
        """Returns draws [0, count) as `shaped` would. If traced, a failure makes them NaN."""
        width, mesh, shapes = self._width(count), self._mesh, self._plan.shapes
        parts = math.ceil(count / (width * self._devices * _PART_BATCHES))
        draws = self.draws if mesh is None else replicated(self.draws, mesh)
        result, failure = _in_one_call(
            draws, np.int32(count), shapes=shapes, width=width, parts=parts, mesh=mesh
        )
        if not isinstance(failure, jax.core.Tracer):
            self._require_success(failure)
        return result

    def run(self, start: int, stop: int, report: Callable[[int], object]) -> Moments:
        """Returns the moments of draws [start, stop), and `report`s each few made."""
        return self.summarise(self._empty.summary, start, stop, report, planned=stop - start)

    def summarise(
        self, nothing: S, start: int, stop: int, report: Callable[[int], object], *, planned: int
    ) -> S:
        """Likewise for any summary, given that of no draws. Batches suit `planned` draws in all."""
        empty, width = Tally(nothing, self._empty.failure), self._width(planned)
        program: Program | MeshProgram
        if self._mesh is None:
            program = self._plan.program(self.draws, empty, width)
            workers = self._workers(empty) if stop - start > self._plan.most_in_a_moment else 0
            size = width * min(math.ceil((stop - start) / (width * (workers or 1))), _PART_BATCHES)
        else:
            program, workers = MeshProgram(self._mesh, width), 0
            size = width * self._devices * _MESH_BATCHES
        wanted = stop  # Draws from here on are of no use, after a failure or Ctrl-C.

        def run_part(first: int, tally: Tally) -> Tally:
            nonlocal wanted
            last = min(first + size, stop)
            while first < min(last, wanted):
                tally, reached = program.run_slice(self.draws, tally, first, last)
                report(reached - first)
                first = reached
                if np.asarray(tally.failure) != NO_FAILURE:
                    wanted = min(wanted, reached)
            return tally

        def summary(tally: Tally) -> S:
            self._require_success(tally.failure)
            return tally.summary

        try:
            tasks = (functools.partial(run_part, i, _copy(empty)) for i in range(start, stop, size))
            parts = threads.in_order(tasks, workers) if workers else (task() for task in tasks)
            return functools.reduce(lambda a, b: a.merge(b), map(summary, parts))
        finally:
            wanted = start

    def shaped(self, moments: Moments) -> tuple[PyTree, PyTree]:
        """Returns the mean and its standard error, each shaped like a draw."""
        return _shaped(moments, shapes=self._plan.shapes)

    def _workers(self, empty: Tally) -> int:
        if not on_cpu() or self._plan.calls_out:
            return 1
        size = sum(x.nbytes for x in jax.tree.leaves(empty))
        return min(threads.cores(), max(_MOST_BYTES // size, 1))

    def _width(self, count: int) -> int:
        each = math.ceil(count / self._devices)
        width = self._plan.width(each)
        # A batch that is wider than a device's share would leave other devices idle.
        return width if self._mesh is None else min(width, power_of_two_below(each))

    def _require_success(self, failure: jax.Array) -> None:
        if np.asarray(failure) != NO_FAILURE:
            cause = why_it_fails(self._estimator, self.draws, int(failure))
            raise ValueError(f"Draw {failure} failed. {cause or 'It is not finite.'}")


def why_it_fails(estimator: Estimator, draws: Draws, index: int) -> str | None:
    """Makes a draw again from the estimator itself, since a reading of it holds no messages."""
    key, params, args = at_home(draws[1:])
    return cause_of_failure(
        lambda *inputs: draw(estimator, *inputs), jax.random.fold_in(key, index), params, args
    )


@Jit
def _faults(draws: Draws, grad: PyTree, count: jax.Array) -> jax.Array:
    reading, key, params, args = draws
    assert reading.test is not None
    return reading.test.faults(key, jax.tree.map(widened, params), args, grad, count)


@Jit
def _in_one_call(
    draws: Draws, count: jax.Array, *, shapes: Signature, width: int, parts: int, mesh: Mesh | None
) -> tuple[tuple[PyTree, PyTree], jax.Array]:
    size = min(width * _PART_BATCHES * (1 if mesh is None else mesh.size), MAX_COUNT)
    add: Any = accumulate if mesh is None else functools.partial(accumulate_across, mesh=mesh)

    def part(start: jax.Array, failure: jax.Array) -> Tally:
        empty = no_draws(shapes=shapes)._replace(failure=failure)
        return add(draws, empty, start, jnp.minimum(start + size, count), width=width)

    def add_part(total: Tally, start: jax.Array) -> tuple[Tally, None]:
        summary, failure = part(start, total.failure)
        return Tally(total.summary.merge(summary), failure), None

    if parts == 1:
        moments, failure = part(jnp.int32(0), jnp.int32(NO_FAILURE))
    else:
        starts = jnp.arange(parts, dtype=jnp.int32) * size
        (moments, failure), _ = jax.lax.scan(add_part, no_draws(shapes=shapes), starts)
    return spoiled_unless(failure == NO_FAILURE, _shaped(moments, shapes=shapes)), failure


@Jit
def _shaped(moments: Moments, *, shapes: Signature) -> tuple[PyTree, PyTree]:
    flat, like = (moments.mean, moments.stderr()), shapes.shapes()
    return jax.tree.map(lambda x, like: x.reshape(like.shape), flat, (like, like))


@jax.jit
def _copy(tally: Tally) -> Tally:
    """Each part adds to a tally of its own, in place."""
    return jax.tree.map(jnp.copy, tally)
