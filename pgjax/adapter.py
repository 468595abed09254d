"""The distributions of distrax and NumPyro, read without importing either."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree
from pgjax.distributions import Bernoulli, Categorical, Distribution, Normal

_DISCRETE = ("Bernoulli", "Categorical", "Multinomial", "Quantized", "MixtureOfTwo")
_CATEGORICALS = (
    *("Categorical", "CategoricalLogits", "CategoricalProbs", "OneHotCategorical"),
    *("Softmax", "EpsilonGreedy", "Greedy"),
)


class Native(NamedTuple):
    """One of pgjax's distributions, and the map from its samples to those of a library's."""

    distribution: Normal | Bernoulli | Categorical
    decode: Callable[[jax.Array], jax.Array] = lambda x: x


def is_a(distribution: Any, *names: str) -> bool:
    """Whether its class, or a base class, has one of these names."""
    return any(kind.__name__ in names for kind in type(distribution).__mro__)


def sample(distribution: Any, key: jax.Array) -> PyTree:
    by_seed = "seed" in inspect.signature(distribution.sample).parameters
    return distribution.sample(seed=key) if by_seed else distribution.sample(key)


def batch_shape(distribution: Distribution, example: PyTree) -> tuple[int, ...]:
    """The shape of the leading, independent axes of samples like `example`."""
    shape = getattr(distribution, "batch_shape", None)
    if isinstance(shape, tuple) and all(isinstance(size, int) for size in shape):
        return shape
    return jax.eval_shape(lambda x: distribution.log_prob(x), example).shape


def parts(distribution: Any) -> Iterator[Any]:
    """Yields a distribution, and all those that it is built from."""
    yield distribution
    attributes = getattr(distribution, "__dict__", {})
    for part in jax.tree.leaves(attributes, is_leaf=lambda x: hasattr(x, "log_prob")):
        if hasattr(part, "log_prob"):
            yield from parts(part)


def unwrapped(distribution: Any) -> Any:
    """Strips the wrappers that only group, repeat or mask independent variables."""
    while is_a(distribution, "Independent", "ExpandedDistribution", "MaskedDistribution"):
        distribution = getattr(distribution, "base_dist", None) or distribution.distribution
    return distribution


def is_transformed(q: Any) -> bool:
    gaussian = is_a(q, "MultivariateNormalFromBijector")
    return is_a(q, "Transformed", "TransformedDistribution") and not gaussian


def chain(q: Any) -> tuple[Any, Callable[[jax.Array], jax.Array]]:
    """Returns the innermost base, and all the transforms of it as one function."""
    steps: list[Callable[[jax.Array], jax.Array]] = []
    while is_transformed(inner := unwrapped(q)):
        by_bijector = hasattr(inner, "bijector")
        steps[:0] = [inner.bijector.forward] if by_bijector else inner.transforms
        q = inner.distribution if by_bijector else inner.base_dist

    def transform(x: jax.Array) -> jax.Array:
        for step in steps:
            x = step(x)
        return x

    return q, transform


def is_discrete(distribution: Any) -> bool:
    """Whether it says so. Its samples may be floats all the same."""
    return is_a(distribution, *_DISCRETE) or bool(getattr(distribution, "is_discrete", False))


def num_categories(distribution: Distribution) -> int | None:
    """Returns n for a distribution that says it lies on 0, …, n − 1, and otherwise None."""
    if getattr(distribution, "has_enumerate_support", False):  # NumPyro
        support = distribution.support  # type: ignore[attr-defined]
        upper = getattr(support, "upper_bound", 1)  # The boolean constraint states no bounds.
        lower = getattr(support, "lower_bound", 0)
        known = isinstance(lower, int) and isinstance(upper, int) and lower >= 0
        return upper + 1 if known else None
    return 2 if is_a(distribution, "Bernoulli") else getattr(distribution, "num_categories", None)


def native(q: Any) -> Native | None:
    """Recognises independent Normal, Bernoulli or Categorical variables, however wrapped."""
    name, library = type(q).__name__, type(q).__module__.partition(".")[0]
    if library == "pgjax":
        return Native(q)
    if library not in ("distrax", "numpyro"):  # A user's subclass may sample in its own way.
        return None
    if (base := unwrapped(q)) is not q:
        inner = native(base)
        return _expanded(inner, q.shape()) if inner and library == "numpyro" else inner
    if name in ("Normal", "LogStddevNormal"):
        return Native(Normal(q.loc, q.scale))
    if name == "MultivariateNormalDiag":
        return Native(Normal(q.loc, jnp.abs(q.scale_diag)))

    family: type[Bernoulli | Categorical]
    if name in ("Bernoulli", "BernoulliLogits", "BernoulliProbs"):
        family = Bernoulli
    elif name in _CATEGORICALS:
        family = Categorical
    else:
        return None
    from_probs = name.endswith("Probs") or getattr(q, "_probs", None) is not None
    own = family(probs=q.probs) if from_probs else family(logits=q.logits)
    dtype = q.dtype if library == "distrax" else int
    if name == "OneHotCategorical":
        return Native(own, lambda x: jax.nn.one_hot(x, q.num_categories, dtype=dtype))
    return Native(own, lambda x: x.astype(dtype))


def _expanded(inner: Native, shape: tuple[int, ...]) -> Native:
    own = inner.distribution
    last = (own.num_categories,) if isinstance(own, Categorical) else ()
    return inner._replace(
        distribution=jax.tree.map(lambda x: jnp.broadcast_to(x, shape + last), own)
    )
