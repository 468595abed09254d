"""The other public functions, on a small and a large problem. Each is checked against `solve`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pgjax
from benchmarks.handwritten import arrays_of
from benchmarks.suite.case import Answer, Case, Contest, Side, certain, gradient
from pgjax import softmax_policy as policy

SIZES = {"small": 16, "large": 100_000}
STILL = optax.sgd(0.0)  # So that every step's value has the same mean.


class Setting:
    def __init__(self, size: int) -> None:
        self.mdp = pgjax.envs.garnet(size, 4, 5)
        self.params = jax.random.normal(jax.random.key(0), (size, 4)) / 2
        self.exact = pgjax.solve(self.mdp, policy, self.params)
        self.estimator = pgjax.reinforce(self.mdp, policy)
        jax.clear_caches()


def mean_of(values: Any) -> Answer:
    return Answer(np.mean(values), np.std(values, ddof=1) / np.size(values) ** 0.5)


def from_arrays(s: Setting) -> Contest:
    transitions, *rest, discount = arrays_of(s.mdp)
    build = functools.partial(pgjax.envs.from_arrays, transitions, *rest, discount=discount)
    return Contest(
        Side(lambda _: build(), lambda m: certain(pgjax.solve(m, policy, s.params).v)), s.exact.v
    )


def estimate(s: Setting) -> Contest:
    return Contest(
        Side(lambda key: pgjax.estimate(s.estimator, key, s.params), gradient), s.exact.grad
    )


def actor_critic(s: Setting) -> Contest:
    estimator = pgjax.actor_critic(s.mdp, policy, lambda v, state: v[state], gae_lambda=0.9)
    params = {"policy": s.params, "critic": jnp.asarray(s.exact.v)}
    side = Side(lambda key: pgjax.estimate(estimator, key, params), gradient)
    return Contest(side, (np.zeros_like(s.exact.v), s.exact.grad))


def natural(s: Setting) -> Contest:
    estimator = pgjax.natural(s.estimator)
    return Contest(Side(lambda key: estimator(key, s.params)[1]), s.exact.natural_gradient(0.01))


def make_step(s: Setting) -> Contest:
    step, state = pgjax.make_step(s.estimator, STILL), STILL.init(s.params)
    return Contest(
        Side(lambda key: step(key, s.params, state), lambda x: Answer(x[2])), s.exact.value
    )


def train(s: Setting) -> Contest:
    run = functools.partial(pgjax.train, s.estimator, STILL, params=s.params, steps=100)
    return Contest(Side(run, lambda run: mean_of(run.values)), s.exact.value)


def sample_episodes(s: Setting) -> Contest:
    returns = jax.jit(jax.vmap(pgjax.returns))

    def call(key: jax.Array) -> Any:
        batch = pgjax.sample_episodes(s.mdp, policy, key, s.params, episodes=1024, max_steps=100)
        return batch, returns(batch.rewards, batch.discounts)

    return Contest(Side(call, lambda result: mean_of(result[1][:, 0])), s.exact.value)


def check(s: Setting) -> Contest:
    def call(key: jax.Array) -> pgjax.Report:
        return pgjax.check(s.estimator, key, s.params, s.exact, max_draws=64)

    return Contest(Side(call, lambda report: certain(float(report.verdict != "biased"))), 1.0)


def check_samples(s: Setting) -> Contest:
    noise = np.random.default_rng(0).normal(size=(64, *s.params.shape)) * s.exact.grad.std()
    grads = (s.exact.grad + noise / 20).astype(np.float32)
    side = Side(lambda _: pgjax.check_samples(grads, s.exact.grad), lambda r: certain(r.scale))
    return Contest(side, 1.0, rtol=0.01)


def exact_value(s: Setting) -> Contest:
    grad = jax.jit(jax.grad(functools.partial(pgjax.exact_value, s.mdp, policy)))
    return Contest(Side(lambda _: grad(s.params), certain), s.exact.grad)


def natural_gradient(s: Setting) -> Contest:
    centred = s.exact.q - s.exact.q.mean(1, keepdims=True)
    return Contest(Side(lambda _: s.exact.natural_gradient(), certain), 10 * centred, rtol=1e-4)


def variance(s: Setting) -> Contest:
    long = pgjax.solve(dataclasses.replace(s.mdp, horizon=200), policy, s.params)
    return Contest(Side(lambda _: s.exact.variance(), certain), long.variance())


def exact_expectation(s: Setting) -> Contest:
    def call(_: jax.Array) -> pgjax.Expectation:
        return pgjax.exact_expectation(chosen, pgjax.Categorical, s.params)

    side = Side(call, lambda result: certain(result.value))
    return Contest(side, s.exact.policy.probs.sum(0) @ np.arange(4))


def chosen(params: jax.Array, x: jax.Array) -> jax.Array:
    return x


FUNCTIONS: dict[str, Callable[[Setting], Contest]] = {
    "`from_arrays`": from_arrays,
    "`estimate`, 64 draws": estimate,
    "`actor_critic`, 64 draws": actor_critic,
    "`natural`, one draw": natural,
    "`make_step`, one step": make_step,
    "`train`, 100 steps": train,
    "`sample_episodes` and `returns`": sample_episodes,
    "`check`, 64 draws": check,
    "`check_samples`, 64 draws": check_samples,
    "`exact_value`, its gradient": exact_value,
    "`natural_gradient`": natural_gradient,
    "`variance`": variance,
    "`exact_expectation`": exact_expectation,
}


def contest(name: str, size: str) -> Contest:
    return FUNCTIONS[name](Setting(SIZES[size]))


CASES = [
    Case(
        f"{name}, {size}",
        functools.partial(contest, name, size),
        quick=(make, size) == (train, "small"),
    )
    for name, make in FUNCTIONS.items()
    for size in SIZES
]
