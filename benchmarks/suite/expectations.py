"""The other one-step estimators and the means along chains, each beside handwritten JAX.

The handwritten code is jitted, takes as many samples or steps, and gives no standard error.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import pgjax
from benchmarks.suite.case import Answer, Case, Contest, Peer, Side, gradient
from benchmarks.suite.gaussian import cost, gaussian

Pair = tuple[Side, Callable[[jax.Array], Any]]
DRAWS = 8


def estimating(estimator: Any, params: Any) -> Side:
    return Side(lambda key: pgjax.estimate(estimator, key, params, draws=DRAWS), gradient)


def mean(result: pgjax.Mean) -> Answer:
    return Answer(result.value, result.stderr)


def by_hand(loss: Callable[..., jax.Array], params: Any) -> Callable[[jax.Array], Any]:
    return functools.partial(jax.jit(jax.grad(loss)), params)


def pathwise(dimensions: int) -> Pair:
    def loss(params: Any, key: jax.Array) -> jax.Array:
        z = jax.random.normal(key, (1024 * DRAWS, dimensions))
        return jax.vmap(cost)(params[0] + jnp.exp(params[1]) * z).mean()

    params = (jnp.zeros(dimensions),) * 2
    return estimating(pgjax.pathwise(lambda p, x: cost(x), gaussian), params), by_hand(loss, params)


def measure_valued(dimensions: int) -> Pair:
    def by_measures(params: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        keys, shape, scale = (
            jax.random.split(key, 4),
            (1024 * DRAWS, dimensions),
            jnp.exp(params[1]),
        )
        x = params[0] + scale * jax.random.normal(keys[0], shape)

        def replaced(z: jax.Array) -> jax.Array:
            y = jnp.where(
                jnp.eye(dimensions, dtype=bool), (params[0] + scale * z)[:, None], x[:, None]
            )
            return jax.vmap(jax.vmap(cost))(y).mean(0)

        r = jax.random.rayleigh(keys[1], 1.0, shape)
        m = jax.random.double_sided_maxwell(keys[2], 0, 1, shape)
        by_loc = (replaced(r) - replaced(-r)) / (scale * (2 * np.pi) ** 0.5)
        return by_loc, replaced(m) - replaced(m * jax.random.uniform(keys[3], shape))

    params = (jnp.zeros(dimensions),) * 2
    estimator = pgjax.measure_valued(lambda p, x: cost(x), gaussian)
    return estimating(estimator, params), functools.partial(jax.jit(by_measures), params)


def scored(name: str, shape: tuple[int, ...]) -> Pair:
    import distrax

    params, theirs = jnp.zeros(shape), getattr(distrax, name)
    theirs = functools.partial(theirs, scale=1.0) if name == "Laplace" else theirs
    family = getattr(pgjax, name, theirs)

    def f(x: jax.Array) -> jax.Array:
        return jnp.sin(x.sum() / 7)

    def loss(params: jax.Array, key: jax.Array) -> jax.Array:
        x = jax.lax.stop_gradient(theirs(params).sample(seed=key, sample_shape=1024 * DRAWS))
        values = jax.vmap(f)(x)
        return jnp.mean((values - values.mean()) * theirs(params).log_prob(x).sum(1))

    estimator = pgjax.score_function(lambda p, x: f(x), family)
    return estimating(estimator, params), by_hand(loss, params)


def latent_step(samples: int) -> Pair:
    """One draw for 64 rows of 784 pixels, with 32 binary latents and linear maps."""
    import distrax

    data = jax.random.bernoulli(jax.random.key(0), 0.5, (64, 784)).astype(float)
    params = {"encoder": jnp.zeros((784, 32)), "decoder": jnp.full((32, 784), 0.01)}

    def fit(params: Any, x: jax.Array) -> jax.Array:
        return -((x @ params["decoder"] - data) ** 2).sum(-1)

    def loss(params: Any, key: jax.Array) -> jax.Array:
        q = distrax.Bernoulli(data @ params["encoder"])
        x = q.sample(seed=key, sample_shape=samples)
        values = jax.vmap(fit, (None, 0))(params, x)
        weights = jax.lax.stop_gradient(values - values.mean(0)) * samples / (samples - 1)
        return (values + weights * q.log_prob(x).sum(-1)).mean(0).sum()

    estimator = pgjax.score_function(
        fit, lambda params: pgjax.Bernoulli(data @ params["encoder"]), samples=samples
    )
    return Side(lambda key: estimator(key, params)[1]), by_hand(loss, params)


def iid_mean(draws: int) -> Pair:
    def sample(key: jax.Array) -> jax.Array:
        return jnp.sum(jax.random.uniform(key, (2,)) ** 2) < 1

    peer = jax.jit(lambda key: jax.vmap(sample)(jax.random.split(key, draws)).mean())
    return Side(lambda key: pgjax.iid_mean(sample, key, draws=draws), mean), peer


def ergodic_mean(steps: int, chains: int) -> Pair:
    def kernel(key: jax.Array, x: jax.Array) -> jax.Array:
        return 0.9 * x + jax.random.normal(key)

    def chain(key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, steps)
        path = jax.lax.scan(lambda x, key: (kernel(key, x),) * 2, jnp.zeros(()), keys)[1]
        return jnp.square(path[steps // 2 :]).mean()

    def square(x: jax.Array) -> jax.Array:
        return x**2

    peer = jax.jit(lambda key: jax.vmap(chain)(jax.random.split(key, chains)).mean())
    size = {"steps": steps, "chains": chains}
    return Side(lambda key: pgjax.ergodic_mean(kernel, square, key, 0.0, **size), mean), peer


def gpomdp(states: int, steps: int = 1000, beta: float = 0.9) -> Pair:
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(states), (states, 4)), rng.random((states, 4))
    log_p, paid = jnp.log(transitions), jnp.asarray(rewards)

    def chain(logits: jax.Array, key: jax.Array) -> jax.Array:
        def step(state: jax.Array, key: jax.Array) -> tuple[jax.Array, Any]:
            first, second = jax.random.split(key)
            action = jax.random.categorical(first, logits[state])
            return jax.random.categorical(second, log_p[state, action]), (state, action)

        pairs = jax.lax.scan(step, jnp.int32(0), jax.random.split(key, steps))[1]
        end = jnp.zeros(())
        returns = jax.lax.scan(lambda g, r: (r + beta * g,) * 2, end, paid[pairs], reverse=True)[1]
        return jnp.mean(returns * jax.nn.log_softmax(logits)[pairs])

    def loss(logits: jax.Array, key: jax.Array) -> jax.Array:
        return jax.vmap(chain, (None, 0))(logits, jax.random.split(key, 64 * DRAWS)).mean()

    mdp = pgjax.envs.from_arrays(transitions, rewards, 0, average_reward=True)
    estimator = pgjax.gpomdp(mdp, pgjax.softmax_policy, beta=beta, steps=steps)
    return estimating(estimator, jnp.zeros((states, 4))), by_hand(loss, jnp.zeros((states, 4)))


def case(name: str, make: Callable[..., Pair], *sizes: Any) -> Case:
    def contest() -> Contest:
        ours, theirs = make(*sizes)
        return Contest(ours, peers=[Peer("handwritten", lambda: Side(theirs))])

    return Case(name, contest, needs="distrax" if make in (scored, latent_step) else None)


CASES = [
    *(case(f"`pathwise`, {n:,} Normals", pathwise, n) for n in (3, 3000)),
    *(case(f"`measure_valued`, {n} Normals", measure_valued, n) for n in (3, 50)),
    case("`score_function`, 500 Bernoullis", scored, "Bernoulli", (500,)),
    case("`score_function`, 30 × 10 categories", scored, "Categorical", (30, 10)),
    case("`score_function`, 2 × 5,000 categories", scored, "Categorical", (2, 5000)),
    case("`score_function`, 200 of distrax's Laplace", scored, "Laplace", (200,)),
    *(case(f"a minibatch, one draw of {n} samples", latent_step, n) for n in (4, 256)),
    *(case(f"`iid_mean`, {n:,} draws", iid_mean, n) for n in (10**4, 10**7)),
    case("`ergodic_mean`, 64 × 20,000 steps", ergodic_mean, 20_000, 64),
    case("`ergodic_mean`, 4,096 × 1,000 steps", ergodic_mean, 1000, 4096),
    *(case(f"`gpomdp`, {n} states", gpomdp, n) for n in (5, 200)),
]
