"""How an estimator's draws are batched and compiled, worked out once for each shape of input."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax._core import jaxprs
from pgjax._core.compiling import KEPT, Jit
from pgjax._core.signatures import Signature
from pgjax._core.tracing import unplaced
from pgjax.backend import on_cpu, power_of_two_below, room
from pgjax.draws import Draws
from pgjax.engine.batching import NO_FAILURE, Tally, accumulate
from pgjax.engine.moments import no_moments

_SLICE_SECONDS = 0.1
# Each core already has draws of its own, so splitting single operations among them only adds waits.
_CPU_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_accumulate = Jit(accumulate, donate_argnums=1)


@dataclasses.dataclass
class Pace:
    batches: int = 1  # In a slice, going by the last.


class Program(NamedTuple):
    """A compiled `accumulate`, run in slices so brief that progress shows and Ctrl-C stops it.

    The tally passes from slice to slice, so their lengths have no effect on the result.
    """

    compiled: Callable[..., Tally]
    width: int
    pace: Pace

    def run_slice(self, draws: Draws, tally: Tally, start: int, stop: int) -> tuple[Tally, int]:
        """Adds some of draws [start, stop), and returns the first that it left."""
        batches = min(self.pace.batches, math.ceil((stop - start) / self.width))
        began, end = time.perf_counter(), min(start + batches * self.width, stop)
        tally = self.compiled(draws, tally, np.int32(start), np.int32(end))
        np.asarray(tally.failure)  # It waits, as `run_to_end` does.
        self.pace.batches = math.ceil(batches * _SLICE_SECONDS / (time.perf_counter() - began))
        return tally, end


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """What tracing a draw tells."""

    shapes: Signature  # Of a draw.
    most_at_once: int  # A power of two.
    most_in_a_moment: int  # So many draws take less time than handing them to threads.
    calls_out: bool  # To code that may wait for XLA's threads, or be unsafe on two of ours.
    paces: dict[int, Pace] = dataclasses.field(default_factory=dict)

    def width(self, count: int) -> int:
        """How many of `count` draws to batch. With so few sizes, a new count seldom compiles."""
        steps = (count >= 4096) if on_cpu() else (count > 32) + (count >= 2**14)
        return min(self.most_at_once, 32 ** (1 + steps))

    def program(self, draws: Draws, empty: Tally, width: int) -> Program:
        zero, options = np.int32(0), _CPU_OPTIONS if on_cpu() else None
        compiled = _accumulate.compiled(draws, empty, zero, zero, width=width, options=options)
        return Program(compiled, width, self.paces.setdefault(width, Pace()))


@Jit
def no_draws(*, shapes: Signature) -> Tally:
    return Tally(no_moments(shapes.shapes()), jnp.int32(NO_FAILURE))


@functools.lru_cache(maxsize=KEPT)
def make_plan(draws: Signature) -> Plan:
    with unplaced():
        traced = jax.make_jaxpr(Draws.__call__, return_shape=True)
        program, shapes = traced(draws.shapes(), np.int32(0))
    names = jaxprs.primitives(program.jaxpr)
    largest, calls_back = jaxprs.largest(program.eqns), bool(jaxprs.callbacks(program.jaxpr))
    # A batched while_loop waits for its slowest draw, and a callback may not be batched at all.
    alone = calls_back or ("while" in names and on_cpu())
    # Past a quarter of the cache, a wider batch saves nothing and wastes more when it is not full.
    batch = room() // 4 if on_cpu() else room()
    return Plan(
        Signature.of(shapes),
        most_at_once=1 if alone else power_of_two_below(batch // largest),
        most_in_a_moment=0 if calls_back or names & {"while", "scan"} else 4 * room() // largest,
        calls_out=calls_back or "ffi_call" in names,
    )
