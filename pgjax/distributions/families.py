"""Categorical, Bernoulli and Normal distributions.

Leading axes are independent: `log_prob` and `entropy` give one number for each.
"""

import dataclasses
import math
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pgjax.arguments import widened
from pgjax.rows import row_sums, spread


class Distribution(Protocol):
    """What pgjax needs of a distribution."""

    def log_prob(self, value: Any, /) -> Any: ...


def _log(p: jax.Array) -> jax.Array:
    """log p, whose gradient at p = 0 is zero and not NaN."""
    zero = p == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, p)))


def _log_softmax(logits: jax.Array) -> jax.Array:
    shifted = logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    return shifted - spread(jnp.log(row_sums(jnp.exp(shifted))), logits.shape[-1])


def _surprise(log_p: jax.Array) -> jax.Array:
    """−p log p, which is zero at p = 0, as is its gradient."""
    finite = jnp.where(jnp.isneginf(log_p), 0, log_p)
    return -jnp.exp(finite) * finite


class _Discrete:
    """A pytree that holds either logits or probabilities, whichever it was given."""

    def __init__(self, logits: Any = None, probs: Any = None) -> None:
        if (logits is None) == (probs is None):
            raise ValueError(f"{type(self).__name__} takes exactly one of logits and probs.")
        self._from_probs = logits is None
        self._given = widened(probs if self._from_probs else logits)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'probs' if self._from_probs else 'logits'}={self._given})"

    def tree_flatten(self) -> tuple[tuple[jax.Array], bool]:
        return (self._given,), self._from_probs

    @classmethod
    def tree_unflatten(cls, from_probs: bool, leaves: tuple[jax.Array]) -> Self:
        self = object.__new__(cls)
        self._from_probs, (self._given,) = from_probs, leaves
        return self


@jax.tree_util.register_pytree_node_class
class Categorical(_Discrete):
    """A distribution over 0, …, n − 1, along the last axis of `logits` or `probs`.

    Both are normalised. A logit of −∞ masks its category: it is never sampled, and gradients stay
    finite.
    """

    def __init__(self, logits: Any = None, probs: Any = None) -> None:
        super().__init__(logits, probs)
        if self._given.ndim == 0:
            raise ValueError("Categorical needs one number for each category, but got a scalar.")

    @property
    def num_categories(self) -> int:
        return self._given.shape[-1]

    @property
    def logits(self) -> jax.Array:
        """The log probabilities."""
        return _log(self.probs) if self._from_probs else _log_softmax(self._given)

    @property
    def probs(self) -> jax.Array:
        if self._from_probs:
            weights = jnp.where(self._given < 0, jnp.nan, self._given)
            return weights / weights.sum(-1, keepdims=True)
        return jax.nn.softmax(self._given)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def best_with(self, gumbels: jax.Array) -> jax.Array:
        """The sample that Gumbel noise picks."""
        return ((self.logits if self._from_probs else self._given) + gumbels).argmax(-1)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        value = widened(value)
        index = jnp.where(value == jnp.floor(value), value, -1).astype(int)
        chosen = jax.nn.one_hot(index, self.num_categories, dtype=bool)
        chosen, logits = jnp.broadcast_arrays(chosen, self.logits)
        return jnp.where(chosen.any(-1), jnp.where(chosen, logits, 0).sum(-1), -jnp.inf)

    def entropy(self) -> jax.Array:
        return _surprise(self.logits).sum(-1)


@jax.tree_util.register_pytree_node_class
class Bernoulli(_Discrete):
    """A distribution over 0 and 1, where 1 has probability `probs`, or σ(`logits`)."""

    @property
    def logits(self) -> jax.Array:
        """The log odds of 1."""
        return self.log_prob(1) - self.log_prob(0) if self._from_probs else self._given

    @property
    def probs(self) -> jax.Array:
        return self._given if self._from_probs else jax.nn.sigmoid(self._given)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, self.probs, mode="high").astype(int)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        x, given = jnp.asarray(value), self._given
        if self._from_probs:
            log_p = _log(jnp.where(x == 1, given, 1 - given))
        else:
            log_p = jax.nn.log_sigmoid(jnp.where(x == 1, given, -given))
        return jnp.where((x == 0) | (x == 1), log_p, -jnp.inf)

    def entropy(self) -> jax.Array:
        return _surprise(self.log_prob(0)) + _surprise(self.log_prob(1))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Normal:
    """A Gaussian with mean `loc` and standard deviation `scale`, broadcast together."""

    loc: Any
    scale: Any

    def parameters(self) -> list[jax.Array]:
        """`loc` and `scale`, as floating arrays of the shape of a sample."""
        return jnp.broadcast_arrays(widened(self.loc), widened(self.scale))

    def sample(self, key: jax.Array) -> jax.Array:
        loc, scale = self.parameters()
        return loc + scale * jax.random.normal(key, loc.shape, jnp.result_type(loc, scale))

    def log_prob(self, value: ArrayLike) -> jax.Array:
        loc, scale = self.parameters()
        z = (jnp.asarray(value) - loc) / scale
        return -0.5 * (z**2 + math.log(2 * math.pi)) - jnp.log(scale)

    def entropy(self) -> jax.Array:
        return 0.5 * math.log(2 * math.pi * math.e) + jnp.log(self.parameters()[1])


def given_probs(distribution: Distribution) -> jax.Array | None:
    """Returns every category's probability, if those and not logits define the distribution.

    Only then can a probability of zero have a derivative, which its logarithm loses.
    """
    if not (isinstance(distribution, _Discrete) and distribution._from_probs):
        return None
    return all_probs(distribution)


def all_probs(distribution: _Discrete) -> jax.Array:
    """Every category's probability, along a last axis."""
    if isinstance(distribution, Categorical):
        return distribution.probs
    given = distribution._given
    if distribution._from_probs:
        return jnp.stack([1 - given, given], -1)
    return jax.nn.sigmoid(jnp.stack([-given, given], -1))
