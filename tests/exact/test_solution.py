import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pgjax
from pgjax.envs import from_arrays
from tests import support
from tests.support import coin_policy, deterministic, flat, shared_policy, solve_uniform


@settings(max_examples=100)
@given(
    support.seeds,
    st.sampled_from([(2, 2), (6, 3), (30, 10)]),
    support.discounts,
    st.sampled_from([None, 1, 2, 17]),
)
def test_matches_a_reference_that_does_not_use_the_theorem(seed, shape, discount, horizon):
    problem = support.random_problem(seed, *shape, discount, horizon)
    with jax.enable_x64(True):
        solution = pgjax.solve(problem.mdp, problem.policy, problem.params)
    assert solution.value == pytest.approx(problem.value(problem.params), rel=1e-9)
    np.testing.assert_allclose(flat(solution.grad), problem.grad(), rtol=1e-8, atol=1e-11)
    assert solution.visits[-1] == solution.v[-1] == 0
    assert solution.distribution.sum() == pytest.approx(1)


@pytest.mark.parametrize(("p", "slope"), [(0.05, 75.894736842), (0.5, 2), (0.95, -37.789473684)])
def test_the_short_corridor(p, slope):
    with jax.enable_x64(True):
        solution = pgjax.solve(pgjax.envs.short_corridor(), shared_policy, np.log([p, 1 - p]))
    assert solution.value == pytest.approx(-2 * (2 - p) / (p * (1 - p)), rel=1e-12)
    np.testing.assert_allclose(solution.grad, [slope, -slope], rtol=1e-10)
    assert solution.visits.sum() == pytest.approx(-solution.value)


def test_the_short_corridor_at_its_optimum_and_cut_short():
    p = 2 - np.sqrt(2)
    best = pgjax.solve(pgjax.envs.short_corridor(), shared_policy, np.log([p, 1 - p]))
    assert (best.value, best.grad[0]) == pytest.approx((-11.656854249, 0), rel=1e-9, abs=1e-5)
    cut = pgjax.solve(pgjax.envs.short_corridor(horizon=100), shared_policy, np.log([0.05, 0.95]))
    assert cut.value == pytest.approx(-62.11, abs=0.005)


def test_the_random_walk():
    transitions = (np.eye(7, k=1) + np.eye(7, k=-1))[:, None] / 2
    rewards = np.broadcast_to(np.arange(7) == 6, (7, 1, 7))
    solution = solve_uniform(from_arrays(transitions, rewards, 3, terminal=[0, 6]))
    np.testing.assert_allclose(solution.v[1:6], np.arange(1, 6) / 6)
    np.testing.assert_allclose(solution.visits, [0, 1, 2, 3, 2, 1, 0])
    np.testing.assert_allclose(solution.distribution, solution.visits / 9)


@pytest.mark.parametrize(("horizon", "visits"), [(None, [4 / 3, 2 / 3]), (3, [1.25, 0.5])])
def test_the_visits_of_two_states_that_swap(horizon, visits):
    solution = solve_uniform(deterministic([[1], [0]], [1, 0], discount=0.5, horizon=horizon))
    np.testing.assert_allclose(solution.visits, visits)
    np.testing.assert_allclose([solution.v[0], solution.q[0, 0]], visits[0])


def test_long_episodes_keep_their_digits():
    loop = deterministic([[0]], [1], discount=0.99999)
    assert solve_uniform(loop).value == pytest.approx(1e5, rel=1e-10)
    for leave in (1e-3, 1e-11):
        stay = from_arrays([[[1 - leave, leave]], [[0, 1]]], [1, 0], 0)
        assert solve_uniform(stay).value == pytest.approx(1 / leave, rel=1e-12)


def test_the_gradient_keeps_its_digits_near_discount_one():
    problem = support.random_problem(0, discount=0.99999, exit_weight=1e-9)
    error = flat(pgjax.solve(problem.mdp, problem.policy, problem.params).grad) - problem.grad()
    assert np.linalg.norm(error) < 1e-5 * np.linalg.norm(problem.grad())


def test_a_tiny_value_keeps_its_digits():
    moves = [[1] * 4, *[[s + 1, s - 1, s - 1, s - 1] for s in range(1, 21)], [21] * 4]
    chain = deterministic(moves, np.arange(22) == 21, discount=20 / 21)
    assert solve_uniform(chain).value == pytest.approx(5.0788516676e-9, rel=1e-10, abs=0)


def test_a_gradient_below_the_range_of_float32():
    length = 200
    moves = [[s + 1, length] for s in range(length)] + [[length] * 2]
    rewards = np.outer(np.arange(length + 1) == length - 1, [1, 0])
    grad = solve_uniform(deterministic(moves, rewards)).grad
    assert grad[0] == pytest.approx(length * 0.5 ** (length + 1), rel=1e-5, abs=0)


def test_a_large_ring_needs_no_dense_matrix():
    size = 100_000
    ring = sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    solution = solve_uniform(from_arrays(ring, np.ones(size), 0, discount=0.9))
    assert solution.value == pytest.approx(10, rel=1e-12)
    np.testing.assert_allclose(solution.visits[:500], 0.9 ** np.arange(500), rtol=1e-9)


def test_the_step_is_discounted_too():
    mdp = deterministic([[1, 1], [2, 2], [2, 2]], [[0, 0], [0, 1], [0, 0]], discount=0.5)
    assert pgjax.solve(mdp, coin_policy, 0.0).grad == pytest.approx(0.125)


@pytest.mark.parametrize(
    ("logit", "message"),
    [(np.inf, "never terminates from states 0, 1, 2, 3"), (720, "beyond the range of float64")],
)
def test_a_policy_that_never_ends_is_refused(logit, message):
    lake = pgjax.envs.from_gymnasium(gymnasium.make("FrozenLake-v1"), horizon=None)
    with pytest.raises(ValueError, match=message):
        pgjax.solve(lake, shared_policy, np.array([-logit, -logit, -logit, 0]))


TRAP = deterministic([[1, 2], [1, 1], [3, 1], [2, 2]], [[5, 0], [0, 0], [1, 1], [1, 1]])


@pytest.mark.parametrize("logit", [np.inf, 60])
def test_a_trap_out_of_reach_does_not_stop_the_solve(logit):
    logits = np.array([[0, -np.inf], [0, 0], [0, -logit], [0, 0]])
    solution = pgjax.solve(TRAP, pgjax.softmax_policy, logits)
    assert solution.value == 5
    np.testing.assert_array_equal(solution.v, [5, 0, np.nan, np.nan])
    np.testing.assert_array_equal(solution.visits, [1, 0, 0, 0])
    np.testing.assert_array_equal(solution.grad, 0)


def test_no_gradient_on_the_edge_of_a_trap():
    with pytest.raises(ValueError, match="no gradient"):
        pgjax.solve(TRAP, lambda p, s: pgjax.Categorical(probs=p), np.array([1, 0]))


def test_an_episode_may_start_at_its_end():
    solution = solve_uniform(deterministic([[0, 0]], [0]))
    assert (solution.value, solution.visits[0], solution.grad[0]) == (0, 0, 0)


def test_refusals():
    with pytest.raises(ValueError, match="horizon of 100,000,000"):
        solve_uniform(pgjax.envs.short_corridor(horizon=10**8))
    with pytest.raises(TypeError, match="from_gymnasium"):
        pgjax.solve(gymnasium.make("FrozenLake-v1"), shared_policy, np.zeros(4))
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda p: pgjax.solve(TRAP, shared_policy, p).value)(np.zeros(2))


def test_prints_readably():
    lines = str(solve_uniform(pgjax.envs.short_corridor())).splitlines()
    assert [line.split() for line in lines[1::4]] == [["value", "-12"], ["grad[0]", "2"]]
