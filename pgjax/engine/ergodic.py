"""The ergodic theorem: a time average along a Markov chain tends to its stationary mean.

Chains are independent, so the spread of their averages gives a standard error that holds under
any autocorrelation.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from pgjax._core.compiling import Jit, run_to_end
from pgjax._core.tracing import Traced, trace
from pgjax.arguments import (
    PyTree,
    as_count,
    as_function,
    as_key,
    is_tracing,
    key_shape,
    widened,
)
from pgjax.engine import mixing
from pgjax.engine.means import Mean
from pgjax.engine.states import as_state, read_kernel
from pgjax.failure import nan_unless
from pgjax.hashing import seed_of, threefry

Kernel = Callable[[jax.Array, PyTree], PyTree]

_FEWEST_PARTS = 16  # Fewer chains are cut into stretches, which then stand in for chains.


def ergodic_mean(
    kernel: Kernel,
    f: Callable[[PyTree], PyTree],
    key: jax.Array,
    start: PyTree | Callable[[jax.Array], PyTree],
    *,
    steps: int,
    chains: int = 64,
    warmup: int | None = None,
) -> Mean:
    """Averages f along independent Markov chains, in memory that does not grow with `steps`.

    Chains that are stuck, disagree or still drift raise a ValueError. Under `jit` or `vmap` they
    make the result NaN.

    Args:
        kernel: `kernel(key, x) -> x`, one step of one chain. The state is any pytree.
        f: `f(x)`, any pytree.
        key: The source of all randomness.
        start: The first state of every chain, or a function of a key that draws one. Starts far
            apart show more surely that a chain is not ergodic.
        steps: The length of each chain, with its warm-up.
        chains: How many run side by side.
        warmup: How many steps to discard, by default half.
    """
    steps, chains = as_count("steps", steps), as_count("chains", chains)
    warmup = as_count("warmup", steps // 2 if warmup is None else warmup, least=0)
    stretches = -(-_FEWEST_PARTS // chains)
    batches = stretches * mixing.BATCHES
    if steps - warmup < batches:
        raise ValueError(
            f"With chains={chains}, a standard error needs {batches} steps after the warm-up, but "
            f"steps={steps} and warmup={warmup}."
        )
    length = (steps - warmup) // batches
    draw = as_function(start) if callable(start) else lambda key: start
    first = trace("start", lambda key: as_state(draw(key)), key_shape())
    move = read_kernel(as_function(kernel), first.shapes)
    measure = trace("f", lambda x: jax.tree.map(widened, as_function(f)(x)), move.shapes)
    inputs = move, measure, as_key(key), first, np.int32(steps - length * batches), np.int32(length)
    if is_tracing(inputs):
        return _run(*inputs, chains=chains, batches=batches)[0]
    mean, report = run_to_end(_run.compiled(*inputs, chains=chains, batches=batches), *inputs)
    mixing.require_mixed(mean.value, jax.device_get(report))
    return mean


class _Chains(NamedTuple):
    x: PyTree
    farthest: PyTree  # That each element of x has been from its start.


class _Sum(NamedTuple):
    """Kahan's: a plain float32 sum stops growing after millions of steps."""

    total: jax.Array
    lost: jax.Array

    def add(self, x: jax.Array) -> "_Sum":
        total = self.total + (x := x + self.lost)
        return _Sum(total, x - (total - self.total))


@Jit
def _run(
    move: Traced,
    measure: Traced,
    key: jax.Array,
    start: Traced,
    warmup: jax.Array,
    length: jax.Array,
    *,
    chains: int,
    batches: int,
) -> tuple[Mean, mixing.Report]:
    seed = seed_of(key)

    def keys(t: jax.Array) -> jax.Array:
        data = threefry(seed, jnp.arange(chains, dtype=jnp.uint32), t.astype(jnp.uint32))
        return jax.random.wrap_key_data(jnp.stack(data, 1), impl="threefry2x32")

    def step(t: jax.Array, x: PyTree) -> PyTree:
        return jax.vmap(move)(keys(t), x)

    def observe(x: PyTree) -> jax.Array:
        return jax.vmap(lambda x: ravel_pytree(measure(x))[0])(x)

    # Chains set off at random times, or those of a periodic kernel would share one phase and error.
    delays = jax.vmap(lambda key: jax.random.randint(key, (), 0, warmup // 4 + 1, jnp.int32))(
        keys(jnp.int32(-2))
    )

    def moved(now: _Chains, x: PyTree) -> _Chains:
        away = jax.tree.map(mixing.distance, x, starts)
        return _Chains(x, jax.tree.map(jnp.maximum, now.farthest, away))

    def warm(t: jax.Array, now: _Chains) -> _Chains:
        choose = jax.vmap(lambda go, *pair: jax.tree.map(functools.partial(jnp.where, go), *pair))
        return moved(now, choose(t >= delays, step(t, now.x), now.x))

    def batch(now: _Chains, first: jax.Array) -> tuple[_Chains, jax.Array]:
        def add(t: jax.Array, carry: tuple[_Chains, _Sum]) -> tuple[_Chains, _Sum]:
            x = step(t, carry[0].x)
            return moved(carry[0], x), carry[1].add(observe(x))

        zero = jnp.zeros_like(jax.eval_shape(observe, now.x))
        now, added = jax.lax.fori_loop(first, first + length, add, (now, _Sum(zero, zero)))
        return now, added.total / length.astype(zero.dtype)

    starts = jax.vmap(start)(keys(jnp.int32(-1)))
    starts = jax.tree.map(lambda x, like: x.astype(like.dtype), starts, move.shapes)
    now = _Chains(starts, jax.tree.map(mixing.distance, starts, starts))
    firsts = warmup + length * jnp.arange(batches, dtype=jnp.int32)
    now, means = jax.lax.scan(batch, jax.lax.fori_loop(jnp.int32(0), warmup, warm, now), firsts)
    floor = mixing.rounding_floor(observe, starts, now.x, means)
    stuck = mixing.stuck_entries(move, measure, *now)
    means = means.swapaxes(0, 1).reshape(-1, mixing.BATCHES, means.shape[-1])
    unravel = ravel_pytree(measure(jax.tree.map(lambda x: x[0], starts)))[1]
    return _summary(means, floor, stuck, unravel)


def _summary(
    means: jax.Array, floor: jax.Array, stuck: jax.Array, unravel: Callable[[jax.Array], PyTree]
) -> tuple[Mean, mixing.Report]:
    centred = means - means[:1, :1]
    value = means[0, 0] + centred.mean((0, 1))
    stderr = centred.mean(1).std(0, ddof=1) / len(means) ** 0.5
    faults = mixing.faults(centred, floor, stuck)
    value, stderr = map(unravel, nan_unless(~faults.any(), (value, stderr)))
    return Mean(value, stderr, len(means)), mixing.Report(faults, means)
