"""Work on a problem that is done once, and kept for as long as the problem is."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import TypeVar

import jax
import jax.numpy as jnp

from pgjax.envs.mdp import MDP

T = TypeVar("T")


def once_per_problem(
    make: Callable[[MDP], T], setting: Callable[[], Hashable] = lambda: None
) -> Callable[[MDP], T]:
    """Remembers `make(mdp)` under each `setting()`. The result must not refer to the problem."""
    known: weakref.WeakKeyDictionary[MDP, dict[Hashable, T]] = weakref.WeakKeyDictionary()

    def get(mdp: MDP) -> T:
        results, key = known.setdefault(mdp, {}), setting()
        if key not in results:
            results[key] = make(mdp)
        return results[key]

    return get


def device_copy(make: Callable[[MDP], T]) -> Callable[[MDP], T]:
    """Remembers JAX arrays for each precision. They are kept, so they cannot be tracers."""
    concrete = jax.ensure_compile_time_eval()(make)
    return once_per_problem(concrete, functools.partial(jnp.result_type, float))
