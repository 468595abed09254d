import numpy as np
import pytest
from scipy import sparse, special

import pgjax
from pgjax import memory
from pgjax.envs import from_arrays, garnet
from pgjax.exact import horizon
from pgjax.exact.chain import Chain
from pgjax.exact.linear import ENTRYWISE, Equation
from tests.support import deterministic, random_problem, solve_uniform


def grid(rows, columns, discount, **options):
    layout = ["G" + "." * (columns - 1), *["." * columns] * (rows - 1)]
    return pgjax.envs.gridworld(layout, discount=discount, **options)


def walk(size, discount, dense_row=False):
    steps = sparse.lil_array((sparse.eye_array(size, k=1) + sparse.eye_array(size, k=-1)) / 2)
    steps[-1, -1] = 0.5
    if dense_row:
        steps[size // 2] = 1 / size
    return from_arrays(steps, np.sin(np.arange(size)), size // 3, terminal=[0], discount=discount)


def chain_of(mdp, sharpness=1):
    logits = sharpness * np.random.default_rng(0).normal(size=(mdp.num_states, mdp.num_actions))
    return Chain(mdp, special.softmax(logits, axis=1))


def matrix_of(chain):
    """I − γP, straight from the outcomes."""
    mdp, (pairs, next_states, probs, _, ends) = chain.mdp, chain.mdp.outcomes
    steps = np.zeros((mdp.num_states,) * 2)
    chances = chain.policy.ravel()[pairs] * probs * ~ends
    np.add.at(steps, (pairs // mdp.num_actions, next_states), chances)
    return np.eye(len(steps)) - mdp.discount * steps


CHAINS = {
    "random": lambda: chain_of(garnet(1000, 2, 3, discount=0.99999)),
    "nearly deterministic": lambda: chain_of(garnet(1000, 2, 1), sharpness=20),
    "tiny entries": lambda: chain_of(grid(30, 30, 0.5)),
    "slow to mix": lambda: chain_of(grid(1, 900, 1 - 1e-7)),
    "a walk that GMRES gets wrong": lambda: chain_of(walk(300, 1)),
    "one dense row": lambda: chain_of(walk(900, 0.9999, dense_row=True)),
    "dense": lambda: chain_of(garnet(300, 1, 200)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_every_entry_can_be_accurate(name):
    chain = CHAINS[name]()
    inverse, b = np.linalg.inv(matrix_of(chain).T).T, np.eye(len(chain.start))[7]
    system = chain.system(chain.mdp.discount)
    v, visits = system.solve(Equation(b), Equation(b, True), tolerance=ENTRYWISE)
    np.testing.assert_allclose([v, visits], [inverse[:, 7], inverse[7]], rtol=1e-7, atol=1e-270)


@pytest.mark.parametrize("name", CHAINS)
def test_the_error_bound_holds_and_is_small(name):
    mdp = CHAINS[name]().mdp
    chain = Chain(mdp, np.full((mdp.num_states, mdp.num_actions), 1 / mdp.num_actions))
    matrix, solution = matrix_of(chain), solve_uniform(mdp)
    v, visits = np.linalg.solve(matrix, chain.rewards), np.linalg.solve(matrix.T, chain.start)
    assert abs(solution.value - chain.start @ v) <= solution.error_bound
    assert solution.error_bound < 1e-6 * visits @ np.abs(chain.rewards)
    np.testing.assert_allclose(solution.v, v, atol=1e-8 * np.abs(v).max())
    np.testing.assert_allclose(solution.visits, visits, atol=1e-8 * visits.max())


@pytest.mark.parametrize(("branching", "sharpness"), [(3, 1), (2, 10)])
def test_a_large_random_problem_is_never_factored(branching, sharpness):
    system = chain_of(garnet(20_000, 2, branching), sharpness).system(0.999)
    ones, start = np.ones(20_000), np.eye(1, 20_000)[0]
    v, visits = system.solve(Equation(ones), Equation(start, True))
    assert system.method != "LU"
    np.testing.assert_allclose([*v, visits.sum()], 1000, rtol=1e-9)


@pytest.mark.parametrize(("discount", "method"), [(0.9, "BiCGSTAB"), (0.99999, "LU")])
def test_a_large_grid_goes_to_the_method_that_suits_it(discount, method):
    solution = solve_uniform(grid(200, 200, discount))
    assert solution.method == method
    assert solution.value == pytest.approx(-solution.visits.sum(), rel=1e-9)
    assert solution.error_bound < 1e-8 * abs(solution.value)


def test_a_long_horizon_is_computed_in_stretches(monkeypatch):
    monkeypatch.setattr(horizon, "_KEPT", 1)
    problem = random_problem(0, horizon=53, exit_weight=0.01)
    solution = pgjax.solve(problem.mdp, problem.policy, problem.params)
    assert solution.value == pytest.approx(problem.value(problem.params), rel=1e-6)
    np.testing.assert_allclose(solution.grad["b"], problem.grad()[:3], rtol=1e-5)


def test_a_horizon_that_the_discount_hides_costs_nothing():
    loop = deterministic([[0]], [1], discount=0.9, horizon=10**9)
    assert solve_uniform(loop).value == pgjax.optimal(loop).value == pytest.approx(10)


def test_what_cannot_fit_is_refused_with_its_size(monkeypatch):
    with pytest.raises(MemoryError, match=r"1,000,000,000 states.*GB"):
        garnet(10**9, 100, 100)
    with pytest.raises(ValueError, match="horizon of 1,000,000,000"):
        solve_uniform(deterministic([[0]], [1], horizon=10**9))
    mdp = grid(200, 200, 0.99999)
    monkeypatch.setattr(memory, "physical_memory", lambda: 1e6)
    with pytest.raises(MemoryError, match="40,000 states"):
        solve_uniform(mdp)
