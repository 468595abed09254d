"""How an estimator's draws are batched and compiled, worked out once for each shape of input."""

import dataclasses
import math
import time
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgjax import jaxprs
from pgjax.arguments import PyTree, any_traced
from pgjax.backend import on_cpu, power_of_two_below, room
from pgjax.draws import Draws
from pgjax.engine.batching import NO_FAILURE, Tally, accumulate
from pgjax.engine.moments import no_moments

_SLICE_SECONDS = 0.1
# Each core already has draws of its own, so splitting single operations among them only adds waits.
_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


@dataclasses.dataclass
class Program:
    """A compiled `accumulate`, run in slices so brief that progress shows and Ctrl-C is prompt.

    The tally passes from slice to slice, so their lengths have no effect on the result.
    """

    compiled: Callable[..., Tally]
    width: int
    batches: int = 1  # In a slice, going by the pace of the last.

    def run_slice(self, draws: Draws, tally: Tally, start: int, stop: int) -> tuple[Tally, int]:
        """Adds some of draws [start, stop), and returns the first that it left."""
        batches = min(self.batches, math.ceil((stop - start) / self.width))
        began, end = time.perf_counter(), min(start + batches * self.width, stop)
        tally = self.compiled(draws, tally, np.int32(start), np.int32(end))
        tally.failure.block_until_ready()
        self.batches = math.ceil(batches * _SLICE_SECONDS / (time.perf_counter() - began))
        return tally, end


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """What tracing a draw tells, and the programs compiled since."""

    shapes: PyTree  # Of a draw.
    most_at_once: int  # A power of two.
    most_in_a_moment: int  # So many draws take less time than handing them to threads.
    closes_over_tracers: bool
    programs: dict[Hashable, Program] = dataclasses.field(default_factory=dict)

    def width(self, count: int) -> int:
        """How many of `count` draws to batch. With so few sizes, a new count seldom compiles."""
        steps = (count >= 4096) if on_cpu() else (count > 32) + (count >= 2**14)
        return min(self.most_at_once, 32 ** (1 + steps))

    @jax.jit
    def empty(self) -> Tally:
        """The tally of no draws."""
        return Tally(no_moments(self.shapes), jnp.int32(NO_FAILURE))

    def program(self, draws: Draws, empty: Tally, width: int) -> Program:
        """`accumulate`, compiled under this thread's JAX settings, for any thread to run."""
        arrays = jax.tree.leaves((draws.estimator, draws.params, draws.args))
        # A key's sharding is slow to read.
        places = (frozenset(draws.key.devices()), *(x.sharding for x in arrays))
        key = (width, jax.tree.structure(empty), *places)
        if key not in self.programs:
            zero = np.int32(0)
            lowered = accumulate.lower(draws, empty, zero, zero, width)
            self.programs[key] = Program(lowered.compile(_OPTIONS), width)
        return self.programs[key]


@jax.jit
def make_plan(draws: Draws) -> Plan:
    """Being jitted, it runs once for each shape of input."""
    # A draw runs on one device, wherever its inputs lie now.
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        plain = jax.tree.map(_unplaced, draws)
        program, shapes = jax.make_jaxpr(Draws.__call__, return_shape=True)(plain, np.int32(0))
    names = {equation.primitive.name for equation in jaxprs.nested(program.eqns)}
    largest, calls_back = jaxprs.largest(program.eqns), bool(jaxprs.callbacks(program.jaxpr))
    # A batched while_loop waits for its slowest draw, and a callback may not be batched at all.
    alone = calls_back or ("while" in names and on_cpu())
    # Past a quarter of the cache, a wider batch saves nothing and wastes more when it is not full.
    batch = room() // 4 if on_cpu() else room()
    return Plan(
        shapes,
        most_at_once=1 if alone else power_of_two_below(batch // largest),
        most_in_a_moment=0 if calls_back or names & {"while", "scan"} else 4 * room() // largest,
        closes_over_tracers=any_traced(program.consts),
    )


def _unplaced(x: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=jax.typeof(x).weak_type)
