import gymnasium
import numpy as np
import pytest

import pgjax
from pgjax.envs import from_gymnasium, garnet, gridworld
from tests.support import solve_uniform


def test_the_gridworld_of_figure_4_1():
    mdp = gridworld(
        """
        G . . .
        . . . .
        . . . .
        . . . G
        """
    )
    np.testing.assert_allclose(solve_uniform(mdp).v[:8], [0, -14, -20, -22, -14, -18, -20, -20])


def test_a_slippery_gridworld_is_frozen_lake():
    rewards = {"step_reward": 0, "goal_reward": 1, "hole_reward": -2}
    ours = gridworld(
        gymnasium.make("FrozenLake-v1").unwrapped.desc, slip=2 / 3, horizon=100, **rewards
    )
    theirs = from_gymnasium(gymnasium.make("FrozenLake-v1", reward_schedule=(1, -2, 0)))
    logits = np.random.default_rng(0).normal(size=(16, 4))
    solutions = [pgjax.solve(mdp, pgjax.softmax_policy, logits) for mdp in (ours, theirs)]
    np.testing.assert_allclose(solutions[0].q, solutions[1].q)
    np.testing.assert_allclose(solutions[0].visits, solutions[1].visits)


def test_small_letters_are_capitals():
    small, capital = (solve_uniform(gridworld(x, hole_reward=-5)) for x in ("sfh\n.#g", "SFH\n.#G"))
    assert small.value == capital.value


def test_walls_block_and_are_never_visited():
    solution = solve_uniform(gridworld(["#SG"]))
    assert solution.value == pytest.approx(-4)
    np.testing.assert_allclose(solution.visits, [0, 4, 0])


@pytest.mark.parametrize(
    ("layout", "message"),
    [("S.\nG", "Row 1 .* 1 cells"), ("SxG", "Row 0 .* 'x'"), ("", "empty"), ("G#", "no start")],
)
def test_a_bad_map_is_refused(layout, message):
    with pytest.raises(ValueError, match=message):
        gridworld(layout)


def test_a_garnet_has_distinct_uniform_successors():
    successors = garnet(8, 500, 5).outcomes.next_states.reshape(-1, 5)
    assert (np.diff(np.sort(successors), axis=1) > 0).all()
    stderr = np.sqrt(5 / 8 * 3 / 8 / len(successors))
    assert np.abs(np.bincount(successors.ravel()) / len(successors) - 5 / 8).max() < 4 * stderr


def test_a_garnet_follows_its_seed():
    values = [solve_uniform(garnet(8, 2, 3, seed=seed)).value for seed in (0, 0, 1)]
    assert values[0] == values[1] != values[2]


@pytest.mark.parametrize(
    ("sizes", "message"), [((3, 2, 4), "branching"), ((10**9, 4, 4), "16,000,000,000 outcomes")]
)
def test_an_impossible_garnet_is_refused(sizes, message):
    with pytest.raises(ValueError, match=message):
        garnet(*sizes)
