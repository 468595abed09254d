"""A policy in an Env: drawing an action from one observation, and scoring it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax import hashing
from pgjax._core.tracing import Traced, trace_by_params
from pgjax.arguments import PyTree
from pgjax.distributions import Bernoulli, Categorical, Normal, adapter
from pgjax.distributions.variables import Opaque, Variable, is_variable, variables
from pgjax.estimators.one_step import words
from pgjax.policies import Policy, check_actions


class Actor(NamedTuple):
    """A policy that returns a pytree of variables.

    A *choice* is a list with what each of them draws. That is what gets scored: an action that is
    squashed or rounded has lost its digits near the bounds.
    """

    policy: Traced

    @property
    def likes(self) -> list[Variable]:
        """The variables, with shapes in place of arrays."""
        return jax.tree.leaves(self.policy.shapes, is_leaf=is_variable)

    @property
    def trusted(self) -> bool:
        return all(x.trusted for x in self.likes)

    @property
    def action(self) -> PyTree:
        """The shapes of an action."""
        return jax.tree.map(lambda x: x.value.shapes, self.policy.shapes, is_leaf=is_variable)

    def variables(self, params: PyTree, observation: PyTree) -> list[Variable]:
        return jax.tree.leaves(self.policy(params, observation), is_leaf=is_variable)

    def noise(self, seed: jax.Array, shape: tuple[int, ...]) -> list[jax.Array]:
        """What `choose` needs, for an array of choices at once."""
        return [_noise(x.base, seed, jnp.uint32(i), shape) for i, x in enumerate(self.likes)]

    def choose(
        self, params: PyTree, observation: PyTree, noise: list[jax.Array]
    ) -> tuple[list[PyTree], PyTree]:
        """Returns the choice, and the action that it stands for."""
        found, structure = jax.tree.flatten(self.policy(params, observation), is_leaf=is_variable)
        choice = [_sample(x.base, e) for x, e in zip(found, noise, strict=True)]
        action = (x.value(z) for x, z in zip(found, choice, strict=True))
        return choice, jax.tree.unflatten(structure, action)

    def log_prob(self, params: PyTree, observation: PyTree, choice: list[PyTree]) -> jax.Array:
        """That of the choice, or of the action itself if it was read with `densities`."""

        def of(x: Variable, z: PyTree) -> jax.Array:
            log_prob = x.base.log_prob(z).sum()
            return log_prob - x.log_determinant(z) if x.log_determinant else log_prob

        return functools.reduce(jnp.add, map(of, self.variables(params, observation), choice))


def read_actor(
    policy: Policy, params: PyTree, observation: PyTree, num_actions: int | None, densities: bool
) -> Actor:
    def checked(params: PyTree, observation: PyTree) -> PyTree:
        result = policy(params, observation)
        leaves = jax.tree.leaves(result, is_leaf=adapter.is_distribution)
        if not leaves or not all(map(adapter.is_distribution, leaves)):
            raise TypeError(
                "The policy must return a distribution, or a pytree of them, but returned "
                f"{result!r:.80}. Wrap logits as pgjax.Categorical(logits=...)."
            )
        for q in leaves if num_actions else []:
            if adapter.num_categories(q) or adapter.native(q):
                check_actions(q, num_actions, "environment")  # type: ignore[arg-type]
        return result

    def as_variables(params: PyTree, observation: PyTree) -> PyTree:
        return variables(lambda p: checked(p, observation), params, densities=densities)

    return Actor(trace_by_params("The policy", as_variables, params, observation))


def _noise(like: Any, seed: jax.Array, stream: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Noise is drawn ahead where it can be, since a sampler's own hash is far slower."""
    if isinstance(like, Opaque):
        return hashing.random_keys(seed, stream, shape)
    normal = isinstance(like, Normal)
    one = jax.eval_shape(lambda q: q.parameters()[0] if normal else q.logits, like)
    sides = (2,) * isinstance(like, Bernoulli)
    bits = hashing.random_words(seed, stream, (*shape, *sides, *one.shape))
    return (words.normal_quantiles if normal else words.gumbel)(bits, one.dtype)


def _sample(base: Normal | Bernoulli | Categorical | Opaque, noise: jax.Array) -> PyTree:
    if isinstance(base, Opaque):
        return base.sample(noise)
    if isinstance(base, Normal):
        loc, scale = base.parameters()
        return loc + scale * noise
    if isinstance(base, Categorical):
        return base.best_with(noise)
    return (base.logits + noise[1] > noise[0]).astype(int)
