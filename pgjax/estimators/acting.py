"""A policy in an Env: drawing an action from one observation, and scoring it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax import adapter, hashing
from pgjax.arguments import PyTree, widened
from pgjax.derivatives import refusing_derivative
from pgjax.distributions import Bernoulli, Categorical, Normal
from pgjax.estimators.one_step import words
from pgjax.policies import Policy, check_actions


class _Factor(NamedTuple):
    """One of the independent distributions that a policy returns.

    A sample of `base` is what gets scored, and `finish` makes it the action. A squashed action has
    lost its digits near the bounds, where its own log-probability is NaN.
    """

    whole: Any
    base: Any
    finish: Callable[[PyTree], PyTree]


class Actor:
    """A policy with a known shape of observation.

    A *choice* is a list with the sample of each factor.
    """

    def __init__(
        self, policy: Policy, params: PyTree, observation: PyTree, num_actions: int | None
    ) -> None:
        self.policy = policy
        # Jitted, since each is traced several times.
        self.choose, self.log_prob = jax.jit(self._choose), jax.jit(self._log_prob)
        self._unwrap: list[bool] = []
        self._noise: list[tuple[type | None, tuple[int, ...], Any]] = []

        def survey(params: PyTree, observation: PyTree) -> None:
            for i, whole in enumerate(self._distributions(params, observation)[0]):
                if num_actions and (adapter.num_categories(whole) or adapter.native(whole)):
                    check_actions(whole, num_actions, "environment")
                self._unwrap.append(self._has_fixed_transform(i, whole, params, observation))
                own = adapter.native(adapter.chain(whole)[0] if self._unwrap[i] else whole)
                self._noise.append(_noise_for(own and own.distribution))

        jax.eval_shape(survey, params, observation)

    def noise(self, seed: jax.Array, shape: tuple[int, ...]) -> list[jax.Array]:
        """What `choose` needs, for an array of choices at once."""
        noises = []
        for i, (family, own_shape, dtype) in enumerate(self._noise):
            if family is None:
                noises.append(hashing.random_keys(seed, jnp.uint32(i), shape))
                continue
            bits = hashing.random_words(seed, jnp.uint32(i), (*shape, *own_shape))
            noises.append(
                (words.normal_quantiles if family is Normal else words.gumbel)(bits, dtype)
            )
        return noises

    def log_density(self, params: PyTree, observation: PyTree, choice: list[PyTree]) -> jax.Array:
        """`log_prob`, but with the value that the action itself has, where that is finite."""
        total = self.log_prob(params, observation, choice)
        if not any(self._unwrap):
            return total
        pairs = zip(self._factors(params, observation)[0], choice, strict=True)
        gap = sum(jnp.sum(f.whole.log_prob(f.finish(x))) for f, x in pairs) - total
        return total + jax.lax.stop_gradient(jnp.where(jnp.isfinite(gap), gap, 0))

    def _choose(
        self, params: PyTree, observation: PyTree, noise: list[jax.Array]
    ) -> tuple[list[PyTree], PyTree]:
        """Returns the choice, and the action that it stands for."""
        factors, structure = self._factors(params, observation)
        choice = [_sample(f.base, x) for f, x in zip(factors, noise, strict=True)]
        return choice, structure.unflatten(
            f.finish(x) for f, x in zip(factors, choice, strict=True)
        )

    def _log_prob(self, params: PyTree, observation: PyTree, choice: list[PyTree]) -> jax.Array:
        pairs = zip(self._factors(params, observation)[0], choice, strict=True)
        return functools.reduce(jnp.add, (widened(f.base.log_prob(x)).sum() for f, x in pairs))

    def bases(self, params: PyTree, observation: PyTree) -> list[Any]:
        """The distributions that are scored."""
        return [factor.base for factor in self._factors(params, observation)[0]]

    def _factors(self, params: PyTree, observation: PyTree) -> tuple[list[_Factor], Any]:
        wholes, structure = self._distributions(params, observation)
        return [
            _Factor(whole, *(adapter.chain(whole) if unwrap else (whole, lambda x: x)))
            for whole, unwrap in zip(wholes, self._unwrap, strict=True)
        ], structure

    def _distributions(self, params: PyTree, observation: PyTree) -> tuple[list[Any], Any]:
        result = self.policy(params, observation)
        leaves, structure = jax.tree.flatten(result, is_leaf=lambda x: hasattr(x, "log_prob"))
        if not leaves or not all(hasattr(x, "log_prob") and hasattr(x, "sample") for x in leaves):
            raise TypeError(
                "The policy must return a distribution, or a pytree of them, but returned "
                f"{result!r:.80}. Wrap logits as pgjax.Categorical(logits=...)."
            )
        return leaves, structure

    def _has_fixed_transform(self, i: int, whole: Any, params: PyTree, observation: PyTree) -> bool:
        """Whether it is a base distribution under a map that does not depend on params."""
        if adapter.chain(whole)[0] is whole:
            return False

        def image(params: PyTree) -> PyTree:
            base, transform = adapter.chain(self._distributions(params, observation)[0][i])
            x = jnp.zeros_like(jax.eval_shape(lambda: adapter.sample(base, jax.random.key(0))))
            return refusing_derivative(transform(x), _Moves, "")

        try:
            mapped, _ = jax.jvp(image, (params,), (params,))
        except _Moves:
            return False
        # A wrapper may have repeated the base, and then one sample of that would not do.
        own = jax.eval_shape(lambda: adapter.sample(whole, jax.random.key(0)))
        base = jax.eval_shape(lambda: adapter.sample(adapter.chain(whole)[0], jax.random.key(0)))
        return mapped.shape == own.shape and math.prod(base.shape) == math.prod(own.shape)


class _Moves(Exception):
    pass


def _noise_for(own: Any) -> tuple[type | None, tuple[int, ...], Any]:
    """The family, shape and dtype of the noise for one sample. With no family, it is a key."""
    if own is None:
        return None, (), None
    like = own.parameters()[0] if isinstance(own, Normal) else own.logits
    return type(own), (2,) * isinstance(own, Bernoulli) + like.shape, like.dtype


def _sample(distribution: Any, noise: jax.Array) -> PyTree:
    """Where it can, from noise that was drawn ahead. A sampler's own hash is far slower."""
    if not (native := adapter.native(distribution)):
        return adapter.sample(distribution, noise)
    own, decode = native
    if isinstance(own, Normal):
        loc, scale = own.parameters()
        return decode(loc + scale * noise)
    if isinstance(own, Categorical):
        return decode(own.best_with(noise))
    return decode((own.logits + noise[1] > noise[0]).astype(int))
