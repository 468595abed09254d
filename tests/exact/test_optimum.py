import itertools

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgjax
from pgjax.envs import from_arrays, from_gymnasium
from tests import support
from tests.support import deterministic


@pytest.mark.parametrize(
    ("name", "options", "value"),
    [
        ("FrozenLake-v1", {}, 0.74419028783),
        ("FrozenLake-v1", {"horizon": None}, 14 / 17),
        ("FrozenLake8x8-v1", {}, 0.9132201502),
        ("Taxi-v4", {}, 7.93),
        ("Taxi-v4", {"horizon": None}, 7.93),
        ("Taxi-v4", {"discount": 0.99, "horizon": None}, 6.3274643149),
        ("CliffWalking-v1", {}, -13),
    ],
)
def test_known_optima(name, options, value):
    mdp = from_gymnasium(gymnasium.make(name), **options)
    best = pgjax.optimal(mdp)
    assert best.value == pytest.approx(value, rel=1e-10)
    if mdp.horizon is None:
        assert pgjax.solve(mdp, pgjax.softmax_policy, best.logits).value == pytest.approx(value)


def sparse_problem(seed, size=4):
    """Few outcomes and whole rewards, so that there are ties, loops and traps."""
    rng = np.random.default_rng(seed)
    transitions = np.eye(size)[rng.integers(size, size=(size, 2, rng.integers(1, 3)))].mean(2)
    return transitions, rng.choice([-2, -1, 0, 0, 1], (size, 2)).astype(float)


def every_policy(transitions, rewards):
    states = np.arange(len(rewards))
    for actions in itertools.product(range(2), repeat=len(states)):
        yield transitions[states, actions], rewards[states, actions]


def long_run(steps):
    """The limit of the mean of the powers of a chain's matrix."""
    return np.linalg.matrix_power((np.eye(len(steps)) + steps) / 2, 2**14)


@settings(max_examples=100)
@given(support.seeds, st.sampled_from([0.0, 0.5, 0.99, 0.999999]))
def test_no_policy_does_better_with_a_discount(seed, discount):
    arrays = sparse_problem(seed)
    v = np.max([np.linalg.solve(np.eye(4) - discount * p, r) for p, r in every_policy(*arrays)], 0)
    best = pgjax.optimal(from_arrays(*arrays, 0, discount=discount))
    np.testing.assert_allclose([best.v, best.q.max(1)], [v, v], rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(best.q[range(4), best.actions], v, rtol=1e-8, atol=1e-8)


@settings(max_examples=300)
@given(support.seeds)
def test_no_policy_that_ends_does_better_at_discount_one(seed):
    transitions, rewards = sparse_problem(seed, 5)
    mdp = from_arrays(transitions, rewards, 0, terminal=[4])
    going = ~mdp.terminal[:, None, None]
    values, gains = [], []
    for p, r in every_policy(transitions * going, rewards * going[..., 0]):
        gains.append((long_run(p) @ r)[0])
        if long_run(p)[0].sum() < 1e-9:
            ends = long_run(p).sum(1) < 1e-9
            values.append(np.linalg.solve(np.eye(5) - p * ends[:, None], r * ends)[0])
    try:
        value = pgjax.optimal(mdp).value
    except ValueError as error:
        refusal = str(error)
    else:
        assert value == pytest.approx(max(values), abs=1e-9)
        assert max(gains) < 1e-9 or len(values) < 2**5
        return
    assert ("for ever" if values else "No policy is sure to terminate") in refusal or max(gains) > 0


@settings(max_examples=300)
@given(support.seeds)
def test_no_policy_has_a_higher_gain(seed):
    arrays = sparse_problem(seed)
    gains = np.max([long_run(p) @ r for p, r in every_policy(*arrays)], 0)
    mdp = from_arrays(*arrays, 0, average_reward=True)
    if np.ptp(gains) > 1e-9 or np.linalg.matrix_rank(long_run(arrays[0].mean(1)), 1e-9) > 1:
        with pytest.raises(ValueError, match="depends on the start"):
            pgjax.optimal(mdp)
    else:
        best = pgjax.optimal(mdp)
        assert best.value == pytest.approx(gains[0], abs=1e-9)
        np.testing.assert_allclose(best.q.max(1), best.v, atol=1e-9)


def test_the_best_action_changes_as_the_horizon_nears():
    # Going to state 1 costs 3, and it then pays 2 a step.
    best = pgjax.optimal(deterministic([[0, 1], [1, 1]], [[0.1, -3], [2, 2]], horizon=4))
    assert best.value == pytest.approx(3)
    assert best.schedule[:, 0].tolist() == [1, 1, 0, 0]
    assert "Optimum on 2 states" in repr(best)


def test_endless_rewards_are_refused():
    with pytest.raises(ValueError, match="for ever in state 0"):
        pgjax.optimal(deterministic([[0, 1], [1, 1]], [[1, 5], [0, 0]]))


@pytest.mark.parametrize("discount", [0.99, 1])
def test_a_reward_far_away_is_found(discount):
    layout = ["S" + "." * 59, *["." * 60] * 58, "." * 59 + "G"]
    mdp = pgjax.envs.gridworld(layout, step_reward=0, goal_reward=1, discount=discount)
    assert pgjax.optimal(mdp).value == pytest.approx(discount**117, rel=1e-10)


def test_a_large_random_problem_meets_its_bellman_equation():
    mdp = pgjax.envs.garnet(5000, 4, 3, discount=0.999)
    best = pgjax.optimal(mdp)
    own = pgjax.solve(mdp, pgjax.softmax_policy, best.logits)
    np.testing.assert_allclose([own.v, own.q.max(1)], [best.v] * 2, rtol=1e-9)
