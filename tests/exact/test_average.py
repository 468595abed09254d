import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import sparse

import pgjax
from tests import support
from tests.support import coin_policy, deterministic, flat, solve_uniform


def chain(transitions, rewards):
    return pgjax.envs.from_arrays(transitions, rewards, 0, average_reward=True)


def test_a_periodic_ring():
    ring = solve_uniform(deterministic([[1], [2], [0]], [0, 0, 1], average_reward=True))
    assert ring.value == pytest.approx(1 / 3)
    np.testing.assert_allclose(ring.v, [-1 / 3, 0, 1 / 3], atol=1e-14)
    np.testing.assert_allclose(ring.q[:, 0], ring.v, atol=1e-14)
    np.testing.assert_allclose([ring.visits, ring.distribution], 1 / 3)


def test_two_states():
    exact = pgjax.solve(support.two_states(), coin_policy, -np.log(3))
    assert (exact.value, exact.grad) == pytest.approx((0.5, 3 / 16), rel=1e-6)


@settings(max_examples=25)
@given(support.seeds)
def test_agrees_with_the_definition(seed):
    problem = support.random_problem(seed)

    def gain(self, params):
        weights = np.exp(np.tanh(self.features @ params["w"]) + params["b"])
        policy = weights / weights.sum(1, keepdims=True)
        step = np.einsum("sa,sat->st", policy, self.transitions)
        paid = np.einsum("sa,sat,sat->s", policy, self.transitions, self.rewards)
        return self.start @ np.linalg.matrix_power(step, 4096) @ paid

    average = type("Average", (support.RandomProblem,), {"value": gain})(*problem)
    exact = pgjax.solve(chain(*problem[:2]), problem.policy, problem.params)
    assert exact.value == pytest.approx(average.value(problem.params), abs=1e-5)
    np.testing.assert_allclose(flat(exact.grad), average.grad(), atol=1e-5)


def test_transient_states_and_an_absorbing_one_that_is_not_terminal():
    exact = solve_uniform(deterministic([[1], [2], [2]], [5, 1, 0], average_reward=True))
    assert (exact.value, exact.visits.tolist(), exact.v.tolist()) == (0, [0, 0, 1], [6, 1, 0])
    assert solve_uniform(deterministic([[0, 0]], [[1, 2]], average_reward=True)).value == 1.5


@pytest.mark.parametrize("size", [200, 20_000])
def test_a_queue_whose_far_states_are_almost_never_seen(size):
    moves = sparse.diags_array([0.6, 0.4], offsets=[-1, 1], shape=(size, size)).tolil()
    moves[0, 0], moves[-1, -1] = 0.6, 0.4
    exact = solve_uniform(chain(moves.tocsr(), np.arange(size)))
    assert exact.value == pytest.approx(2, rel=1e-9)
    np.testing.assert_allclose(exact.visits[:200], (2 / 3) ** np.arange(200) / 3, 1e-6)
    np.testing.assert_allclose(exact.q[:, 0], exact.v, 1e-8, 1e-8)


def test_a_shallow_well_is_not_taken_for_the_likeliest_state():
    # Most of the first steps' mass gathers in state 0, which the chain returns to once in 1e16.
    moves = np.zeros((40, 40))
    moves[:-1, 0], moves[0, -1], moves[-1, 0], moves[-1, -1] = 1, 1e-4, 1e-16, 1
    moves[0, 0], moves[0, 1:-1] = 0.62 - 1e-4, 0.01
    assert solve_uniform(chain(moves, np.eye(40)[0])).value == pytest.approx(1e-12, rel=1e-6, abs=0)


def test_a_large_random_chain():
    mdp = dataclasses.replace(pgjax.envs.garnet(20_000, 2, 3), discount=1, average_reward=True)
    exact = solve_uniform(mdp)
    np.testing.assert_allclose(exact.q.mean(1), exact.v, atol=1e-8)


def test_several_recurrent_classes_are_refused_by_name():
    with pytest.raises(ValueError, match=r"2 recurrent classes.* states? (1|2, 3); another"):
        solve_uniform(deterministic([[1], [1], [3], [2]], [0, 1, 2, 3], average_reward=True))


@pytest.mark.parametrize("option", [{"discount": 0.9}, {"horizon": 5}, {"terminal": [1]}])
def test_it_has_no_discount_horizon_or_end(option):
    with pytest.raises(ValueError, match="average_reward=True cannot go with"):
        deterministic([[1], [0]], [1, 0], average_reward=True, **option)
