import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from pgjax.envs import from_arrays, from_mdptoolbox, from_outcomes
from tests.support import solve_uniform

P = np.array([[[0.5, 0.5, 0], [0, 0.25, 0.75]], [[1, 0, 0], [0, 0, 1]], [[0, 0, 1], [0, 0, 1]]])
R = np.array([[1, 2], [3, 4], [0, 0]])
R3 = np.repeat(R[..., None], 3, -1)
FLAT = P.reshape(6, 3)
VALUE = 5  # v₀ = 1.5 + v₀ / 4 + 3 v₁ / 8, and v₁ = 3.5 + v₀ / 2.


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


def with_duplicates(matrix):
    coo = sparse.coo_array(matrix)
    return sparse.coo_array((np.tile(coo.data / 2, 2), np.tile(coo.coords, 2)), matrix.shape)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"transitions": P.tolist(), "rewards": R.tolist(), "start": [1, 0, 0]},
        {"transitions": P.astype(np.float32), "start": np.float32(0), "discount": 1},
        {"transitions": sparse.csr_matrix(FLAT)},
        {"transitions": sparse.csc_array(FLAT), "rewards": sparse.lil_matrix(R3.reshape(6, 3))},
        {"transitions": sparse.dok_array(FLAT), "rewards": R.ravel()},
        {"transitions": with_duplicates(FLAT), "rewards": sparse.csr_array(R)},
        {"rewards": R3},
        {"rewards": [1.5, 3.5, 0]},
        {"transitions": changed(P, 2, 0), "terminal": 2},
        {"transitions": changed(P, 2, np.nan), "terminal": {2}},
        {"rewards": changed(R, 2, 7), "terminal": [False, False, True]},
        {"terminal": []},
    ],
)
def test_every_spelling_gives_the_same_problem(given):
    mdp = from_arrays(**{"transitions": P, "rewards": R, "start": 0} | given)
    assert (mdp.num_states, mdp.num_actions) == (3, 2)
    assert mdp.terminal.tolist() == [False, False, True]
    assert solve_uniform(mdp).value == pytest.approx(VALUE, rel=1e-12)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"transitions": changed(P, (1, 0), [0.45, 0.9, 0.45])}, "state 1, action 0 sum to 1.8"),
        ({"transitions": changed(P, (1, 1), [0.333] * 3)}, "state 1, action 1 sum to 0.999"),
        ({"transitions": changed(P, 2, 0)}, "state 2, action 0 sum to 0.*terminal"),
        ({"transitions": changed(P, (0, 1), [-0.5, 1.5, 0])}, "state 0, action 1 is -0.5"),
        ({"transitions": changed(P, (0, 1, 2), np.nan)}, "state 0, action 1 is nan"),
        ({"transitions": P.transpose(1, 0, 2)}, "from_mdptoolbox"),
        ({"transitions": [sparse.csr_array(P[:, a]) for a in (0, 1)]}, "from_mdptoolbox"),
        ({"transitions": [[[1, 0], [1]]]}, "rectangular"),
        ({"transitions": sparse.eye_array(4, 3)}, r"\[S\*A, S\], not \[4, 3\]"),
        ({"transitions": np.zeros((0, 2, 0))}, "transitions must be"),
        ({"rewards": changed(R, (1, 1), np.nan)}, "reward of state 1, action 1 is nan"),
        ({"rewards": changed(R, (0, 0), -np.inf)}, "reward of state 0, action 0 is -inf"),
        ({"rewards": R.T}, r"rewards must be .* not \[2, 3\]"),
        ({"rewards": R * 1j}, "real numbers"),
        ({"rewards": [0, 0, 1], "terminal": [2]}, "terminal state 2 .* ambiguous"),
        ({"start": 3}, "start is 3, but the states are 0 to 2"),
        ({"start": -1}, "start is -1"),
        ({"start": 0.5}, "start is 0.5"),
        ({"start": [0, 1]}, "one state or 3 probabilities"),
        ({"start": [1, 1, 0]}, "start sum to 2"),
        ({"start": [0, np.nan, 1]}, "state 1 the probability nan"),
        ({"terminal": [3]}, "terminal has 3"),
        ({"terminal": [-1]}, "terminal has -1"),
        ({"terminal": [0, 0, 1]}, "a mask or a list"),
        ({"terminal": [True]}, "mask terminal has shape"),
        *[({"discount": x}, r"discount must .* \[0, 1\]") for x in (1.01, -0.1, np.nan, "1", None)],
        *[({"horizon": x}, "horizon must be") for x in (0, 2.5, np.inf, True)],
    ],
)
def test_bad_input_is_refused_with_its_place(given, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(**{"transitions": P, "rewards": R, "start": 0} | given)


@pytest.mark.parametrize("row", [[0.1] * 10, np.full(3, 1 / 3, np.float32)])
def test_rounding_is_accepted_and_removed(row):
    mdp = from_arrays([[row]] * len(row), np.ones(len(row)), row, discount=0.99999)
    assert solve_uniform(mdp).value == pytest.approx(1e5, rel=1e-9)


def test_the_users_arrays_are_neither_changed_nor_kept():
    transitions, rewards = sparse.csr_array(FLAT * (1 + 1e-7)), R.astype(float)
    mdp = from_arrays(transitions, rewards, 0)
    assert (transitions.toarray() == FLAT * (1 + 1e-7)).all()
    transitions.data[:], transitions.indices[:], rewards[:] = 0, 0, 0
    assert solve_uniform(mdp).value == pytest.approx(VALUE)


def test_a_replaced_discount_is_checked():
    with pytest.raises(ValueError, match="discount"):
        dataclasses.replace(from_arrays(P, R, 0), discount=2)


OUTCOMES = {
    "next_states": [[[0, 0, -1]]],
    "probs": [[[0.75, 0.25, 0]]],
    "rewards": [[[1, 5, np.nan]]],
    "terminated": [[[False, True, False]]],
    "start": 0,
}


def test_outcomes_may_repeat_a_successor_and_hold_padding():
    assert solve_uniform(from_outcomes(**OUTCOMES)).value == pytest.approx(3 * 1 + 5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"next_states": [[[0, 1, 0]]]}, "next state of state 0, action 0 is 1"),
        ({"next_states": [[[0, -1, 0]]]}, "next state of state 0, action 0 is -1"),
        ({"next_states": [[[0, 0.5, 0]]]}, "next state of state 0, action 0 is 0.5"),
        ({"rewards": [[1]]}, "share one shape"),
        ({"terminated": [[[0, 0.5, 0]]]}, r"terminated\[0, 0, 1\]"),
    ],
)
def test_bad_outcomes_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        from_outcomes(**OUTCOMES | given)


def by_action(array, convert):
    return [convert(array[:, a]) for a in (0, 1)]


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.csr_matrix])
@pytest.mark.parametrize("rewards", [R, [1.5, 3.5, 0], None])
def test_the_toolbox_layout(convert, rewards):
    rewards = by_action(R3, convert) if rewards is None else rewards
    mdp = from_mdptoolbox(by_action(P, convert), rewards, discount=1)
    assert solve_uniform(mdp).value == pytest.approx((5 + 6 + 0) / 3)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_the_toolbox_layout_as_one_array(convert):
    mdp = from_mdptoolbox(
        convert(P.swapaxes(0, 1)), convert(R3.swapaxes(0, 1)), discount=1, start=0
    )
    assert solve_uniform(mdp).value == pytest.approx(VALUE)


def test_the_toolbox_importer_points_back():
    with pytest.raises(ValueError, match="from_arrays"):
        from_mdptoolbox(P, R, discount=0.9)
