"""A table written as an Env must give what the solver does, by the code that runs a network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

import pgjax
from pgjax.backend import on_cpu
from pgjax.estimators import passes
from tests import support
from tests.support import KEY, assert_agrees, coin_policy, flat, on_a_tape_of, random_problem


def table_reset(start, key):
    return (jax.random.categorical(key, jnp.log(start)),) * 2


def table_step(transitions, rewards, key, state, action):
    after = jax.random.categorical(key, jnp.log(transitions[state, action]))
    return after, after, rewards[state, action, after], after == len(rewards) - 1


def as_env(problem):
    reset = jax.tree_util.Partial(table_reset, problem.start)
    step = jax.tree_util.Partial(table_step, problem.transitions, problem.rewards)
    return pgjax.envs.Env(reset, step, discount=problem.discount, horizon=problem.horizon)


def live_problem(*args, **options):
    """An Env's episodes cannot start at their end."""
    problem = random_problem(*args, **options)
    return problem._replace(start=np.append(problem.start[:-1] / problem.start[:-1].sum(), 0))


def exact(problem):
    return problem.value(problem.params), problem.grad()


def table_critic(values, state):
    return values[state]


@settings(max_examples=8)
@given(support.seeds, support.discounts.filter(lambda discount: discount < 1))
def test_reinforce_is_unbiased(seed, discount):
    problem = live_problem(seed, discount=discount)
    estimator = pgjax.reinforce(as_env(problem), problem.policy, episodes=1500)
    sampled = pgjax.estimate(estimator, KEY, problem.params, draws=32)
    assert_agrees(sampled, *exact(problem), power=0.3)


@pytest.mark.parametrize(
    "options",
    [{"episodes": 1}, {"episodes": 9, "reward_to_go": False, "baseline": lambda s: s / 3}],
)
def test_small_batches_and_a_horizon_inside_a_tile(options):
    problem = live_problem(0, discount=0.9, horizon=3)
    estimator = pgjax.reinforce(as_env(problem), problem.policy, **options)
    sampled = pgjax.estimate(estimator, KEY, problem.params, draws=40_000 // options["episodes"])
    assert_agrees(sampled, *exact(problem), power=0.15)


def test_own_estimators_from_sampled_episodes():
    problem = live_problem(0, discount=0.9, horizon=4)

    def estimator(key, params):
        def surrogate(params):
            size = {"episodes": 1000, "max_steps": 5}
            batch = pgjax.sample_episodes(as_env(problem), problem.policy, key, params, **size)
            to_go = jax.vmap(pgjax.returns)(batch.rewards, batch.discounts)
            return (0.9 ** jnp.arange(5) * to_go * batch.log_probs).sum(1).mean(), to_go[
                :, 0
            ].mean()

        return jax.grad(surrogate, has_aux=True)(params)[::-1]

    assert_agrees(pgjax.estimate(estimator, KEY, problem.params, draws=256), *exact(problem))


def mean_of_gae(problem, values, gae_lambda):
    """Σ_t γᵗ P(s_t = s) π(a | s) E[A_t | s, a], by backward induction."""
    probs = pgjax.solve(problem.mdp, problem.policy, problem.params).policy.probs
    goes_on = problem.discount * problem.transitions * (np.arange(6) < 5)
    paid, advantages, later = (problem.transitions * problem.rewards).sum(2), [], np.zeros(6)
    for _ in range(problem.horizon):
        advantages.insert(0, paid + goes_on @ later - values[:, None])
        later = values + gae_lambda * (probs * advantages[0]).sum(1)
    weights, present = 0, problem.start
    for advantage in advantages:
        weights += present[:, None] * probs * advantage
        present = np.einsum("s,sa,sat->t", present, probs, goes_on)
    return weights


@pytest.mark.parametrize("kind", [as_env, lambda problem: problem.mdp], ids=["Env", "MDP"])
def test_actor_critic_has_the_mean_of_gae_and_passes_at_lambda_one(kind):
    problem = live_problem(0, discount=0.95, horizon=27, exit_weight=0.05)
    params = {"policy": problem.params, "critic": np.array([9.0, -7, 3, 0, 5, 99])}
    solution = pgjax.solve(problem.mdp, problem.policy, problem.params)

    def make(gae_lambda):
        return pgjax.actor_critic(
            kind(problem), problem.policy, table_critic, gae_lambda=gae_lambda
        )

    for gae_lambda in (0, 0.9):
        weights = mean_of_gae(problem, params["critic"], gae_lambda)
        grad = weights.sum(1), solution.policy.sum_of_scores(weights)
        assert_agrees(
            pgjax.estimate(make(gae_lambda), KEY, params, draws=128), solution.value, grad
        )
    pgjax.assert_unbiased(make(1), KEY, params, solution)
    assert pgjax.check(make(0), KEY, params, solution).verdict == "biased"


@pytest.mark.parametrize("kind", [as_env, lambda problem: problem.mdp], ids=["Env", "MDP"])
def test_gae_reaches_across_any_number_of_stretches(kind, monkeypatch):
    monkeypatch.setattr(passes, "_NOTES", 3)
    problem = live_problem(0, horizon=2000, exit_weight=0.02)
    params = {"policy": problem.params, "critic": np.arange(6.0)}
    estimator = pgjax.actor_critic(
        kind(problem), problem.policy, table_critic, episodes=300, gae_lambda=0.99
    )
    if on_cpu() or kind is as_env:  # An accelerator's tape for a table is always one tile.
        draws = [on_a_tape_of(tiles, estimator, params) for tiles in (1, 1000)]
        np.testing.assert_allclose(flat(draws[0]), flat(draws[1]), rtol=2e-3)


def test_episodes_of_100_000_steps_run_in_fixed_memory():
    def step(key, state, action):
        first = jnp.where(state[0] == 0, action, state[1])
        return (state[0] + 1, first), state[0] + 1, first * (state[0] == 99_999), False

    def policy(theta, time):
        return pgjax.Bernoulli(logits=jnp.where(time == 0, theta, 0))

    env = pgjax.envs.Env(lambda key: ((0, 0), 0), step, horizon=100_000)
    program = jax.jit(pgjax.reinforce(env, policy, episodes=32, baseline=None))
    program = program.lower(KEY, 0.0).compile()
    value, grad = program(KEY, 0.0)
    assert 0 < value < 1
    assert grad == pytest.approx(value / 2)
    assert program.memory_analysis().temp_size_in_bytes < 2**22


def test_large_observations_do_not_raise_the_cap():
    def step(key, state, action):
        return state + action, jnp.full(30_000, state), action, False

    env = pgjax.envs.Env(lambda key: (0.0, jnp.zeros(30_000)), step, horizon=900)
    estimator = pgjax.reinforce(env, lambda w, x: coin_policy(x @ w, x), episodes=10**6)
    memory = jax.jit(estimator).lower(KEY, jnp.zeros(30_000)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < (2**28 if on_cpu() else 2**33)


@pytest.mark.parametrize("kind", [as_env, lambda problem: problem.mdp], ids=["Env", "MDP"])
def test_the_sampled_natural_gradient_is_the_exact_one(kind):
    problem = live_problem(1, discount=0.7, horizon=6)
    problem = problem._replace(start=np.eye(6)[0])  # Then the weight γᵗ on visits matters.
    solution = pgjax.solve(problem.mdp, problem.policy, problem.params)
    estimator = pgjax.reinforce(kind(problem), problem.policy, episodes=5000)
    sampled = pgjax.estimate(pgjax.natural(estimator, samples=8192), KEY, problem.params, draws=64)
    assert_agrees(sampled, solution.value, solution.natural_gradient(0.01))


def test_the_reservoir_weighs_the_stretches_of_long_episodes():
    env = pgjax.envs.Env(
        lambda key: (0, 0), lambda k, t, a: (t + 1, t + 1, 0, False), discount=0.998, horizon=2000
    )
    natural = pgjax.natural(
        lambda key, theta: (0, 1.0), env, lambda p, t: pgjax.Normal(p * t / 500, 1), episodes=8
    )
    fisher = np.average((np.arange(2000) / 500) ** 2, weights=0.998 ** np.arange(2000))
    assert_agrees(pgjax.estimate(natural, KEY, 0.0), 0, 1 / (fisher + 0.01))


def test_an_env_that_always_ends_at_once_compiles_under_jit():
    env = pgjax.envs.Env(lambda key: (0, 0), lambda key, state, x: (0, 0, x, True), horizon=1)
    estimator = pgjax.reinforce(env, lambda mean, observation: pgjax.Normal(mean, 1))
    assert jax.jit(lambda p: estimator(KEY, p))(0.0)[1] == pytest.approx(
        1, abs=4 * (2 / 1024) ** 0.5
    )
