"""What is made of the steps on a tape, once each has its weight."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax

from pgjax import hashing
from pgjax._core import jaxprs
from pgjax.arguments import PyTree
from pgjax.backend import power_of_two_below, room
from pgjax.estimators.env_walker import NOT_TAKEN, POLICY_FAULT, Step, with_policy_fault
from pgjax.estimators.matmuls import with_fast_products
from pgjax.estimators.one_step.words import open_uniform
from pgjax.estimators.rollout import Tape
from pgjax.estimators.walker import TableWalker
from pgjax.rows import running_count, take


class Collector(Protocol):
    """A tape is opened, given its tiles in any order, and closed, which gives its sums."""

    def zero(self) -> PyTree: ...

    def merge(self, sums: PyTree, more: PyTree) -> PyTree: ...

    def open(self, tape: Tape) -> Any: ...

    def add_tile(self, opened: Any, index: jax.Array, steps: Any, weights: jax.Array) -> Any: ...

    def close(self, opened: Any, tape: Tape, seed: jax.Array) -> PyTree: ...


class TableSums(NamedTuple):
    """The total weight of each state and action."""

    walker: TableWalker

    def zero(self) -> jax.Array:
        return self.walker.zero_sums()

    def merge(self, sums: jax.Array, more: jax.Array) -> jax.Array:
        return sums + more

    def open(self, tape: Tape) -> jax.Array:
        return self.zero()

    def add_tile(
        self, opened: jax.Array, index: jax.Array, steps: jax.Array, weights: jax.Array
    ) -> jax.Array:
        return opened + self.walker.total_scores(steps, weights)

    def close(self, opened: jax.Array, tape: Tape, seed: jax.Array) -> jax.Array:
        return opened


class Collected(NamedTuple):
    result: PyTree
    status: jax.Array  # The highest of any step.


class _Packed(NamedTuple):
    """The steps that were taken, so that a network spends nothing on the padding between them."""

    places: jax.Array  # On the flattened tape.
    weights: jax.Array
    length: jax.Array
    status: jax.Array


class _Packing:
    def open(self, tape: Tape) -> _Packed:
        size = tape.steps.status.size
        return _Packed(jnp.zeros(size, jnp.int32), jnp.zeros(size), jnp.int32(0), jnp.int8(0))

    def add_tile(
        self, opened: _Packed, index: jax.Array, steps: Step, weights: jax.Array
    ) -> _Packed:
        taken = steps.status.ravel() != NOT_TAKEN
        ranks = running_count(taken)
        slots = jnp.where(taken, opened.length + ranks - 1, len(opened.places))
        places = index * len(taken) + jnp.arange(len(taken), dtype=jnp.int32)
        return _Packed(
            opened.places.at[slots].set(places, mode="drop"),
            opened.weights.at[slots].set(weights.ravel(), mode="drop"),
            opened.length + ranks[-1],
            jnp.maximum(opened.status, steps.status.max()),
        )


def _decisions(tape: Tape, places: jax.Array) -> tuple[PyTree, PyTree]:
    """The observations and choices at some places."""
    stored = tape.steps.observation, tape.steps.choice
    return jax.tree.map(lambda x: take(jax.lax.collapse(x, 0, 2), places), stored)


class _Chunks(NamedTuple):
    done: jax.Array
    edge: jax.Array  # A row to leave out of the next, or −1.
    sums: Collected


class Gradient(_Packing):
    """Σ weight ∇ score(params, observation, choice), in chunks whose activations stay in cache."""

    def __init__(
        self, score: Callable[..., jax.Array], params: PyTree, like: Step, trusted: bool
    ) -> None:
        self._trusted = trusted
        self._score, self._params = jax.vmap(score, (None, 0, 0)), params
        stacks = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), like[:2])
        program = jax.make_jaxpr(lambda *x: self._score(params, *x))(*stacks)
        widest = jaxprs.largest(jaxprs.after_inputs(program.jaxpr))
        # With fewer rows, adding up the chunks' gradients would cost more than finding them.
        self._chunk = min(max(power_of_two_below(room() // widest), 128), room() // 16)

    def zero(self) -> Collected:
        return Collected(jax.tree.map(lambda p: jnp.zeros_like(p), self._params), jnp.int8(0))

    def merge(self, sums: Collected, more: Collected) -> Collected:
        total = jax.tree.map(lambda x, y: x + y.astype(x.dtype), sums.result, more.result)
        return Collected(total, jnp.maximum(sums.status, more.status))

    def close(self, opened: _Packed, tape: Tape, seed: jax.Array) -> Collected:
        size = min(self._chunk, len(opened.places))

        def add_chunk(carry: _Chunks) -> _Chunks:
            i, edge, sums = carry
            rows = i * size + jnp.arange(size, dtype=jnp.int32)
            real = (rows < opened.length) & (rows != edge)
            rows = jnp.where(real, rows, (edge == 0).astype(jnp.int32))  # These get no weight.
            decisions = _decisions(tape, take(opened.places, rows))
            scores, pullback = jax.vjp(lambda p: self._score(p, *decisions), self._params)
            weights = jnp.where(real, take(opened.weights, rows), 0).astype(scores.dtype)
            (grad,) = with_fast_products(lambda: pullback(weights))
            status = jnp.where(jnp.isfinite(scores).all(), jnp.int8(0), jnp.int8(POLICY_FAULT))
            added = _Chunks(i + 1, jnp.int32(-1), self.merge(sums, Collected(grad, status)))
            if self._trusted:
                return added
            # One uniform in 2²³ is 0, and a library's sample may then lie on the edge of the
            # support. The chunk is scored again without it. A second is no accident, and fails.
            again = _Chunks(i, rows[jnp.isinf(scores).argmax()], sums)
            return optax.tree.where(jnp.isinf(scores).any() & (edge < 0), again, added)

        first = _Chunks(jnp.int32(0), jnp.int32(-1), self.zero())
        sums = jax.lax.while_loop(lambda x: x.done * size < opened.length, add_chunk, first).sums
        return sums._replace(status=with_policy_fault(opened.status, sums.status == POLICY_FAULT))


class Kept(NamedTuple):
    decisions: tuple[PyTree, PyTree]
    waits: jax.Array  # Exponential, at a rate of the total weight that each was drawn from.


class Reservoir(_Packing):
    """A fixed number of observations and choices, drawn from all steps in proportion to weight."""

    def __init__(self, size: int, like: Step) -> None:
        self._size, self._like = size, like

    def zero(self) -> Collected:
        blank = jax.tree.map(lambda x: jnp.zeros((self._size, *x.shape), x.dtype), self._like[:2])
        return Collected(Kept(blank, jnp.full(self._size, jnp.inf, float)), jnp.int8(0))

    def merge(self, sums: Collected, more: Collected) -> Collected:
        """The shorter of two such waits belongs to each side in proportion to its weight."""
        sooner = more.result.waits < sums.result.waits
        kept = jax.vmap(optax.tree.where)(sooner, more.result, sums.result)
        return Collected(kept, jnp.maximum(sums.status, more.status))

    def close(self, opened: _Packed, tape: Tape, seed: jax.Array) -> Collected:
        totals = jnp.cumsum(opened.weights)
        u, v = open_uniform(hashing.random_words(seed, jnp.int32(0), (2, self._size)), totals.dtype)
        evenly = (jnp.arange(self._size, dtype=u.dtype) + u) / self._size
        rows = jnp.minimum(jnp.searchsorted(totals, evenly * totals[-1]), opened.length - 1)
        decisions = _decisions(tape, take(opened.places, jnp.maximum(rows, 0)))
        waits = jnp.where(totals[-1] > 0, -jnp.log(v) / totals[-1], jnp.inf)
        return Collected(Kept(decisions, waits), opened.status)
