"""The solver and the sampler accept, and refuse, the same policies."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest

import pgjax
from tests.support import KEY, assert_agrees, assert_unbiased, deterministic, shared_policy

CORRIDOR = pgjax.envs.short_corridor(horizon=10)


def solve(mdp, policy, params):
    return pgjax.solve(mdp, policy, params)


def sample(mdp, policy, params):
    return pgjax.estimate(pgjax.reinforce(mdp, policy), KEY, params, draws=256)


def pair(theta):
    return jnp.stack([0, theta])


@pytest.mark.parametrize(
    "distribution",
    [
        lambda theta: pgjax.Bernoulli(logits=theta),
        lambda theta: pgjax.Bernoulli(probs=jax.nn.sigmoid(theta)),
        lambda theta: pgjax.Categorical(probs=jnp.exp(pair(theta))),
        lambda theta: distrax.Categorical(logits=pair(theta)),
        lambda theta: distrax.Bernoulli(logits=theta),
        lambda theta: distrax.Softmax(2 * pair(theta), temperature=2),
        lambda theta: numpyro.Categorical(logits=pair(theta)),
        lambda theta: numpyro.Bernoulli(probs=jax.nn.sigmoid(theta)),
    ],
)
def test_every_form_of_one_policy_has_one_gradient(distribution):
    expected = solve(CORRIDOR, shared_policy, np.array([0, 0.8]))
    exact = solve(CORRIDOR, lambda theta, state: distribution(theta), 0.8)
    assert (exact.value, exact.grad) == pytest.approx((expected.value, expected.grad[1]), rel=1e-5)


@pytest.mark.parametrize(
    "policy",
    [
        lambda theta, state: pgjax.Bernoulli(probs=jax.nn.sigmoid(theta)),
        lambda theta, state: distrax.Categorical(logits=pair(theta)),
        lambda theta, state: numpyro.Bernoulli(logits=theta),
    ],
)
def test_the_sampler_takes_those_forms_too(policy):
    exact = solve(CORRIDOR, policy, 0.8)
    assert_agrees(sample(CORRIDOR, policy, 0.8), exact.value, exact.grad)


@pytest.mark.parametrize("run", [solve, sample])
@pytest.mark.parametrize(
    ("policy", "params", "message"),
    [
        (pgjax.softmax_policy, np.zeros((4, 3)), "has 3 actions, but the MDP has 2"),
        (pgjax.softmax_policy, np.zeros((4, 1)), "has 1 actions, but the MDP has 2"),
        (pgjax.softmax_policy, np.zeros(8), r"needs params \[S, A\]"),
        (pgjax.softmax_policy, np.zeros((3, 2)), "3 rows: too few rows for the MDP's 4"),
        (lambda p, s: pgjax.Categorical(p[s]), np.zeros((3, 2)), "in state 3: .* too few rows"),
        (lambda p, s: pgjax.Categorical(jnp.take(p, s, 0)), np.zeros((2, 2)), "too few rows"),
        (lambda p, s: distrax.Categorical(p["t"][s]), {"t": np.zeros((2, 2))}, "too few rows"),
        (lambda p, s: numpyro.Categorical(logits=p), np.zeros(3), "has 3 actions"),
        (pgjax.softmax_policy, np.array([[0, 0], [0, np.nan]] * 2), "in state 1 sum to nan"),
        (pgjax.softmax_policy, np.array([[0, 0], [-np.inf] * 2] * 2), "every action is masked"),
        (lambda p, s: pgjax.Categorical(probs=p), np.array([-1, -1]), "negative probability"),
        (lambda p, s: pgjax.Categorical(logits=p), np.zeros((4, 2)), "batch of distributions"),
        (lambda p, s: p[s], np.zeros((4, 2)), "must return a Categorical"),
        (lambda p, s: pgjax.Normal(p, 0.5), 0.5, "not Normal"),
        (lambda p, s: pgjax.Bernoulli(jnp.sqrt(p)), 0.0, "grad is .*not finite"),
    ],
)
def test_a_bad_policy_is_refused_by_name(run, policy, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(CORRIDOR, policy, params)


@pytest.mark.parametrize("run", [solve, sample])
@pytest.mark.parametrize(
    "table", [[[0, 1], [1, 0], [0, 0], [0, 0]], np.eye(4, 2, dtype=int)[:, ::-1]], ids=type
)
def test_lists_and_integers_are_params_too(run, table):
    clean = run(CORRIDOR, pgjax.softmax_policy, jnp.asarray(table, float))
    np.testing.assert_allclose(run(CORRIDOR, pgjax.softmax_policy, table).grad, clean.grad, 1e-5)


def test_masked_actions_and_undefined_terminal_rows_are_safe():
    mdp = deterministic([[1, 2, 0], [2, 0, 2], [2, 2, 2]], [[1, 0, 9], [3, 9, -1], [0, 0, 0]])
    logits = np.array([[0, 0, -np.inf], [0, -np.inf, 0], [-np.inf] * 3])
    sampled = assert_unbiased(mdp, pgjax.softmax_policy, logits, draws=256)
    assert solve(mdp, pgjax.softmax_policy, logits).value == pytest.approx(1)
    assert not sampled.grad[np.isinf(logits)].any()


def test_a_zero_probability_that_moves_is_solved_but_not_sampled():
    bandit = deterministic([[1, 1, 1]] * 2, [[1, 3, 10], [0, 0, 0]])

    def direct(probs, state):
        return pgjax.Categorical(probs=probs)

    probs = np.array([0.5, 0.5, 0])
    np.testing.assert_allclose(solve(bandit, direct, probs).grad, [-1, 1, 8], rtol=1e-6)
    with pytest.raises(ValueError, match="probability 0, which changes"):
        sample(bandit, direct, probs)
    assert_unbiased(bandit, lambda p, s: direct(p * jnp.array([1, 1, 0]), s), probs, draws=16)


def test_a_policy_may_hold_a_batched_loop():
    def looping(logits, state):
        count_to = jax.vmap(lambda n: jax.lax.while_loop(lambda i: i < n, lambda i: i + 1, 0))
        return pgjax.Categorical(logits=logits + count_to(jnp.arange(2)))

    expected = solve(CORRIDOR, shared_policy, np.arange(2)).value
    assert solve(CORRIDOR, looping, np.zeros(2)).value == pytest.approx(expected)


def test_half_precision_params():
    assert_unbiased(CORRIDOR, shared_policy, jnp.array([0, 1], jnp.bfloat16), draws=32, power=0.1)


@pytest.mark.parametrize(
    ("read", "same"),
    [
        (lambda p, s: p.at[s].get(mode="clip"), [0, 1, 1]),
        (lambda p, s: p.at[s].get(mode="fill", fill_value=0), [0, 1, 2]),
        (lambda p, s: jnp.take(p, s, axis=0, mode="clip"), [0, 1, 1]),
        (lambda p, s: jnp.zeros(2).at[s].set(1, mode="drop") @ p, [0, 1, 2]),
        (lambda p, s: jax.lax.cond(s < 2, lambda: p[s], lambda: p[0]), [0, 1, 0]),
    ],
)
def test_indexing_past_the_end_on_purpose_is_accepted(read, same):
    mdp, table = pgjax.envs.short_corridor(), np.array([[1.0, 0], [0, 2], [0, 0]])
    found = pgjax.solve(mdp, lambda p, s: pgjax.Categorical(read(p, s)), table[:2])
    assert found.value == pytest.approx(
        pgjax.solve(mdp, pgjax.softmax_policy, table[[*same, 0]]).value
    )


@pytest.mark.parametrize(
    "read",
    [
        lambda p, s: p[s],  # It traces as the first of those above does.
        lambda p, s: p[jnp.array([s, 0])].sum(0),
        lambda p, s: jax.lax.cond(s > 0, lambda: jax.jit(lambda: p[s])(), lambda: p[0]),
    ],
)
def test_indexing_past_the_end_by_accident_is_refused(read):
    with pytest.raises(ValueError, match="in state 2: its table has too few rows"):
        pgjax.solve(
            pgjax.envs.short_corridor(), lambda p, s: pgjax.Categorical(read(p, s)), np.eye(2)
        )


@pytest.mark.parametrize(
    ("read", "remedy"),
    [
        (lambda p, s: p["logits"][p["rows"][s]], "Close over integers"),
        (lambda p, s: np.eye(4, 2)[s] @ p["logits"], r"Wrap a table in jnp\.asarray"),
    ],
)
def test_an_index_that_jax_cannot_take_has_a_remedy(read, remedy):
    params = {"logits": np.eye(2), "rows": np.array([0, 1, 0, 0])}
    with pytest.raises(TypeError, match=remedy):
        pgjax.solve(pgjax.envs.short_corridor(), lambda p, s: pgjax.Categorical(read(p, s)), params)


@pytest.mark.parametrize("layer", ["BatchNorm", "Dropout"])
def test_the_state_of_an_nnx_model_is_not_taken_for_weights(layer):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs, size = nnx.Rngs(0), {"BatchNorm": 2, "Dropout": 0.5}[layer]
    model = nnx.Sequential(nnx.Embed(4, 2, rngs=rngs), getattr(nnx, layer)(size, rngs=rngs))
    model.eval()
    graph, weights, rest = nnx.split(model, nnx.Param, ...)

    def policy(params, state):
        return pgjax.Categorical(nnx.merge(graph, params, rest)(state))

    with pytest.raises(TypeError, match=r"nnx\.split\(model, nnx\.Param, \.\.\.\)"):
        pgjax.solve(pgjax.envs.short_corridor(), policy, nnx.split(model)[1])
    grad = pgjax.solve(pgjax.envs.short_corridor(), policy, weights).grad
    assert np.any(jax.tree.leaves(grad)[0])
