"""Problems, policies and comparisons that several test files share."""

from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import pgjax
from pgjax.arguments import as_params
from pgjax.estimators import sampler

KEY = jax.random.key(0)


def shared_policy(logits, state):
    return pgjax.Categorical(logits=logits)


def coin_policy(theta, state):
    return pgjax.Bernoulli(logits=theta)


def linear_policy(features, params, state):
    return pgjax.Categorical(logits=jnp.tanh(features[state] @ params["w"]) + params["b"])


def flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]).astype(float)


def assert_agrees(sampled, value, grad, *, power=0.05):
    """Within 4 standard errors as whole vectors, which must be less than `power` of the truth."""
    size, stderr = np.linalg.norm(flat(grad)), np.linalg.norm(flat(sampled.grad_stderr))
    assert 4 * stderr <= power * (size or 1), "too few draws to see a bias"
    assert np.linalg.norm(flat(sampled.grad) - flat(grad)) <= 4 * stderr + 1e-5 * size
    assert abs(sampled.value - value) <= 4 * sampled.value_stderr + 1e-5 * abs(value)


def assert_unbiased(mdp, policy, params, *, draws, power=0.05, args=(), **options):
    estimator = pgjax.reinforce(mdp, policy, **options)
    sampled = pgjax.estimate(estimator, KEY, params, draws=draws, args=args)
    exact = pgjax.solve(mdp, policy, params)
    assert_agrees(sampled, exact.value, exact.grad, power=power)
    return sampled


def on_a_tape_of(tiles, estimator, params):
    """One draw, with a tape of another length."""
    run = sampler.run_batch

    def resized(rollout, job):
        return run(rollout._replace(layout=rollout.layout._replace(tiles=tiles, fits=False)), job)

    with mock.patch.object(sampler, "run_batch", resized):
        return jax.jit(estimator.reading(params := as_params(params), ()).draw.__call__)(
            KEY, params
        )


def deterministic(next_states, rewards, **options):
    return pgjax.envs.from_arrays(np.eye(len(next_states))[next_states], rewards, 0, **options)


def solve_uniform(mdp):
    return pgjax.solve(mdp, shared_policy, np.zeros(mdp.num_actions))


class RandomProblem(NamedTuple):
    """Dense arrays whose last state is terminal, and a policy whose states share parameters."""

    transitions: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    features: np.ndarray
    params: dict
    discount: float
    horizon: int | None

    @property
    def mdp(self):
        objective = {"discount": self.discount, "horizon": self.horizon}
        return pgjax.envs.from_arrays(*self[:3], terminal=[len(self.start) - 1], **objective)

    @property
    def policy(self):
        return jax.tree_util.Partial(linear_policy, jnp.asarray(self.features))

    def value(self, params):
        """J from its definition. It takes complex params."""
        weights = np.exp(np.tanh(self.features @ params["w"]) + params["b"])
        policy = weights / weights.sum(1, keepdims=True)
        step = self.discount * np.einsum("sa,sat->st", policy, self.transitions)[:-1, :-1]
        paid = np.einsum("sa,sat,sat->s", policy, self.transitions, self.rewards)[:-1]
        if self.horizon is None:
            return self.start[:-1] @ np.linalg.solve(np.eye(len(paid)) - step, paid)
        powers = sum(np.linalg.matrix_power(step, t) for t in range(self.horizon))
        return self.start[:-1] @ powers @ paid

    def grad(self):
        """∇J by complex steps, with no use of the policy gradient theorem or of autodiff."""
        leaves, tree = jax.tree.flatten(self.params)
        ends = np.cumsum([x.size for x in leaves])

        def at(vector):
            parts = zip(np.split(vector, ends), leaves, strict=False)
            return self.value(tree.unflatten([part.reshape(x.shape) for part, x in parts]))

        return [at(flat(self.params) + 1e-30j * step).imag / 1e-30 for step in np.eye(ends[-1])]


def random_problem(seed, states=6, actions=3, discount=1.0, horizon=None, exit_weight=0.2):
    rng = np.random.default_rng(seed)
    shape = (states, actions, states)
    transitions = rng.random(shape) * (rng.random(shape) < 0.6)
    transitions[0, 0] += 0.1  # One full row, so that all seeds have the same width.
    transitions[..., -1] = exit_weight * (0.1 + rng.random(shape[:2]))
    params = {"w": rng.normal(size=(2, actions)), "b": rng.normal(size=actions) / 2}
    return RandomProblem(
        transitions / transitions.sum(-1, keepdims=True),
        rng.normal(size=shape) + 2 * rng.normal(size=(1, actions, 1)),
        rng.dirichlet(np.ones(states)),
        rng.normal(size=(states, 2)),
        params,
        discount,
        horizon,
    )


seeds = st.integers(0, 2**16)
discounts = st.sampled_from([0.0, 0.3, 0.9, 0.99, 1.0])


def normal(params, *args):
    return pgjax.Normal(params[0], params[1])


def coin(theta, *args):
    return pgjax.Bernoulli(logits=theta)


def identity(params, x, *args):
    return x


def square(params, x, *args):
    return jnp.sum(x**2)


def variance(sampled):
    """That of one draw, for each entry of the gradient."""
    return flat(sampled.grad_stderr) ** 2 * sampled.draws


def two_states():
    """Action 1 leaves state 0; state 1 is left a quarter of the time. Arriving in it pays 1."""
    transitions = [[[1, 0], [0, 1]], [[0.25, 0.75]] * 2]
    return pgjax.envs.from_arrays(transitions, [[[0, 1]] * 2] * 2, 0, average_reward=True)
