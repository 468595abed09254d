import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from scipy import special, stats

import pgjax
from pgjax.envs import from_gymnasium
from tests.support import solve_uniform

TOY_TEXT = [
    name for name, spec in gymnasium.registry.items() if "toy_text" in str(spec.entry_point)
]
WITH_TABLES = [name for name in TOY_TEXT if hasattr(gymnasium.make(name).unwrapped, "P")]


@pytest.mark.parametrize(
    ("name", "options", "value"),
    [
        ("FrozenLake-v1", {}, 0.013939795959),
        ("FrozenLake8x8-v1", {}, 0.0019013954948),
        ("Taxi-v4", {}, -771.09099945),
        ("Taxi-v4", {"horizon": None}, -9681.7929719),
        ("CliffWalking-v1", {}, -65375.130399),
    ],
)
def test_the_value_of_the_uniform_policy(name, options, value):
    mdp = from_gymnasium(gymnasium.make(name), **options)
    assert solve_uniform(mdp).value == pytest.approx(value, rel=1e-10)


def test_the_mean_length_of_a_cliff_walk():
    mdp = from_gymnasium(gymnasium.make("CliffWalking-v1"))
    assert solve_uniform(mdp).visits.sum() == pytest.approx(6453.1230306, rel=1e-10)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in WITH_TABLES],
        ("Taxi-v4", {"is_rainy": True, "max_episode_steps": 12}),
        ("FrozenLake-v1", {"success_rate": 0.7, "reward_schedule": (5, -1, -0.1)}),
    ],
)
def test_the_value_matches_play_in_gymnasium(name, options):
    env, rng = gymnasium.make(name, **options), np.random.default_rng(0)
    logits = 5 * np.exp(pgjax.optimal(from_gymnasium(env, discount=0.99, horizon=None)).logits)
    bounds = special.softmax(logits, axis=1).cumsum(1)

    def play(seed):
        (state, _), total, weight, over = env.reset(seed=seed), 0, 1, False
        while not over:
            state, reward, *ends, _ = env.step(int(bounds[state].searchsorted(rng.random())))
            total, weight, over = total + weight * reward, weight * 0.99, any(ends)
        return total

    returns = [play(seed) for seed in range(2000)]
    exact = pgjax.solve(from_gymnasium(env, discount=0.99), pgjax.softmax_policy, logits)
    assert abs(np.mean(returns) - exact.value) < 4 * stats.sem(returns) < 0.2 * abs(exact.value)


def test_the_horizon_is_the_tightest_time_limit():
    lake = gymnasium.make("FrozenLake-v1")
    assert from_gymnasium(wrappers.RecordEpisodeStatistics(lake)).horizon == 100
    assert from_gymnasium(wrappers.TimeLimit(lake, 500)).horizon == 100
    assert from_gymnasium(wrappers.TimeLimit(FrozenLakeEnv(), 7)).horizon == 7
    assert from_gymnasium(lake.unwrapped).horizon is None
    assert from_gymnasium(lake, horizon=300).horizon == 300


class Faithful(FrozenLakeEnv):
    def step(self, action):
        return super().step(action)


class Shaped(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.01, *rest


class Moved(FrozenLakeEnv):
    def reset(self, **options):
        super().reset(**options)
        self.s = 1
        return self.s, {}


def test_a_subclass_that_follows_its_table_loads_untouched():
    env = Faithful()
    assert solve_uniform(from_gymnasium(env, horizon=100)).value == pytest.approx(0.013939795959)
    assert not hasattr(env, "s")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("Blackjack-v1"), "no transition table"),
        (lambda: gymnasium.make("CartPole-v1"), "no transition table"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: wrappers.TransformReward(FrozenLakeEnv(), abs), "wrapper TransformReward"),
        (lambda: wrappers.TimeLimit(wrappers.Autoreset(FrozenLakeEnv()), 9), "wrapper Autoreset"),
        (lambda: gymnasium.make_vec("FrozenLake-v1", 2), "one environment"),
        (lambda: "FrozenLake-v1", "gymnasium.make"),
        (Shaped, "does not reflect its step: in state 0"),
        (Moved, "does not reflect its reset"),
    ],
)
def test_what_the_table_does_not_reflect_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_gymnasium(make())
