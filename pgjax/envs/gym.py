"""MDPs from the transition tables of Gymnasium environments."""

import copy
from typing import Any, Literal

import numpy as np

from pgjax.envs.mdp import MDP, Outcomes, as_numbers, build_mdp

_HARMLESS_WRAPPERS = (
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
)
_TRIAL_STEPS = 2000


def from_gymnasium(
    env: Any, *, discount: float = 1.0, horizon: int | Literal["time limit"] | None = "time limit"
) -> MDP:
    """Makes an MDP from an environment's table `P` and its `initial_state_distrib`.

    Wrappers and options that the table does not reflect are refused.

    Args:
        env: FrozenLake, Taxi, CliffWalking, or an environment with a table like theirs.
        discount: γ, in [0, 1].
        horizon: The most steps in an episode: by default the environment's time limit. None lifts
            the limit.
    """
    import gymnasium  # An optional dependency.

    if not isinstance(env, gymnasium.Env):
        raise TypeError(
            f"Expected one environment from gymnasium.make(...), but got {type(env).__name__}."
        )
    inner = env.unwrapped
    name = type(inner).__name__
    spaces = (inner.observation_space, inner.action_space)
    if not hasattr(inner, "P"):
        raise ValueError(
            f"{name} has no transition table P. Write its table with pgjax.envs.from_outcomes."
        )
    if not hasattr(inner, "initial_state_distrib"):
        raise ValueError(f"{name} has no initial_state_distrib to say where episodes start.")
    if not all(isinstance(s, gymnasium.spaces.Discrete) and s.start == 0 for s in spaces):
        raise ValueError(f"The spaces of {name} must be Discrete and start at 0, but are {spaces}.")
    if getattr(inner, "fickle_passenger", False):
        raise ValueError(f"The table of {name} does not reflect fickle_passenger=True.")

    limit = _time_limit(env, gymnasium)
    shape = (int(spaces[0].n), int(spaces[1].n))  # type: ignore[attr-defined]
    mdp = build_mdp(
        _outcomes(inner.P, shape),
        shape,
        inner.initial_state_distrib,
        discount=discount,
        horizon=limit if horizon == "time limit" else horizon,
    )
    if not all(f.__module__.startswith("gymnasium.") for f in (inner.step, inner.reset)):
        _compare_with_play(inner, mdp)
    return mdp


def _time_limit(env: Any, gymnasium: Any) -> int | None:
    """Returns the tightest time limit among the wrappers, none of which may do anything else."""
    harmless = [getattr(gymnasium.wrappers, name) for name in _HARMLESS_WRAPPERS]
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) is gymnasium.wrappers.TimeLimit:
            limits.append(env._max_episode_steps)  # `spec` lacks it unless `make` built the env.
        elif type(env) not in harmless:
            raise ValueError(
                f"The table does not reflect the wrapper {type(env).__name__}. Remove it, or "
                "write the changed table with pgjax.envs.from_outcomes."
            )
        env = env.env
    return min(limits, default=None)


def _outcomes(table: Any, shape: tuple[int, int]) -> Outcomes:
    rows: list[tuple[Any, ...]] = []
    for pair, (state, action) in enumerate(np.ndindex(shape)):
        try:
            rows += [(pair, s, p, r, done) for p, s, r, done in table[state][action]]
        except (LookupError, TypeError, ValueError):
            raise ValueError(
                f"P[{state}][{action}] must list (probability, next state, reward, terminated)."
            ) from None
    pairs, next_states, probs, rewards, done = as_numbers("P", rows).reshape(-1, 5).T.copy()
    return Outcomes(pairs.astype(np.int64), next_states, probs, rewards, done != 0)


def _compare_with_play(inner: Any, mdp: MDP) -> None:
    """Plays a copy of an environment whose code is not Gymnasium's, and so may ignore its table."""
    env = copy.deepcopy(inner, {id(inner.P): inner.P})
    env.render_mode = None
    unreflected = f"The table of {type(inner).__name__} does not reflect its"
    ended = True
    for t, action in enumerate(np.random.default_rng(0).choice(mdp.num_actions, _TRIAL_STEPS)):
        if ended:
            state, _ = env.reset(seed=t)
            if state not in env.observation_space or not mdp.start[state]:
                raise ValueError(f"{unreflected} reset, which gave state {state}.")
        after, reward, ended, truncated, _ = env.step(int(action))
        if truncated or not any(
            p > 0 and (s, done) == (after, ended) and np.isclose(r, reward)
            for p, s, r, done in inner.P[state][action]
        ):
            raise ValueError(
                f"{unreflected} step: in state {state}, action {action} gave state {after}, reward "
                f"{reward}, terminated={ended} and truncated={truncated}."
            )
        state = after
