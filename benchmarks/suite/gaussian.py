"""`score_function`, through `estimate`, against optax 0.2.6 and a handwritten surrogate.

Each takes 8,192 samples of a diagonal Gaussian, with the cost Σ (x − 1)².
"""

import functools

import jax
import jax.numpy as jnp

import pgjax
from benchmarks import peers
from benchmarks.peers import Params
from benchmarks.suite.case import Answer, Case, Contest, Peer, Side, gradient
from benchmarks.timing import first_and_warm
from pgjax.backend import on_cpu, room
from pgjax.estimators.one_step.noise import Independent
from pgjax.hashing import seed_of

SAMPLES, DRAWS = 1024, 8
TARGETS = {1: (1, 1), 100: (3, None), 1000: (3, 150), 10_000: (3, None)}  # Surrogate, and optax.
MOST_FOR_OPTAX = 1000  # Its Jacobians take samples × dimensions² operations.


def cost(x: jax.Array) -> jax.Array:
    return jnp.sum((x - 1) ** 2)


def gaussian(params: Params) -> pgjax.Normal:
    return pgjax.Normal(params[0], jnp.exp(params[1]))


def normals_alone(dimensions: int) -> float:
    """The seconds for pgjax's normals alone, in chunks for the cache, on the same threads."""
    chunks = Independent.divide(SAMPLES, max(room() // dimensions, 32), crossed=True)

    def draw(key: jax.Array, unused: jax.Array) -> tuple[jax.Array, jax.Array]:
        def chunk(index: jax.Array) -> jax.Array:
            z = Independent(seed_of(key), index, chunks).normals(dimensions, jnp.float32)
            return z[-1, -1] if on_cpu() else z.sum()  # A CPU has made them all by now.

        indices = jnp.arange(chunks.number)
        return (
            jax.lax.map(chunk, indices).sum() if len(indices) > 1 else chunk(indices[0])
        ), unused

    key, zero = jax.random.key(0), jnp.zeros(())
    return first_and_warm(lambda: pgjax.estimate(draw, key, zero, draws=DRAWS).value)[1]


def contest(dimensions: int) -> Contest:
    params = (jnp.linspace(-0.5, 0.5, dimensions), jnp.linspace(-1, 0, dimensions))
    estimator = pgjax.score_function(lambda params, x: cost(x), gaussian, samples=SAMPLES)
    ours = functools.partial(pgjax.estimate, estimator, draws=DRAWS)
    ours = jax.jit(ours) if dimensions == 1 else ours  # type: ignore[assignment]

    def surrogate() -> Side:
        theirs = peers.surrogate(cost, SAMPLES * DRAWS)
        return Side(lambda key: theirs(key, params))

    def old_optax() -> Side:
        theirs = peers.old_optax(cost, SAMPLES * DRAWS)
        return Side(lambda key: theirs(key, params), Answer._make)

    rivals = [
        Peer("surrogate", surrogate, TARGETS[dimensions][0]),
        Peer("optax 0.2.6", old_optax, TARGETS[dimensions][1], "optax.monte_carlo"),
    ]
    return Contest(
        Side(lambda key: ours(key, params), gradient),
        (2 * (params[0] - 1), 2 * jnp.exp(2 * params[1])),
        rivals[: 1 + (dimensions <= MOST_FOR_OPTAX)],
        limit=lambda: normals_alone(dimensions),
    )


CASES = [
    Case(f"`score_function`, {n:,}-D Normal", functools.partial(contest, n), quick=n == 1000)
    for n in TARGETS
]
