"""Envs as users write them: any pytrees, and the mistakes that are refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import pgjax
from pgjax.envs import Env, bounded
from tests.support import KEY, assert_agrees, coin_policy, flat


def counting(step, **options):
    return Env(lambda key: (0, 0.0), step, **{"horizon": 3} | options)


def estimate(env, policy=coin_policy, params=0.0, draws=4, **options):
    return pgjax.estimate(pgjax.reinforce(env, policy, **options), KEY, params, draws=draws)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda k, s, a: (s, 0.0, 1, False, {}), r"must return 4 values.*returned 5.*from_gymnax"),
        (lambda k, s, a: (s, 1, False), "must return 4 values.*returned 3"),
        (lambda k, s, a: (s, 0.0, jnp.ones(1), False), r"scalar reward.*\(1,\)"),
        (lambda k, s, a: (s, 0.0, 1, jnp.zeros(2, bool)), "scalar terminated"),
        (lambda k, s, a: (s, jnp.zeros(2), 1, False), r"observation with shape \(2,\)"),
        (lambda k, s, a: ({"x": s}, 0.0, 1, False), "differ in structure"),
        (lambda k, s, a: (s + 1, 0.0, 1 / (s - 1), False), "reward that is NaN or infinite"),
        (lambda k, s, a: (s, jnp.nan, 1, False), "observation that holds NaN"),
        (lambda k, s, a: (s, 0.0, False, 0.5), "neither true nor false"),
    ],
)
def test_a_bad_step_is_refused_by_name(step, message):
    with pytest.raises(ValueError, match=message):
        pgjax.sample_episodes(counting(step), coin_policy, KEY, 0.0, episodes=2, max_steps=3)


def test_a_nan_fails_a_draw_at_once_even_if_nothing_would_end_it():
    env = counting(lambda k, s, a: (s + 1, 0.0, jnp.log(5.5 - s), False), horizon=None)
    with pytest.raises(ValueError, match=r"Draw 0 failed.*reward that is NaN"):
        estimate(env, max_steps=2**30)


def test_an_episode_that_never_ends_is_seen_without_running_them_all():
    with pytest.raises(ValueError, match="did not terminate within max_steps=2000000"):
        estimate(counting(lambda k, s, a: (s, 0.0, a, False), horizon=None))


def test_a_bad_policy_is_refused_by_name():
    env = counting(lambda k, s, a: (s, 0.0, a, False))
    with pytest.raises(TypeError, match="must return a distribution"):
        estimate(env, lambda p, x: p)
    with pytest.raises(ValueError, match="log-probability of its own action is not finite"):
        estimate(env, lambda p, x: pgjax.Normal(0, p), -1.0)


@pytest.mark.parametrize("ends_by", ["termination", "horizon"])
def test_what_follows_the_end_never_reaches_the_gradient(ends_by):
    def step(key, state, action):
        spoiled = jnp.where(state >= 2, jnp.nan, 0)
        ends = (state == 2) & (ends_by == "termination")
        return state + 1 + spoiled, state + spoiled, action + 0 * state, ends

    def policy(theta, x):
        return pgjax.Bernoulli(logits=theta + 0 * theta * x)

    env = counting(step, horizon=3 if ends_by == "horizon" else 50)
    estimator = pgjax.actor_critic(env, policy, lambda w, x: w * x)
    sampled = pgjax.estimate(estimator, KEY, {"policy": 0.0, "critic": 1.0})
    assert abs(sampled.grad["policy"] - 0.75) < 4 * sampled.grad_stderr["policy"] < 0.03
    assert np.isfinite(sampled.grad["critic"])
    episodes = pgjax.sample_episodes(env, policy, KEY, 0.0, episodes=4, max_steps=6)
    assert np.isfinite(flat(episodes)).all()
    assert (episodes.mask.sum(1) == 3).all()
    assert episodes.terminated.all()


def test_any_pytrees_serve_and_a_state_that_starts_whole_is_not_rounded():
    def step(key, state, action):
        total = state["total"] + action["move"].sum() / 2 + action["gears"][0] + action["gears"][1]
        return state | {"total": total}, (total, {"odd": True}), total, False

    def policy(p, observation):
        gears = pgjax.Bernoulli(probs=p[2]), pgjax.Categorical(logits=jnp.array([0, p[3]]))
        return {"move": pgjax.Normal(p[:2], 1), "gears": gears}

    env = Env(lambda key: ({"total": 0, "key": key}, (0, {"odd": False})), step, horizon=2)
    sampled = estimate(env, policy, np.array([0.2, 0.3, 0.25, 0]), draws=128)
    assert_agrees(sampled, 3 * (0.25 + 0.25 + 0.5), 3 * np.array([0.5, 0.5, 1, 0.25]))


def one_move():
    return counting(lambda k, s, a: (s, 0.0, a**2, True))


def truth(shape, loc, scale):
    """E[shape(x)²] for a normal x, and its gradient."""

    def mean(weight):
        def term(z):
            return shape(loc + scale * z) ** 2 * weight(z) * stats.norm.pdf(z)

        return integrate.quad(term, -9, 9, limit=200)[0]

    return mean(lambda z: 1), [mean(lambda z: z / scale), mean(lambda z: (z * z - 1) / scale)]


@pytest.mark.parametrize("squash", [True, False])
def test_bounded_actions_are_scored_before_the_bounds(squash):
    env = bounded(one_move(), -1, 3, squash=squash)
    sampled = estimate(env, lambda p, x: pgjax.Normal(*p), (1.0, 2.0), draws=256)
    shape = (lambda x: 1 + 2 * np.tanh(x)) if squash else lambda x: np.clip(x, -1, 3)
    assert_agrees(sampled, *truth(shape, 1, 2))


def test_a_librarys_tanh_is_scored_before_it_saturates():
    import distrax

    def policy(p, x):
        return distrax.Transformed(distrax.Normal(*p), distrax.Tanh())

    sampled = estimate(one_move(), policy, (1.0, 5.0), draws=1024)  # One in 14 rounds to ±1.
    assert_agrees(sampled, *truth(np.tanh, 1, 5))


def test_a_transform_with_params_is_scored_whole_and_a_moving_support_is_refused():
    from numpyro import distributions as d

    def shifted(p, x):
        return d.TransformedDistribution(d.Laplace(), d.transforms.AffineTransform(p, 1.0))

    assert_agrees(estimate(one_move(), shifted, 1.5, draws=256), 1.5**2 + 2, 3)
    with pytest.raises(ValueError, match=r"support.*moves"):
        estimate(one_move(), lambda p, x: d.Uniform(0, p), 1.0)


def test_an_env_may_be_batched_through_what_it_closes_over():
    def gradient(prize):
        env = counting(lambda k, s, a: (s, 0.0, prize * a, True))
        return pgjax.reinforce(env, coin_policy)(KEY, 0.0)[1]

    grads = np.asarray(jax.vmap(gradient)(jnp.array([1.0, -3.0])))
    assert grads[0] == pytest.approx(0.25, rel=0.02)
    assert grads[1] == pytest.approx(-3 * grads[0], rel=1e-4)
