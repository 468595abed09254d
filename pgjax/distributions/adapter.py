"""The distributions of distrax, NumPyro and TensorFlow Probability, read without importing them."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.arguments import PyTree, any_key, widened
from pgjax.distributions.families import Bernoulli, Categorical, Distribution, Normal
from pgjax.distributions.gamma import LogDirichlet, LogGamma

_LIBRARIES = ("pgjax", "distrax", "numpyro", "tensorflow_probability")
_DISCRETE = ("Bernoulli", "Categorical", "Multinomial", "Quantized", "MixtureOfTwo")

Shape = tuple[int, ...]


class Transform(NamedTuple):
    forward: Callable[[jax.Array], jax.Array]
    log_determinant: Callable[[jax.Array], jax.Array]  # Of its Jacobian.


class Layer(NamedTuple):
    """A distribution with no wrapper, and the transform that makes it of the next layer."""

    distribution: Any
    batch: Shape | None  # A wrapper may have repeated it. None for a class of the user's.
    transform: Transform | None = None


class Own(NamedTuple):
    """A distribution that pgjax draws itself, and the map from its samples to a library's."""

    distribution: Normal | Bernoulli | Categorical | LogGamma | LogDirichlet
    decode: Callable[[jax.Array], jax.Array] = lambda x: x


def is_distribution(x: Any) -> bool:
    return hasattr(x, "log_prob") and hasattr(x, "sample")


def is_a(q: Any, *names: str) -> bool:
    """Whether its class, or a base class, has one of these names."""
    return any(kind.__name__ in names for kind in type(q).__mro__)


def library(q: Any) -> str | None:
    """Whose sampler it has, or None if a subclass samples in a way of its own."""
    for kind in type(q).__mro__:
        if kind.__name__ == "DistributionFromTFP":
            return "tensorflow_probability"
        if "sample" in vars(kind) or "_sample_n" in vars(kind):
            name = kind.__module__.partition(".")[0]
            return name if name in _LIBRARIES and "<locals>" not in kind.__qualname__ else None
    return None


def sample(q: Any, key: jax.Array) -> PyTree:
    by_seed = is_a(q, "DistributionFromTFP") or "seed" in inspect.signature(q.sample).parameters
    return q.sample(seed=key) if by_seed else q.sample(key)


def example(q: Any) -> PyTree:
    """The shape and dtype of a sample."""
    return jax.eval_shape(lambda: sample(q, any_key()))


def batch_shape(q: Any) -> Shape:
    """The shape of a sample's leading, independent axes."""
    if library(q) not in (None, "pgjax") and not is_a(q, "Joint"):
        return tuple(q.batch_shape)
    return jax.eval_shape(lambda: q.log_prob(sample(q, any_key()))).shape


def parts(q: Any) -> Iterator[Any]:
    """Yields a distribution, and all those that it is built from."""
    yield q
    attributes = getattr(q, "__dict__", {})
    for part in jax.tree.leaves(attributes, is_leaf=lambda x: hasattr(x, "log_prob")):
        if hasattr(part, "log_prob"):
            yield from parts(part)


def is_discrete(q: Any) -> bool:
    """Whether it says so. Its samples may be floats all the same."""
    return is_a(q, *_DISCRETE, "DiscreteDistributionMixin") or getattr(q, "is_discrete", False)


def is_reparameterized(q: Any) -> bool:
    """False if it says that its samples have no derivative, or only a part of one."""
    return getattr(q, "has_rsample", True) and "NOT" not in str(
        getattr(q, "reparameterization_type", "")
    )


def num_categories(q: Distribution) -> int | None:
    """Returns n for a distribution that says it lies on 0, …, n − 1, and otherwise None."""
    if getattr(q, "has_enumerate_support", False):  # NumPyro
        support = q.support  # type: ignore[attr-defined]
        upper = getattr(support, "upper_bound", 1)  # The boolean constraint states no bounds.
        lower = getattr(support, "lower_bound", 0)
        known = isinstance(lower, int) and isinstance(upper, int) and lower >= 0
        return upper + 1 if known else None
    if is_a(q, "Categorical") and hasattr(q, "logits_parameter"):
        return q.logits_parameter().shape[-1]
    return 2 if is_a(q, "Bernoulli") else getattr(q, "num_categories", None)


def layers(q: Any, batch: Shape | None = None) -> list[Layer]:
    """Takes a distribution apart, from its last transform down to the variables that are drawn."""
    if library(q) in (None, "pgjax") or is_a(q, "Joint"):
        return [Layer(q, batch)]
    stated = tuple(q.batch_shape)
    batch = stated if batch is None else batch
    # These only repeat variables, or hide them from the density though f still sees them.
    if is_a(q, "ExpandedDistribution", "MaskedDistribution"):
        return layers(q.base_dist, batch)
    if is_a(q, "Sample") and not stated and not tuple(q.distribution.batch_shape):
        inner = layers(q.distribution, tuple(np.ravel(q.sample_shape).tolist()))
        return inner if own(inner[-1]) and len(inner) == 1 else [Layer(q, batch)]
    if is_a(q, "Independent"):
        base, transform = q.base_dist if library(q) == "numpyro" else q.distribution, None
    elif is_a(q, "FoldedDistribution") or own(Layer(q, batch)):  # A fold has no Jacobian.
        return [Layer(q, batch)]
    elif is_a(q, "Transformed", "TransformedDistribution"):
        base, transform = _last_transform(q)
    else:
        return [Layer(q, batch)]
    inside = batch_shape(base)
    if inside[: len(stated)] != stated:  # The transform spreads one sample over a batch.
        return [Layer(q, batch)]
    rest = layers(base, batch + inside[len(stated) :])
    return rest if transform is None else [Layer(q, batch, transform), *rest]


def _last_transform(q: Any) -> tuple[Any, Transform]:
    """Returns the distribution before it, too."""
    kinds = ("Transformed", "TransformedDistribution")
    transformed = next(kind for kind in type(q).__mro__ if kind.__name__ in kinds)
    if library(q) == "numpyro":
        *earlier, last = q.transforms
        base = transformed(q.base_dist, earlier) if earlier else q.base_dist
        return base, Transform(last, lambda x: last.log_abs_det_jacobian(x, last(x)))
    base, last = q.distribution, q.bijector
    while is_a(last, "Chain") and last.bijectors:
        chain, (last, *earlier) = type(last), last.bijectors
        base = transformed(base, chain(earlier)) if earlier else base
    return base, Transform(last.forward, last.forward_log_det_jacobian)


def repeated(layer: Layer) -> Any:
    """Its distribution, with the batch shape that it has in the whole."""
    q, batch, _ = layer
    return q.expand(batch) if hasattr(q, "expand") and batch is not None else q


def own(layer: Layer) -> Own | None:
    """Recognises independent Normal, Bernoulli, Categorical, Gamma, Beta or Dirichlet variables."""
    q, batch, _ = layer
    if (source := library(q)) == "pgjax":
        return Own(q)
    if source is None or batch is None:
        return None

    def read(*names: str, events: int = 0) -> jax.Array:
        x = widened(next(x for name in names if (x := getattr(q, name, None)) is not None))
        return jnp.broadcast_to(x, batch + x.shape[x.ndim - events :])

    if is_a(q, "Normal"):
        return Own(Normal(read("loc"), read("scale")))
    if is_a(q, "MultivariateNormalDiag") and source == "distrax":
        return Own(Normal(read("loc", events=1), jnp.abs(read("scale_diag", events=1))))
    if is_a(q, "Gamma"):
        by_log = getattr(q, "log_rate", None) is not None
        log_rate = read("log_rate") if by_log else jnp.log(read("rate"))
        return Own(LogGamma(read("concentration"), log_rate), LogGamma.value)
    if is_a(q, "Dirichlet"):
        return Own(LogDirichlet(read("concentration", events=1)), LogDirichlet.value)
    if is_a(q, "Beta"):
        both = jnp.stack([read("concentration1", "alpha"), read("concentration0", "beta")], -1)
        return Own(LogDirichlet(both), lambda log_x: LogDirichlet.value(log_x[..., 0]))

    family: type[Bernoulli | Categorical]
    if is_a(q, "Bernoulli", "BernoulliLogits", "BernoulliProbs"):
        family, events = Bernoulli, 0
    elif is_a(q, "Categorical", "CategoricalLogits", "CategoricalProbs", "OneHotCategorical"):
        family, events = Categorical, 1
    else:
        return None
    from_probs = is_a(q, "BernoulliProbs", "CategoricalProbs") or (
        getattr(q, "_probs", None) is not None
    )
    given = read(name := "probs" if from_probs else "logits", events=events)
    discrete, dtype = family(**{name: given}), int if source == "numpyro" else q.dtype
    if is_a(q, "OneHotCategorical"):
        return Own(discrete, lambda x: jax.nn.one_hot(x, given.shape[-1], dtype=dtype))
    return Own(discrete, lambda x: x.astype(dtype))


def native(q: Any) -> Normal | Bernoulli | Categorical | None:
    """The same as one of pgjax's public distributions, if it is one under no transform."""
    found = own(layers(q)[0])
    if found and isinstance(found.distribution, Normal | Bernoulli | Categorical):
        return found.distribution
    return None
