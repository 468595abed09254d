import numpy as np
import pytest
from scipy import sparse, special

import pgjax
from pgjax.exact.chain import Chain
from pgjax.exact.linear import LinearSystem


def bellman_matrix(mdp, sharpness=1):
    logits = sharpness * np.random.default_rng(0).normal(size=(mdp.num_states, mdp.num_actions))
    return Chain(mdp, special.softmax(logits, axis=1)).bellman_matrix()


def with_hub(matrix):
    """Ties every state faintly to the last, which hides the band from any ordering."""
    matrix = sparse.lil_array(matrix)
    matrix[:-1, -1] = matrix[:-1, -1].toarray() - 1e-100
    return sparse.csr_array(matrix)


def grid(rows, columns, discount):
    layout = ["G" + "." * (columns - 1), *["." * columns] * (rows - 1)]
    return bellman_matrix(pgjax.envs.gridworld(layout, discount=discount))


MATRICES = {
    "random": lambda: bellman_matrix(pgjax.envs.garnet(1000, 2, 3, discount=0.99999)),
    "nearly deterministic": lambda: bellman_matrix(pgjax.envs.garnet(1000, 2, 1), sharpness=20),
    "banded": lambda: grid(30, 30, 0.5),
    "tiny entries": lambda: with_hub(grid(30, 30, 0.5)),
    "slow to mix": lambda: with_hub(grid(1, 900, 1 - 1e-7)),
    "dense": lambda: bellman_matrix(pgjax.envs.garnet(300, 1, 200)),
}


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("transpose", [False, True])
def test_every_entry_is_accurate(name, transpose):
    matrix = MATRICES[name]()
    b = np.eye(matrix.shape[0])[7]
    inverse_of_transpose = np.linalg.inv(matrix.toarray().T)
    expected = inverse_of_transpose[:, 7] if transpose else inverse_of_transpose[7]
    solved = LinearSystem(matrix).solve(b, transpose=transpose)
    np.testing.assert_allclose(solved, expected, rtol=1e-7, atol=1e-270)


@pytest.mark.parametrize(("branching", "sharpness"), [(3, 1), (2, 10)])
def test_a_large_random_problem_is_never_factored(branching, sharpness, monkeypatch):
    monkeypatch.delattr(LinearSystem, "_factored")
    mdp = pgjax.envs.garnet(20_000, 2, branching, discount=0.999)
    system, start = LinearSystem(bellman_matrix(mdp, sharpness)), np.eye(1, 20_000)[0]
    assert system.solve(start, transpose=True).sum() == pytest.approx(1000, rel=1e-10)
    np.testing.assert_allclose(system.solve(np.ones(20_000)), 1000, rtol=1e-10)
