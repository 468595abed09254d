"""Chains that take very long to mix or to end, against exact rational arithmetic."""

import itertools
from fractions import Fraction

import jax
import numpy as np
import pytest
from quantecon.markov import gth_solve
from scipy import sparse

import pgjax
from pgjax.envs import from_arrays
from tests.support import solve_uniform

rational = np.vectorize(Fraction, otypes=[object])


def solved(matrix, b):
    rows = np.column_stack([matrix, b])
    for k in range(len(b)):
        pivot = k + np.flatnonzero(rows[k:, k])[0]
        rows[[k, pivot]] = rows[[pivot, k]]
        rows[k] /= rows[k, k]
        for i in np.flatnonzero(rows[:, k]):
            if i != k:
                rows[i] -= rows[i, k] * rows[k]
    return rows[:, -1]


def exactly(transitions, rewards, policy, ends=None):
    """J, the visits and ∇J for a softmax table. Staying takes up what is left of each row."""
    size, states = len(policy), np.arange(len(policy))
    p, r, policy = map(rational, (transitions, rewards, policy))
    policy /= policy.sum(1, keepdims=True)
    p[states, :, states] += 1 - p.sum(2) - (0 if ends is None else rational(ends))
    matrix = np.eye(size, dtype=int) - (policy[..., None] * p).sum(1)
    paid, first = (policy * r).sum(1), rational(np.eye(size)[0])
    if ends is None:
        matrix[:, 0] = Fraction(1)  # The gain takes the place of v(0) = 0.
    v, visits = solved(matrix, paid), solved(matrix.T, first)
    value = v[0]
    if ends is None:
        v[0] = 0
    q = r + p @ v
    grad = visits[:, None] * policy * (q - (policy * q).sum(1, keepdims=True))
    return float(value), visits.astype(float), grad.astype(float)


def assert_exact(mdp, transitions, rewards, logits, ends=None):
    with jax.enable_x64(True):
        solution = pgjax.solve(mdp, pgjax.softmax_policy, logits)
    size = len(rewards)
    value, visits, grad = exactly(transitions, rewards, solution.policy.probs[:size], ends)
    assert solution.method == "GTH"
    assert abs(solution.value - value) <= solution.error_bound < 1e-9 * abs(value)
    np.testing.assert_allclose(solution.visits[:size], visits, 1e-12)
    np.testing.assert_allclose(solution.grad[:size], grad, 0, 1e-10 * np.abs(grad).max())
    return solution


def coordination(players, threshold, mutation):
    """Kandori, Mailath and Rob's game, in which one player at a time revises or mutates."""
    moves = np.zeros((players + 1, players + 1))
    for n in range(players + 1):
        for step, share, others in ((-1, n / players, n - 1), (1, 1 - n / players, n)):
            best_reply = (1 + step * np.sign(others / (players - 1) - threshold)) / 2
            if share:
                moves[n, n + step] = share * (mutation / 2 + (1 - mutation) * best_reply)
    return moves + np.diag(1 - moves.sum(1))


@pytest.mark.parametrize(("threshold", "mutation"), [(1 / 3, 0.01), (1 / 2, 0.01), (1 / 2, 1e-9)])
def test_the_chain_of_kandori_mailath_and_rob(threshold, mutation):
    transitions = np.stack([coordination(27, threshold, k * mutation) for k in (1, 2)], 1)
    rewards = np.tile(np.arange(28.0)[:, None], 2)
    mdp = from_arrays(transitions, rewards, 0, average_reward=True)
    solution = assert_exact(mdp, transitions, rewards, np.zeros((28, 2)))
    np.testing.assert_allclose(solution.visits, gth_solve(transitions.mean(1)), 1e-12)


def wells(seed, size, coupling):
    """Three groups of states in a random order, with weak links between them."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(size) % 3
    weights = rng.random((size, 2, size)) * np.where(groups[:, None, None] == groups, 1, coupling)
    return weights / weights.sum(2, keepdims=True), *rng.normal(size=(2, size, 2))


@pytest.mark.parametrize("coupling", [1e-10, 1e-17, 1e-100])
def test_weakly_coupled_groups(coupling):
    transitions, rewards, logits = wells(0, 9, coupling)
    mdp = from_arrays(transitions, rewards, 0, average_reward=True)
    assert_exact(mdp, transitions, rewards, logits)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_policy_for_weakly_coupled_groups(seed):
    transitions, rewards, _ = wells(seed, 6, 1e-20)
    states, policies = np.arange(6), itertools.product(range(2), repeat=6)
    best = max(gth_solve(transitions[states, a]) @ rewards[states, a] for a in policies)
    found = pgjax.optimal(from_arrays(transitions, rewards, 0, average_reward=True))
    assert found.value == pytest.approx(best, rel=1e-10)


@pytest.mark.parametrize("paid_at_the_end", [False, True])
@pytest.mark.parametrize("chance", [1e-10, 1e-30])
def test_very_long_episodes(chance, paid_at_the_end):
    transitions, rewards, logits = wells(1, 6, chance)
    ends = chance * np.random.default_rng(2).random((6, 2))
    transitions *= 1 - ends[..., None]
    rewards = rewards * ends if paid_at_the_end else rewards
    whole = np.pad(np.dstack([transitions, ends]), [(0, 1), (0, 0), (0, 0)])
    rewards_and_logits = np.pad([rewards, logits], [(0, 0), (0, 1), (0, 0)])
    mdp = from_arrays(whole, rewards_and_logits[0], 0, terminal=[6])
    assert_exact(mdp, transitions, rewards, rewards_and_logits[1], ends)


def test_what_is_past_its_reach_is_refused():
    with pytest.raises(ValueError, match="beyond the range of float64"):
        solve_uniform(
            from_arrays(coordination(99, 0.5, 1e-9), np.arange(100), 0, average_reward=True)
        )
    onward = np.where(np.arange(5000) % 2500, 0.5, 1e-20)
    ring = sparse.diags_array([1 - onward, onward[:-1], onward[-1:]], offsets=[0, 1, -4999])
    with pytest.raises(ValueError, match="only for up to 4,096 states"):
        solve_uniform(from_arrays(ring, np.arange(5000), 0, average_reward=True))
