"""`dataclasses.replace` on an MDP gives the problem that a builder would, or is refused."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from pgjax.envs import from_arrays
from tests.support import deterministic, solve_uniform

RNG = np.random.default_rng(0)
P, R = RNG.dirichlet(np.ones(5), (5, 2)), RNG.normal(size=(5, 2))
GIVEN = {"transitions": P, "rewards": R, "start": 0, "discount": 0.9, "terminal": [4]}
MDP = from_arrays(**GIVEN)
OUTCOMES = MDP.outcomes
FIRST_ACTION = np.tile([True, False], (5, 1))


@pytest.mark.parametrize(
    ("fields", "built"),
    [
        ({"start": 3}, None),
        ({"start": [0, 0.5, 0.5, 0, 0]}, None),
        ({"terminal": [2, 4]}, None),
        ({"terminal": np.arange(5) > 2, "start": 1}, None),
        ({"feasible": FIRST_ACTION.tolist()}, {"transitions": P[:, :1], "rewards": R[:, :1]}),
        ({"outcomes": OUTCOMES._replace(rewards=list(2 * OUTCOMES.rewards))}, {"rewards": 2 * R}),
        ({"outcomes": OUTCOMES._make(column[::-1] for column in OUTCOMES)}, {}),
    ],
)
def test_a_variant_is_what_the_builder_makes(fields, built):
    found = solve_uniform(replace(MDP, **fields))
    wanted = solve_uniform(from_arrays(**GIVEN | (fields if built is None else built)))
    np.testing.assert_allclose([found.value, *found.visits], [wanted.value, *wanted.visits], 1e-12)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"start": 5}, "states are 0 to 4"),
        ({"start": np.ones(5)}, "sum to 5"),
        ({"terminal": [2]}, "no outcomes for state 4, action 0, which was terminal"),
        ({"num_states": 6}, "cannot become"),
        ({"num_actions": 1}, "cannot become"),
        ({"feasible": [True, False]}, r"mask of shape \[5, 2\]"),
        ({"feasible": np.zeros((5, 2), bool)}, "State 0 has no feasible action"),
        ({"outcomes": OUTCOMES._replace(probs=OUTCOMES.probs / 2)}, r"sum to 0\.5"),
        ({"outcomes": OUTCOMES._replace(rewards=1.0)}, "of one length"),
        ({"outcomes": OUTCOMES._replace(pairs=OUTCOMES.pairs - 1)}, "pairs must be"),
        ({"outcomes": OUTCOMES._replace(next_states=OUTCOMES.next_states + 1)}, "next state"),
    ],
)
def test_a_variant_that_makes_no_sense_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        replace(MDP, **fields)


def test_an_infeasible_action_cannot_come_back():
    with pytest.raises(ValueError, match="action 1, which was infeasible"):
        replace(replace(MDP, feasible=FIRST_ACTION), feasible=None)


def test_an_absorbing_state_is_terminal_once_there_are_episodes():
    endless = deterministic([[1], [1]], [3, 0], average_reward=True)
    assert solve_uniform(replace(endless, average_reward=False)).value == 3


def test_tables_are_copied_when_new_and_shared_when_not():
    rewards = OUTCOMES.rewards.copy()
    variant = replace(MDP, outcomes=OUTCOMES._replace(rewards=rewards))
    rewards[:] = 0
    assert variant.outcomes.rewards.all()
    for mdp in (MDP, pickle.loads(pickle.dumps(MDP))):
        assert replace(mdp, start=1, discount=0.5).outcomes is mdp.outcomes
