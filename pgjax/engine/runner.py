"""Making many draws: on every core or device, or in one call if they are few or being traced.

Draws are summed on the device in parts, which are short enough for single precision. Parts merge
in order, so the result does not depend on timing.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from pgjax import threads
from pgjax.arguments import MAX_COUNT, PyTree, any_traced
from pgjax.backend import on_cpu, power_of_two_below
from pgjax.draws import Draws
from pgjax.engine.batching import NO_FAILURE, S, Tally, accumulate
from pgjax.engine.devices import MeshProgram, accumulate_across, as_mesh, at_home, replicated
from pgjax.engine.moments import Moments
from pgjax.engine.plan import Plan, Program, make_plan
from pgjax.failure import cause_of_failure, spoiled_unless

_PART_BATCHES, _MESH_BATCHES = 1024, 128


class Runner:
    """Runs ranges of an estimator's draws.

    Attributes:
        shapes: Those of a draw, with its dtypes.
    """

    def __init__(self, draws: Draws, mesh: Mesh | None = None) -> None:
        self._draws, self._plan, self._mesh = draws, make_plan(draws), as_mesh(mesh)
        self._devices = 1 if mesh is None else mesh.size
        self.shapes = self._plan.shapes

    @functools.cached_property
    def _empty(self) -> Tally:
        return self._plan.empty()

    @property
    def traced(self) -> bool:
        """Whether this is inside `jit` or `vmap`, where results cannot be looked at."""
        return self._plan.closes_over_tracers or any_traced((self._draws, self._empty))

    def takes_one_call(self, count: int) -> bool:
        return (self._mesh is None and count <= self._plan.most_in_a_moment) or self.traced

    def run_in_one_call(self, count: int) -> tuple[PyTree, PyTree]:
        """Returns draws [0, count) as `shaped` would. If traced, a failure makes them NaN."""
        width = self._width(count)
        parts = math.ceil(count / (width * self._devices * _PART_BATCHES))
        draws = self._draws if self._mesh is None else replicated(self._draws, self._mesh)
        result, failure = _in_one_call(self._plan, draws, np.int32(count), width, parts, self._mesh)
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
            program = self._plan.program(self._draws, empty, width)
            workers = (
                threads.cores() if on_cpu() and stop - start > self._plan.most_in_a_moment else 1
            )
            size = width * min(math.ceil((stop - start) / (width * workers)), _PART_BATCHES)
        else:
            program, workers = MeshProgram(self._mesh, width), 1
            size = width * self._devices * _MESH_BATCHES
        wanted = stop  # Draws from here on are of no use, after a failure or Ctrl-C.

        def run_part(first: int, tally: Tally) -> Tally:
            nonlocal wanted
            last = min(first + size, stop)
            while first < min(last, wanted):
                tally, reached = program.run_slice(self._draws, tally, first, last)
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
            parts = _in_order(tasks, workers) if workers > 1 else (task() for task in tasks)
            return functools.reduce(lambda a, b: a.merge(b), map(summary, parts))
        finally:
            wanted = start

    def shaped(self, moments: Moments) -> tuple[PyTree, PyTree]:
        """Returns the mean and its standard error, each shaped like a draw."""
        return _shaped(self._plan, moments)

    def _width(self, count: int) -> int:
        each = math.ceil(count / self._devices)
        width = self._plan.width(each)
        # A batch that is wider than a device's share would leave other devices idle.
        return width if self._mesh is None else min(width, power_of_two_below(each))

    def _require_success(self, failure: jax.Array) -> None:
        if np.asarray(failure) != NO_FAILURE:
            cause = cause_of_failure(Draws.__call__, at_home(self._draws), failure)
            raise ValueError(f"Draw {failure} failed. {cause or 'It is not finite.'}")


@functools.partial(jax.jit, static_argnames=("width", "parts", "mesh"))
def _in_one_call(
    plan: Plan, draws: Draws, count: jax.Array, width: int, parts: int, mesh: Mesh | None
) -> tuple[tuple[PyTree, PyTree], jax.Array]:
    size = min(width * _PART_BATCHES * (1 if mesh is None else mesh.size), MAX_COUNT)
    add = accumulate if mesh is None else functools.partial(accumulate_across, mesh=mesh)

    def part(start: jax.Array, failure: jax.Array) -> Tally:
        empty = plan.empty()._replace(failure=failure)
        return add(draws, empty, start, jnp.minimum(start + size, count), width)

    def add_part(total: Tally, start: jax.Array) -> tuple[Tally, None]:
        summary, failure = part(start, total.failure)
        return Tally(total.summary.merge(summary), failure), None

    if parts == 1:
        moments, failure = part(jnp.int32(0), jnp.int32(NO_FAILURE))
    else:
        starts = jnp.arange(parts, dtype=jnp.int32) * size
        (moments, failure), _ = jax.lax.scan(add_part, plan.empty(), starts)
    return spoiled_unless(failure == NO_FAILURE, _shaped(plan, moments)), failure


@jax.jit
def _shaped(plan: Plan, moments: Moments) -> tuple[PyTree, PyTree]:
    flat = (moments.mean, moments.stderr())
    return jax.tree.map(lambda x, like: x.reshape(like.shape), flat, (plan.shapes, plan.shapes))


@jax.jit
def _copy(tally: Tally) -> Tally:
    """Each part adds to a tally of its own, in place."""
    return jax.tree.map(jnp.copy, tally)


def _in_order(tasks: Iterator[Callable[[], Tally]], ahead: int) -> Iterator[Tally]:
    """Runs tasks on threads. Unlike the executor's `map`, it holds only a few at a time."""
    pending: collections.deque[Future[Tally]] = collections.deque()
    task = next(tasks)
    for following in tasks:
        pending.append(threads.pool("draws").submit(task))
        if len(pending) > ahead:
            yield pending.popleft().result()
        task = following
    last = task()  # On this thread, which is already awake.
    yield from (future.result() for future in pending)
    yield last
