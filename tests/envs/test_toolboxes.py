import jax.numpy as jnp
import numpy as np
import pytest
from mdptoolbox import example
from mdptoolbox import mdp as toolbox
from quantecon import markov
from scipy import sparse

import pgjax
from pgjax.envs import from_mdptoolbox, from_quantecon
from tests.support import KEY, assert_unbiased, shared_policy, solve_uniform


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_forest(is_sparse):
    def best(**objective):
        return pgjax.optimal(from_mdptoolbox(*example.forest(is_sparse=is_sparse), **objective))

    np.testing.assert_allclose(best(discount=0.9).v, [26.244, 29.484, 33.484], rtol=1e-12)
    np.testing.assert_allclose(best(discount=0.9, horizon=3).v, [2.6973, 5.9373, 9.9373])
    assert best(average_reward=True).value == pytest.approx(3.24, rel=1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("container", [list, tuple, lambda x: np.array([*x, None], object)[:-1]])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_the_toolboxs_random_problems(container, convert):
    np.random.seed(0)  # noqa: NPY002
    transitions, rewards = example.rand(10, 3)
    for given in (rewards, rewards[0, 0], rewards[:, 0].T):
        reference = toolbox.PolicyIteration(transitions, given, 0.9)
        reference.run()
        given = container([*map(convert, given)]) if given.ndim == 3 else given
        mdp = from_mdptoolbox(container([*map(convert, transitions)]), given, discount=0.9)
        np.testing.assert_allclose(pgjax.optimal(mdp).v, reference.V, rtol=1e-9)


def test_the_toolboxs_small_problem():
    best = pgjax.optimal(from_mdptoolbox(*example.small(), discount=0.9))
    np.testing.assert_allclose(best.v, [42.44186046511628, 36.04651162790698])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "problem", [example.small(), example.forest(), example.forest(5, is_sparse=True)]
)
def test_a_solvers_own_tables(problem):
    solver = toolbox.PolicyIteration(*problem, 0.9)
    dense = toolbox.PolicyIteration(
        [sparse.csr_array(p).toarray() for p in solver.P], problem[1], 0.9
    )
    dense.run()
    best = pgjax.optimal(from_mdptoolbox(solver.P, solver.R, discount=0.9))
    np.testing.assert_allclose(best.v, dense.V, rtol=1e-9)


def test_rewards_of_a_square_problem_are_read_by_their_form():
    transitions, rewards = example.small()
    for given in (rewards.tolist(), tuple(map(tuple, rewards)), tuple(rewards.T)):
        best = pgjax.optimal(from_mdptoolbox(transitions, given, discount=0.9))
        assert best.v[0] == pytest.approx(42.44186046511628)
    with pytest.raises(ValueError, match=r"S = A.*np\.stack\(R\).*tuple\(R\)"):
        from_mdptoolbox(transitions, list(rewards), discount=0.9)
    with pytest.raises(TypeError, match="needs a discount"):
        from_mdptoolbox(transitions, rewards)


def two_states(form):
    if form == "product":
        transitions = [[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]]
        return markov.DiscreteDP([[5, 10], [-1, -np.inf]], transitions, 0.95)
    transitions = [(0, 1), (0.5, 0.5), (0, 1)]
    transitions = sparse.csr_matrix(transitions) if form == "sparse pairs" else transitions
    return markov.DiscreteDP([-1, 5, 10], transitions, 0.95, [1, 0, 0], [0, 0, 1])


@pytest.mark.parametrize("form", ["product", "pairs", "sparse pairs"])
def test_quantecons_two_states(form):
    mdp = from_quantecon(two_states(form))
    best = pgjax.optimal(mdp)
    np.testing.assert_allclose(best.v, [-8.5714285714, -20], rtol=1e-10)
    assert best.q[1, 1] == -np.inf
    assert not mdp.terminal.any()
    assert solve_uniform(mdp).v[1] == pytest.approx(-20)


def test_quantecons_random_problem():
    ddp = markov.random_discrete_dp(40, 5, 0.97, k=3, random_state=0)
    reference, best = ddp.solve("policy_iteration"), pgjax.optimal(from_quantecon(ddp))
    np.testing.assert_allclose(best.v, reference.v, rtol=1e-9)
    np.testing.assert_array_equal(best.actions, reference.sigma)


def test_an_infeasible_action_is_never_sampled():
    mdp, params = from_quantecon(two_states("product"), horizon=2), jnp.array([0.0, 1])
    assert_unbiased(mdp, shared_policy, params, draws=4000)
    episodes = pgjax.sample_episodes(mdp, shared_policy, KEY, params, episodes=64, max_steps=2)
    stuck = np.asarray(episodes.observations == 1)
    assert stuck.any()
    assert not episodes.actions[stuck].any()
    assert not episodes.log_probs[stuck].any()
    exact = pgjax.solve(mdp, shared_policy, params).value
    assert pgjax.exact_value(mdp, shared_policy, params) == pytest.approx(exact, rel=1e-5)


def test_a_policy_with_no_feasible_action_is_refused():
    with pytest.raises(ValueError, match=r"state 1.*infeasible"):
        pgjax.solve(from_quantecon(two_states("pairs")), shared_policy, np.array([-np.inf, 0]))
