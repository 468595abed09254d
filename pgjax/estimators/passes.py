"""Weighting the scores of episodes of any length, in fixed memory.

The weight of a step depends on the rewards after it. A first pass runs the episodes to their ends
and finds their returns. A second goes backward over the tape. If the episodes outran the tape, it
replays the earlier stretches from the same seed, so that nothing is cut off.

What an episode has to go after a stretch is its return less what it has earned. GAE discounts that
by λ at each step, which no subtraction can undo, so its first pass takes notes on each stretch. If
it has no room for them all, it runs again from the first stretch that it had to leave out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pgjax import hashing
from pgjax.arguments import PyTree
from pgjax.estimators.collectors import Collector
from pgjax.estimators.credit import Weighting, credit, passed_back
from pgjax.estimators.rollout import Queue, Rollout, Tape, get, put
from pgjax.estimators.traps import NO_TRAP
from pgjax.sums import RunningSum

_NOTES = 128  # Stretches.

Search = Callable[[Rollout, Queue, jax.Array], jax.Array]
"""Looks for a trap that holds a queued episode, in about so many steps of work."""


class Job(NamedTuple):
    weighting: Weighting
    collector: Collector
    search: Search | None


class Totals(NamedTuple):
    """What some episodes yield."""

    returns: jax.Array  # Their sum.
    sums: PyTree  # The collector's.
    too_long: jax.Array  # Whether one outlasted max_steps.
    trap: jax.Array  # A state where one was all but certain to, or NO_TRAP.

    @property
    def failed(self) -> jax.Array:
        return self.too_long | (self.trap != NO_TRAP)


class _Progress(NamedTuple):
    """Where a pass stands."""

    queue: Queue
    earned: RunningSum  # By each episode so far.
    stretches: jax.Array


class _Passes(NamedTuple):
    now: _Progress
    origin: _Progress  # Where the first pass began.
    tape: Tape
    replaying: jax.Array
    earned: RunningSum  # By each episode in all, once the first pass has ended.
    scouted: jax.Array  # Stretches from the origin to the end, likewise.
    notes: jax.Array | None  # `passed_back` for each of those. The last joins all the rest.
    totals: Totals
    finished: jax.Array


def run_batch(rollout: Rollout, job: Job) -> Totals:
    """Samples a rollout of any size, a group at a time, and stops at the first that fails."""
    most = rollout.layout.episodes
    if rollout.layout.groups == 1:
        return _run_group(rollout, job)

    def add_group(
        carry: tuple[jax.Array, RunningSum, Totals],
    ) -> tuple[jax.Array, RunningSum, Totals]:
        done, returns, totals = carry
        size = jnp.minimum(most, rollout.size - done)
        seed = hashing.derived_seed(rollout.seed, done)
        group = _run_group(rollout._replace(seed=seed, size=size), job)
        sums = job.collector.merge(totals.sums, group.sums)
        return done + size, returns.plus(group.returns), group._replace(sums=sums)

    nothing = _no_totals(job)
    _, returns, totals = jax.lax.while_loop(
        lambda carry: (carry[0] < rollout.size) & ~carry[2].failed,
        add_group,
        (jnp.int32(0), RunningSum(nothing.returns, nothing.returns), nothing),
    )
    return totals._replace(returns=returns.value)


def _run_group(rollout: Rollout, job: Job) -> Totals:
    (weighting, collector, _), decay = job, job.weighting.gae_lambda

    def collect(tape: Tape, ahead: RunningSum, returns: RunningSum, stretch: jax.Array) -> PyTree:
        opened = credit(rollout, weighting, collector, tape, ahead, returns)
        return collector.close(opened, tape, hashing.derived_seed(rollout.seed, ~stretch))

    queue, tape = rollout.begin()
    nothing = tape.returns
    if rollout.layout.fits:  # A replay would never run, so it is not compiled.
        queue, tape = rollout.record(queue, tape)
        sums = collect(tape, nothing, tape.returns, jnp.int32(0))
        return Totals(tape.returns.value.sum(), sums, queue.cursor.too_long > 0, jnp.int32(NO_TRAP))

    # All passes are turns of one loop, so that the rollout is compiled only once.
    def turn(last: _Passes) -> _Passes:
        blank = last.tape._replace(length=jnp.int32(0), returns=nothing)
        queue, tape = rollout.record(last.now.queue, blank)
        now = _Progress(queue, last.now.earned.plus(*tape.returns), last.now.stretches + 1)
        trap = _watch_for_trap(rollout, job.search, now, wanted=~last.replaying)
        count = now.stretches - last.origin.stretches
        ends = ~last.replaying & (queue.cursor.size == 0)
        earned, scouted = optax.tree.where(ends, (now.earned, count), (last.earned, last.scouted))

        if decay is None or last.notes is None:
            ahead = nothing.plus(*earned.plus(-now.earned.high, -now.earned.low))
            notes, replays = None, scouted - 1
        else:
            line = passed_back(rollout, decay, _only_if(~last.replaying & (count > 1), tape))
            notes = _noted(last.notes, jnp.where(last.replaying, 0, count - 1), line)
            ahead = nothing.plus(_ahead(notes, count, scouted))
            replays = jnp.minimum(scouted - 1, _NOTES)

        # The first pass ends with the last stretch on the tape, so that one needs no replay.
        whole = replays == scouted - 1
        sums = collect(
            _only_if(last.replaying | (ends & whole), tape), ahead, earned, now.stretches
        )
        sums = collector.merge(last.totals.sums, sums)
        replayed = jnp.where(ends, replays == 0, last.replaying & (count == replays))
        return _Passes(
            optax.tree.where(ends, last.origin, now),
            last.origin if notes is None else optax.tree.where(replayed, now, last.origin),
            tape,
            (ends | last.replaying) & ~replayed,
            earned,
            scouted,
            notes,
            Totals(earned.value.sum(), sums, queue.cursor.too_long > 0, trap),
            replayed & whole,
        )

    zero, no = jnp.int32(0), jnp.array(False)
    careful = RunningSum(nothing.high, nothing.high)  # There may be millions of stretches.
    start = _Progress(queue, careful, zero)
    notes = None if decay is None else jnp.zeros((_NOTES + 1, 2, len(nothing.high)))
    first = _Passes(start, start, tape, no, careful, zero, notes, _no_totals(job), no)
    return jax.lax.while_loop(lambda last: ~last.finished & ~last.totals.failed, turn, first).totals


def _only_if(wanted: jax.Array, tape: Tape) -> Tape:
    return tape._replace(length=jnp.where(wanted, tape.length, 0))


def _noted(notes: jax.Array, stretch: jax.Array, line: jax.Array) -> jax.Array:
    """Row 0 is never read."""
    joined = notes[-1, 1:] * line + notes[-1] * jnp.array([[1], [0]], line.dtype)
    return put(notes, jnp.minimum(stretch, _NOTES), jnp.where(stretch > _NOTES, joined, line))


def _ahead(notes: jax.Array, first: jax.Array, end: jax.Array) -> jax.Array:
    """What each episode has to go at the start of stretch `first`."""
    end = jnp.minimum(end, _NOTES + 1)

    def earlier(done: jax.Array, later: jax.Array) -> jax.Array:
        offset, slope = get(notes, end - 1 - done)
        return offset + slope * later

    return jax.lax.fori_loop(jnp.int32(0), end - first, earlier, jnp.zeros_like(notes[0, 0]))


def _no_totals(job: Job) -> Totals:
    return Totals(jnp.zeros(()), job.collector.zero(), jnp.array(False), jnp.int32(NO_TRAP))


def _watch_for_trap(
    rollout: Rollout, search: Search | None, now: _Progress, wanted: jax.Array
) -> jax.Array:
    """Searches at doubling intervals, with no more effort than the episodes have taken so far."""
    if search is None:
        return jnp.int32(NO_TRAP)
    layout = rollout.layout
    due = (now.stretches >= 4) & (jax.lax.population_count(now.stretches) == 1)
    due &= wanted & rollout.clock.endless & now.queue.cursor.running
    effort = now.stretches.astype(jnp.float32) * (layout.tiles * layout.steps * layout.lanes)
    effort = jnp.where(due, effort, 0)  # Under vmap, `cond` searches in any case.
    return jax.lax.cond(due, lambda: search(rollout, now.queue, effort), lambda: jnp.int32(NO_TRAP))
