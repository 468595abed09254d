"""One test of what a sampled derivative assumes: it must add up to the change in the value.

Let h(θ) be a sample's value, with its noise held fixed, and D(θ) = ∇h + (h − b) ∇ log q its
estimate of ∇ E[h]. Along a short step Δ, the *witness*

    w = h(θ + Δ) − h(θ) − ∫₀¹ D(θ + tΔ) · Δ dt

has mean zero if that estimate is unbiased. It has not if f jumps, if a sampler wraps, rounds or
disagrees with its density, or if a support moves. Nothing needs to be known of the cause.

Batches are drawn while the mean looks other than zero. It is a fault only if it still does after
many, by more than a few unseen samples could explain, so heavy tails raise no alarm.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import optax

from pgjax import hashing
from pgjax._core.tracing import primitives
from pgjax.arguments import PyTree
from pgjax.backend import room
from pgjax.batching import one_at_a_time
from pgjax.derivatives import uneven
from pgjax.estimators.leave_one_out import centred_mean, others_mean

_SHARE = 128  # A test draws one sample for so many of the estimate's.
_LAST_BATCH = 1024
_SUSPICIOUS, _CERTAIN = 2.5, 6.0  # Standard errors.
_UNSEEN = 30  # Samples as large as any seen.
_STEP = 0.25  # Of the spread of the samples, and at most of the size of params.
_HARMLESS = 0.005  # Of the mean change in h.
_STREAM = 2**31  # No draw has this number.


class Observed(NamedTuple):
    """Arrays with a row for each sample."""

    values: jax.Array  # [samples, statistics]: h
    log_probs: jax.Array | None = None  # [samples], if they are scored.
    positions: jax.Array | None = None  # [samples, variables], if they move with params.


Observe: TypeAlias = Callable[[PyTree, jax.Array], Observed]
"""Of params near those of the estimate, and a key for each sample."""


class Doubt(Protocol):
    """Something that an estimator assumes, and that its program does not show. It is a pytree."""

    @property
    def cause(self) -> str: ...

    def observer(self, params: PyTree, args: PyTree, key: jax.Array) -> Observe: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Witness:
    """The `Test` of an estimator's doubts."""

    doubts: list[Doubt]
    samples: int = dataclasses.field(metadata={"static": True})  # In a draw.
    size: int = dataclasses.field(metadata={"static": True})  # The largest array of one sample.

    @property
    def forward(self) -> bool:
        """Whether its functions allow forward-mode derivatives."""
        return "custom_vjp_call" not in primitives(self.doubts)

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(doubt.cause for doubt in self.doubts)

    @property
    def batch(self) -> int:
        return max(min(room() // 8 // self.size, room() // 32), min(16, 2**22 // self.size), 2)

    def faults(
        self, key: jax.Array, params: PyTree, args: PyTree, grad: PyTree, draws: jax.Array
    ) -> jax.Array:
        batches = draws.astype(jnp.float32) * (self.samples / self.batch)
        # Cheap samples are tested more, so that a bias of a few standard errors shows.
        cheap = jnp.minimum(batches / 4, room() / 2 / (self.batch * self.size))
        inputs = jax.lax.stop_gradient((self, key, params, args, grad))
        return _faults(*inputs, jnp.maximum(batches / _SHARE, cheap), batches)

    def now_and_then(self, key: jax.Array, params: PyTree, args: PyTree, grad: PyTree) -> jax.Array:
        chance = max(self.samples / (_SHARE * self.batch), 1 / 1024)
        due = jax.random.uniform(jax.random.fold_in(key, _STREAM + 1)) < chance
        inputs, batches = jax.lax.stop_gradient((self, key, params, args, grad)), max(chance, 1)
        return one_at_a_time(  # Under vmap, a `cond` would test every key.
            lambda: jax.lax.cond(
                due,
                lambda: _faults(*inputs, batches, batches),
                lambda: jnp.zeros(len(self.doubts), bool),
            )
        )


def _faults(
    test: Witness, key: jax.Array, params: PyTree, args: PyTree, grad: PyTree, *batches: Any
) -> jax.Array:
    key = jax.random.fold_in(key, _STREAM)
    line, seed = (params, _direction(params, grad)), hashing.seed_of(key)
    observers = [jax.jit(doubt.observer(params, args, key)) for doubt in test.doubts]
    rates, batch = _forward_rates, test.batch
    if not test.forward:  # Each sample then has a gradient of its own.
        rates, batch = _reverse_rates, max(min(batch, 2**24 // optax.tree.size(params)), 2)
    return jnp.stack(
        [_fails(functools.partial(rates, x), seed, *line, batch, *batches) for x in observers]
    )


_Rates: TypeAlias = Callable[[PyTree, PyTree, jax.Array], tuple[Observed, Observed]]
"""`(params, direction, keys)` -> what is observed, and its derivative in that direction."""


def _forward_rates(observe: Observe, params: PyTree, direction: PyTree, keys: jax.Array) -> Any:
    return jax.jvp(lambda params: observe(params, keys), (params,), (direction,))


def _reverse_rates(observe: Observe, params: PyTree, direction: PyTree, keys: jax.Array) -> Any:
    def one(t: jax.Array, key: jax.Array) -> tuple[Observed, Observed]:
        moved = jax.tree.map(lambda x, u: x + t.astype(x.dtype) * u, params, direction)
        seen = jax.tree.map(lambda x: x[0], observe(moved, key[None])._replace(positions=None))
        return seen, seen

    return jax.vmap(jax.jacrev(one, has_aux=True), (None, 0))(jnp.zeros(()), keys)[::-1]


class _Sums(NamedTuple):
    """Over the samples so far, for each statistic."""

    witness: jax.Array
    squares: jax.Array
    change: jax.Array  # |h(θ + Δ) − h(θ)|, or the integral if that is larger.
    size: jax.Array  # |h|
    quadrature: jax.Array  # Simpson's rule less the trapezoid's, which bounds its error.
    samples: jax.Array


class _State(NamedTuple):
    batches: jax.Array
    step: jax.Array  # The first batch takes none, and only finds how long one should be.
    longest: jax.Array
    sums: _Sums
    reach: jax.Array  # The most that one more sample might add to the witness.

    @property
    def stderr(self) -> jax.Array:
        """That of Σ w."""
        witness, squares, *_, samples = self.sums
        return jnp.sqrt(jnp.maximum(squares - witness**2 / jnp.maximum(samples, 1), 0))

    def excess(self, deviations: float) -> jax.Array:
        """By how much Σ w exceeds so many standard errors, and all that is of no account."""
        witness, _, change, size, quadrature, _ = self.sums
        harmless = _HARMLESS * change + 16 * jnp.finfo(size.dtype).eps * size + jnp.abs(quadrature)
        return jnp.abs(witness) - harmless - deviations * self.stderr


def _fails(
    rates: _Rates,
    seed: jax.Array,
    params: PyTree,
    direction: PyTree,
    batch: int,
    least: jax.Array,
    enough: jax.Array,
) -> jax.Array:
    """Draws `least` batches, or up to `enough` while a jump could hide in the noise."""

    def add_batch(state: _State) -> _State:
        keys = hashing.random_keys(seed, state.batches, (batch,))
        sums, reach, speed = _along_step(rates, params, direction, keys, state.step)
        finite = jnp.isfinite(jnp.stack([*sums, reach])).all()  # Or the step has gone too far.
        counts, longest = finite & (state.step > 0), state.longest / jnp.where(finite, 1, 4)
        return _State(
            state.batches + 1,
            jnp.fmin(_STEP / speed, longest).astype(longest.dtype),
            longest,
            jax.tree.map(lambda a, b: a + jnp.where(counts, b, 0), state.sums, sums),
            jnp.maximum(state.reach, jnp.where(counts, reach, 0)),
        )

    def undecided(state: _State) -> jax.Array:
        done = (state.batches - 1).astype(jnp.float32)
        # Without a score, a continuous h leaves little noise.
        noisy = (not scored) & (state.stderr >= 2 * _HARMLESS * state.sums.change).any()
        suspicious = (state.excess(_SUSPICIOUS) > 0).any()
        wanted = (done < least) | (noisy & (done < jnp.maximum(enough, 64))) | suspicious
        return wanted & (done < _LAST_BATCH) & ~faulty(state)

    def faulty(state: _State) -> jax.Array:
        # A steep but continuous h looks like a jump until a sample lands on the slope.
        late = state.batches > (_LAST_BATCH // 16 if scored else _LAST_BATCH)
        return late & (state.excess(_CERTAIN) > _UNSEEN * state.reach).any()

    any_keys = hashing.random_keys(seed, jnp.int32(0), (batch,))
    like = jax.eval_shape(lambda: rates(params, direction, any_keys)[0])
    scored = like.log_probs is not None
    zero = jnp.zeros(like.values.shape[1] + scored, like.values.dtype)
    start = _State(jnp.int32(0), zero[0], zero[0] + _STEP, _Sums(*[zero] * 6), zero)
    return faulty(jax.lax.while_loop(undecided, add_batch, start))


def _direction(params: PyTree, grad: PyTree) -> PyTree:
    """Away from 0, and from 1 too, so that a rate or a probability stays one.

    Entries that go uphill move further, or small biases of either sign might cancel.
    """

    def inward(x: jax.Array, weights: jax.Array) -> jax.Array:
        down, length = (x < 0) | ((x > 0.5) & (x <= 1)), jnp.maximum(jnp.abs(x), 1) * weights / 3
        return jnp.where(jnp.isfinite(x), jnp.where(down, -length, length), 0)

    direction = jax.tree.map(inward, params, uneven(params))
    uphill = jax.tree.map(lambda u, g: jnp.where(u > 0, g > 0, g < 0), direction, grad)
    some = jnp.array([x.any() for x in jax.tree.leaves(uphill)]).any()
    return jax.tree.map(lambda u, up: jnp.where(some & ~up, u / 3, u), direction, uphill)


def _along_step(
    observe: _Rates, params: PyTree, direction: PyTree, keys: jax.Array, step: jax.Array
) -> tuple[_Sums, jax.Array, jax.Array]:
    """One batch's sums and reach, and how many spreads its samples move in a step of 1."""

    def displacement(x: jax.Array, u: jax.Array) -> jax.Array:
        """The direction of the step as it is rounded."""
        length = step.astype(x.dtype)
        moved = jax.lax.optimization_barrier(x + length * u) - x
        return jnp.where((step > 0) & (u != 0), moved / length, u)

    def at(t: jax.Array) -> tuple[Observed, Observed]:
        moved = jax.tree.map(lambda x, u: x + (t * step).astype(x.dtype) * u, params, direction)
        return observe(moved, direction, keys)

    direction = jax.tree.map(displacement, params, direction)
    seen, rates = jax.vmap(at)(jnp.array([0, 0.5, 1], step.dtype))
    h, slopes = seen.values, rates.values  # [3, samples, statistics]
    speeds, unseen = [_speed(h[0], slopes[0])], jnp.ptp(h[0], 0)
    if rates.log_probs is not None:
        scores = rates.log_probs[..., None].astype(h.dtype)
        slopes += (h - jax.vmap(others_mean)(h)) * scores
        speeds.append(jnp.abs(scores[0]).mean())
        # A last statistic is h = 1 with no baseline: the mean of the score is zero.
        h, slopes = jnp.dstack([h, jnp.ones_like(scores)]), jnp.dstack([slopes, scores])
        unseen = jnp.ones_like(h[0, 0])  # The statistics of scored samples are of this size.
    if seen.positions is not None and rates.positions is not None:
        speeds.append(_speed(seen.positions[0], rates.positions[0]))

    change = h[2] - h[0]
    simpson = step * (slopes[0] + 4 * slopes[1] + slopes[2]) / 6
    w, trapezoid = change - simpson, step * (slopes[0] + slopes[2]) / 2
    size = jnp.maximum(jnp.abs(change), jnp.abs(simpson))
    terms = w, w**2, size, jnp.abs(h[0]), simpson - trapezoid, jnp.ones_like(w)
    reach = jnp.maximum(jnp.abs(w).max(0), unseen)
    return _Sums(*(x.sum(0) for x in terms)), reach, jnp.array(speeds, step.dtype).max()


def _speed(x: jax.Array, rates: jax.Array) -> jax.Array:
    """The most that a column moves, as a share of its spread."""
    spread = jnp.abs(x - centred_mean(x)[None]).mean(0)
    return jnp.where(spread > 0, jnp.abs(rates).mean(0) / spread, 0).max()


def columns(samples: PyTree) -> jax.Array:
    """Samples along axis 0, as [samples, variables]."""
    leaves = jax.tree.leaves(samples)
    return jnp.concatenate([x.reshape(len(x), -1).astype(float) for x in leaves], axis=1)
