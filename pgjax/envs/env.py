"""A problem given by two JAX functions, and the contract that they are held to."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.arguments import PyTree, as_count, as_function, named_leaves, other_structure
from pgjax.envs.mdp import MDP, as_discount

_RETURNS = {
    "reset": ("state", "observation"),
    "step": ("state", "observation", "reward", "terminated"),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Env:
    """A problem with the objective J = E[Σ_{t < horizon} γᵗ r_t], summed until termination.

    States, observations and actions are any pytrees of arrays. Both functions are pure, and are
    written for one episode.

    Attributes:
        reset: `reset(key) -> (state, observation)`.
        step: `step(key, state, action) -> (state, observation, reward, terminated)`.
        num_actions: If given, a policy must choose one of so many.
    """

    reset: Callable[..., Any]
    step: Callable[..., Any]
    _: dataclasses.KW_ONLY
    discount: float = 1.0
    horizon: int | None = None
    num_actions: int | None = None

    def __post_init__(self) -> None:
        for name in _RETURNS:
            if not callable(function := getattr(self, name)):
                raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
        object.__setattr__(self, "discount", as_discount(self.discount))
        for name in ("horizon", "num_actions"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_count(name, count))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(discount={self.discount}, horizon={self.horizon})"


def require_problem(env: Any) -> Env | MDP:
    if not isinstance(env, Env | MDP):
        raise TypeError(
            f"Expected a pgjax MDP or Env, but got {type(env).__name__}. Make one with "
            "pgjax.envs.from_gymnasium, from_gymnax, from_arrays or Env."
        )
    return env


class Situation(NamedTuple):
    state: PyTree
    observation: PyTree


def checked_reset(env: Env, key: jax.Array) -> Situation:
    return Situation(*_as_arrays("reset", as_function(env.reset)(key)))


def checked_step(
    env: Env, key: jax.Array, state: PyTree, action: PyTree, like: Situation
) -> tuple[Situation, jax.Array, jax.Array]:
    """Returns what follows, the reward and whether it terminated. `like` has reset's shapes."""
    *after, reward, terminated = _as_arrays("step", as_function(env.step)(key, state, action))
    for name, x in (("reward", reward), ("terminated", terminated)):
        if not isinstance(x, jax.Array) or x.ndim:
            raise ValueError(
                f"The environment's step must return a scalar {name}, but its shape is "
                f"{jax.tree.map(jnp.shape, x)}."
            )
    for name, new, old in zip(_RETURNS["reset"], after, like, strict=True):
        _require_alike(name, new, old)
    return Situation(*after), reward, terminated


def _as_arrays(name: str, result: Any) -> tuple[PyTree, ...]:
    wanted, is_tuple = _RETURNS[name], isinstance(result, tuple | list)
    if not is_tuple or len(result) != len(wanted):
        got = f"{len(result)} values" if is_tuple else "one"
        hint = " For gymnax, use pgjax.envs.from_gymnax." * (is_tuple and len(result) > 4)
        raise ValueError(
            f"The environment's {name} must return {len(wanted)} values, ({', '.join(wanted)}), "
            f"but returned {got}.{hint}"
        )
    return jax.tree.map(jnp.asarray, tuple(result))


def _require_alike(name: str, new: PyTree, old: PyTree) -> None:
    if jax.tree.structure(new) != jax.tree.structure(old):  # type: ignore[operator]
        raise other_structure(f"step's {name}", new, f"reset's {name}", old)
    for (path, x), y in zip(named_leaves(name, new).items(), jax.tree.leaves(old), strict=True):
        if x.shape != y.shape:
            raise ValueError(
                f"The environment's step returns {path} with shape {x.shape}, but reset gives it "
                f"{y.shape}. Look at the shape of the action, and at the order of the results."
            )


def bounded(env: Env, low: Any, high: Any, *, squash: bool = True) -> Env:
    """Makes an Env that takes any real actions, and passes them on within [low, high].

    The policy's own sample is what gets scored, so the gradient stays unbiased at the bounds.

    Args:
        env: The problem.
        low: A number, an array, or a pytree like the action's.
        high: Likewise.
        squash: Whether tanh maps the real line onto that range. Otherwise actions are clipped.
    """
    if not isinstance(env, Env):
        raise TypeError(f"Only an Env has continuous actions, but got {type(env).__name__}.")
    low, high = (_as_bounds(x) for x in (low, high))
    for least, most in zip(jax.tree.leaves(low), jax.tree.leaves(high), strict=True):
        if not (least < most).all() or (squash and not np.isfinite(most - least).all()):
            raise ValueError(f"low must be below high, and finite to squash: {least}, {most}.")
    step = functools.partial(_squashed if squash else _clipped, as_function(env.step), low, high)
    return Env(env.reset, step, discount=env.discount, horizon=env.horizon)


def _as_bounds(given: Any) -> PyTree:
    return jax.tree.map(lambda x: np.array(x, float), given, is_leaf=lambda x: isinstance(x, list))


def _squashed(step: Any, low: PyTree, high: PyTree, key: jax.Array, state: Any, action: Any) -> Any:
    def squash(low: jax.Array, high: jax.Array, part: PyTree) -> PyTree:
        return jax.tree.map(lambda x: low + (high - low) * (jnp.tanh(x) + 1) / 2, part)

    return _clipped(step, low, high, key, state, jax.tree.map(squash, low, high, action))


def _clipped(step: Any, low: PyTree, high: PyTree, key: jax.Array, state: Any, action: Any) -> Any:
    def clip(low: jax.Array, high: jax.Array, part: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.clip(x, low, high), part)

    return step(key, state, jax.tree.map(clip, low, high, action))
