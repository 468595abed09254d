"""Making many draws: on every core when called eagerly, and in one loop under a transformation.

Draws are summed on the device in parts, which are short enough for single precision. Parts merge
in order, so the result does not depend on timing.
"""

import collections
import functools
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.arguments import any_traced
from pgjax.draws import Draws
from pgjax.engine.batching import NO_FAILURE, Tally, accumulate, batch_width
from pgjax.engine.moments import Moments, no_moments
from pgjax.failure import cause_of_failure, nan_unless

_PART_BATCHES = 1024
_SLICE_SECONDS = 0.1


class Runner:
    """Runs ranges of an estimator's draws.

    Attributes:
        traced: Whether this is inside `jit` or `vmap`, where results cannot be looked at.
        empty: The tally of no draws, which has the shapes and dtypes of any other.
    """

    def __init__(self, draws: Draws) -> None:
        program, shapes = jax.make_jaxpr(lambda: draws(np.int32(0)), return_shape=True)()
        self._draws, self._jaxpr = draws, program.jaxpr
        self.empty = Tally(no_moments(shapes), np.int32(NO_FAILURE))
        self.traced = any_traced((program.consts, jax.device_put(0)))

    def run_traced(self, count: int) -> Moments:
        """Returns the moments of draws [0, count), which are NaN if any failed."""
        width = batch_width(self._jaxpr, count)
        size = width * _PART_BATCHES

        def add_part(total: Tally, start: jax.Array) -> tuple[Tally, None]:
            empty = self.empty._replace(failure=total.failure)
            part = accumulate(self._draws, empty, start, jnp.minimum(start + size, count), width)
            return Tally(total.moments.merge(part.moments), part.failure), None

        total, _ = jax.lax.scan(add_part, self.empty, jnp.arange(0, count, size, jnp.int32))
        return Moments(total.moments.n, *nan_unless(total.failure == NO_FAILURE, total.moments[1:]))

    def run(self, start: int, stop: int, report: Callable[[int], object]) -> Moments:
        """Returns the float64 moments of draws [start, stop), and `report`s each few made."""
        width = batch_width(self._jaxpr, stop - start)
        workers = _cores() if jax.default_backend() == "cpu" else 1
        size = width * min(math.ceil((stop - start) / (width * workers)), _PART_BATCHES)
        # Compiled here, because JAX's settings belong to the calling thread.
        zero = np.int32(0)
        compiled = accumulate.lower(self._draws, self.empty, zero, zero, width).compile()
        cancelled = threading.Event()

        def run_part(first: int) -> Tally:
            # Slices grow until each takes a moment: then progress shows, and Ctrl-C is prompt.
            tally, last, length = self.empty, min(first + size, stop), width
            while first < last and tally.failure == NO_FAILURE and not cancelled.is_set():
                began, end = time.perf_counter(), min(first + length, last)
                tally = compiled(self._draws, tally, np.int32(first), np.int32(end))
                tally = tally._replace(failure=np.asarray(tally.failure))
                batches = math.ceil((end - first) / width)
                length = width * math.ceil(batches * _SLICE_SECONDS / (time.perf_counter() - began))
                report(end - first)
                first = end
            return tally

        total = self.empty.moments.on_host()
        pending: collections.deque[Future[Tally]] = collections.deque()
        try:
            for first in range(start, stop, size):
                pending.append(_pool().submit(run_part, first))
                if len(pending) > workers:  # Few are held, so memory does not grow with the draws.
                    total = total.merge(self._moments_of(pending.popleft().result()))
            for part in pending:
                total = total.merge(self._moments_of(part.result()))
        finally:
            cancelled.set()
        return total

    def _moments_of(self, tally: Tally) -> Moments:
        if tally.failure != NO_FAILURE:
            cause = cause_of_failure(Draws.__call__, self._draws, tally.failure)
            raise ValueError(f"Draw {tally.failure} failed. {cause or 'It is not finite.'}")
        return tally.moments.on_host()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores(), thread_name_prefix="pgjax")
