"""Times the other one-step estimators and the means along chains, each beside handwritten JAX.

The handwritten code is jitted, takes as many samples or steps, and gives no standard error.
"""

import functools
from collections.abc import Callable
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np

import pgjax
from benchmarks.one_step import cost, gaussian
from benchmarks.timing import first_and_warm, fresh_processes, machine, ms, peak_memory

Pair = tuple[Callable[[jax.Array], Any], Callable[[jax.Array], Any]]
DRAWS = 8


def estimating(estimator: Any, params: Any) -> Callable[[jax.Array], Any]:
    return lambda key: pgjax.estimate(estimator, key, params, draws=DRAWS)


def by_hand(loss: Callable[..., jax.Array], params: Any) -> Callable[[jax.Array], Any]:
    return functools.partial(jax.jit(jax.grad(loss)), params)


def pathwise(dimensions: int) -> Pair:
    def loss(params: Any, key: jax.Array) -> jax.Array:
        z = jax.random.normal(key, (1024 * DRAWS, dimensions))
        return jax.vmap(cost)(params[0] + jnp.exp(params[1]) * z).mean()

    params = (jnp.zeros(dimensions),) * 2
    return estimating(pgjax.pathwise(lambda p, x: cost(x), gaussian), params), by_hand(loss, params)


def measure_valued(dimensions: int) -> Pair:
    def gradient(params: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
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
    return estimating(estimator, params), functools.partial(jax.jit(gradient), params)


def scored(family: Any, theirs: Any, params: jax.Array) -> Pair:
    def f(x: jax.Array) -> jax.Array:
        return jnp.sin(x.sum() / 7)

    def loss(params: jax.Array, key: jax.Array) -> jax.Array:
        x = jax.lax.stop_gradient(theirs(params).sample(seed=key, sample_shape=1024 * DRAWS))
        values = jax.vmap(f)(x)
        return jnp.mean((values - values.mean()) * theirs(params).log_prob(x).sum(1))

    estimator = pgjax.score_function(lambda p, x: f(x), family)
    return estimating(estimator, params), by_hand(loss, params)


def laplace(loc: jax.Array) -> Any:
    return distrax.Laplace(loc, 1.0)


def latent_step(samples: int) -> Pair:
    """One draw for 64 rows of 784 pixels, with 32 binary latents and linear maps."""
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
    return lambda key: estimator(key, params), by_hand(loss, params)


def iid_mean(draws: int) -> Pair:
    def sample(key: jax.Array) -> jax.Array:
        return jnp.sum(jax.random.uniform(key, (2,)) ** 2) < 1

    peer = jax.jit(lambda key: jax.vmap(sample)(jax.random.split(key, draws)).mean())
    return lambda key: pgjax.iid_mean(sample, key, draws=draws), peer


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
    return lambda key: pgjax.ergodic_mean(
        kernel, square, key, 0.0, steps=steps, chains=chains
    ), peer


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


CASES: dict[str, Callable[[], Pair]] = {
    "`pathwise`, 3 dimensions": lambda: pathwise(3),
    "`pathwise`, 3,000 dimensions": lambda: pathwise(3000),
    "`measure_valued`, 3 dimensions": lambda: measure_valued(3),
    "`measure_valued`, 50 dimensions": lambda: measure_valued(50),
    "`score_function`, 500 Bernoullis": lambda: scored(
        pgjax.Bernoulli, distrax.Bernoulli, jnp.zeros(500)
    ),
    "`score_function`, 30 × 10 categories": lambda: scored(
        pgjax.Categorical, distrax.Categorical, jnp.zeros((30, 10))
    ),
    "`score_function`, 2 × 5,000 categories": lambda: scored(
        pgjax.Categorical, distrax.Categorical, jnp.zeros((2, 5000))
    ),
    "`score_function`, 200 of distrax's Laplace": lambda: scored(laplace, laplace, jnp.zeros(200)),
    "a minibatch, one draw of 4 samples": lambda: latent_step(4),
    "a minibatch, one draw of 256 samples": lambda: latent_step(256),
    "`iid_mean`, 10⁴ draws": lambda: iid_mean(10**4),
    "`iid_mean`, 10⁷ draws": lambda: iid_mean(10**7),
    "`ergodic_mean`, 64 × 20,000 steps": lambda: ergodic_mean(20_000, 64),
    "`ergodic_mean`, 4,096 × 1,000 steps": lambda: ergodic_mean(1000, 4096),
    "`gpomdp`, 5 states": lambda: gpomdp(5),
    "`gpomdp`, 200 states": lambda: gpomdp(200),
}


def row(name: str) -> str:
    ours, theirs = (functools.partial(f, jax.random.key(0)) for f in CASES[name]())
    first, warm = first_and_warm(ours)
    peak = peak_memory()
    their_first, their_warm = first_and_warm(theirs)
    return (
        f"| {name} | {ms(warm)} ({first:.1f} s) | {ms(their_warm)} ({their_first:.1f} s) "
        f"| {their_warm / warm:.1f}× | {peak} |"
    )


def main() -> None:
    print(machine(), end="\n\n")
    print("| case | pgjax | handwritten | ratio | peak memory |\n" + "| --- " * 5 + "|")
    with fresh_processes() as processes:
        for name in CASES:
            print(processes.submit(row, name).result(), flush=True)


if __name__ == "__main__":
    main()
