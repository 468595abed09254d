"""Any distribution as a variable that is scored where it is drawn.

For a fixed map g, the score of x = g(z) is that of z. But x may have lost the digits that the score
needs, as tanh z has at z = 10. So a `Variable` keeps the distribution of z apart from g.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced, trace
from pgjax.arguments import PyTree, key_shape, widened
from pgjax.derivatives import depends_on_params
from pgjax.distributions import adapter
from pgjax.distributions.adapter import Layer, Shape
from pgjax.distributions.families import Bernoulli, Categorical, Normal
from pgjax.distributions.support import zero_probabilities

_STATIC = {"static": True}


class Opaque(NamedTuple):
    """A distribution that is known only by its two methods."""

    sample: Traced
    log_prob: Any  # A Traced, or None where it is not needed.
    coupled_sample: Traced | None  # For keys whose bits are antithetic, or Sobol points.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """x = value(z), for z drawn from `base`. Unlike a library's distribution, it can be traced.

    Attributes:
        zeros: Probabilities where they are given as 0, and elsewhere constants.
        log_determinant: That of the Jacobian of `value`, if it was asked for.
        batch: The shape of the leading, independent axes, which z has too.
        trusted: Whether pgjax's own code draws and scores z.
    """

    base: Normal | Bernoulli | Categorical | Opaque
    value: Traced
    zeros: list[jax.Array]
    log_determinant: Traced | None
    name: str = dataclasses.field(metadata=_STATIC)
    batch: Shape = dataclasses.field(metadata=_STATIC)
    discrete: bool = dataclasses.field(metadata=_STATIC)
    trusted: bool = dataclasses.field(metadata=_STATIC)

    def sample(self, key: jax.Array) -> PyTree:
        """Draws x."""
        return self.value(self.base.sample(key))


class _Drawn(NamedTuple):
    """A `Variable` before it is traced. `bases` are the distributions that are sampled."""

    base: Any
    value: Callable[[PyTree], PyTree]
    log_determinant: Callable[[PyTree], Any]
    bases: list[Any]
    trusted: bool


class _Methods(NamedTuple):
    sample: Callable[[jax.Array], PyTree]
    log_prob: Callable[[PyTree], jax.Array]


def variables(
    distributions: Callable[[PyTree], PyTree],
    params: PyTree,
    *,
    pathwise: bool = False,
    densities: bool = False,
    coupled_key: jax.ShapeDtypeStruct | None = None,
) -> PyTree:
    """Returns `distributions(params)`, a pytree of them, as variables. It is called under `trace`.

    Args:
        pathwise: Whether `value` may depend on params. For a score it may not.
        densities: Whether to find `log_determinant`.
        coupled_key: The kind of key for `coupled_sample`, if that is wanted.
    """
    wholes = distributions(params)
    stacks = _stacks(wholes)
    if pathwise or all(len(stack) == 1 for stack in stacks):
        depths = [len(stack) - 1 for stack in stacks]
    else:
        depths = _fixed_depths(distributions, params)
    kept = iter([stack[: depth + 1] for stack, depth in zip(stacks, depths, strict=True)])

    def variable(q: Any) -> Variable:
        # A class of the user's shows its batch by its density, which pathwise does without.
        if (source := adapter.library(q)) == "pgjax" or (pathwise and source is None):
            batch = jax.tree.leaves(adapter.example(q))[0].shape
        else:
            batch = adapter.batch_shape(q)
        base, value, log_determinant, bases, trusted = _drawn(q, batch, kept.__next__)
        if pathwise:
            _require_reparameterized(q, bases)
        z = adapter.example(base)
        if not isinstance(base, Normal | Bernoulli | Categorical):
            sample = functools.partial(adapter.sample, base)
            base = Opaque(
                trace("sample", sample, key_shape()),
                None if pathwise else trace("log_prob", functools.partial(_scored, base), z),
                None if coupled_key is None else trace("sample", sample, coupled_key),
            )
        return Variable(
            base,
            trace("A transform", value, z),
            [x for part in bases for x in zero_probabilities(part)],
            trace("A transform", log_determinant, z) if densities else None,
            type(q).__name__,
            batch,
            all(map(adapter.is_discrete, bases)),
            trusted,
        )

    return jax.tree.map(variable, wholes, is_leaf=adapter.is_distribution)


def _scored(q: Any, z: PyTree) -> jax.Array:
    try:
        return widened(q.log_prob(z))
    except (ValueError, NotImplementedError) as error:
        name = type(q).__name__
        raise TypeError(f"The log_prob of {name} does not take its own samples: {error}") from error


def is_variable(x: Any) -> bool:
    return isinstance(x, Variable)


def _stacks(tree: PyTree) -> list[list[Layer]]:
    """The layers of each distribution, and of each part of a joint one."""
    return [
        stack
        for q in jax.tree.leaves(tree, is_leaf=adapter.is_distribution)
        for stack in (_stacks(q.distributions) if _is_joint(q) else [adapter.layers(q)])
    ]


def _is_joint(q: Any) -> bool:
    return adapter.is_a(q, "Joint") and adapter.library(q) == "distrax"


def _fixed_depths(distributions: Callable[[PyTree], PyTree], params: PyTree) -> list[int]:
    """How many of each distribution's last transforms do not depend on params."""
    depths: list[int] = []

    def survey(params: PyTree) -> None:
        for stack in _stacks(distributions(params)):
            depths.append(0)
            for (_, _, transform), inner in zip(stack, stack[1:], strict=False):  # noqa: RUF007
                z = jnp.zeros_like(adapter.example(adapter.repeated(inner)))
                if transform is None or depends_on_params(transform.forward(z)):
                    break
                depths[-1] += 1

    jax.eval_shape(lambda params: jax.jvp(survey, (params,), (params,)), params)
    return depths


def _drawn(q: Any, batch: Shape, next_stack: Callable[[], list[Layer]]) -> _Drawn:
    if _is_joint(q):
        parts, structure = jax.tree.flatten(q.distributions, is_leaf=adapter.is_distribution)
        return _joined([_drawn(part, batch, next_stack) for part in parts], structure, batch)
    *outer, inner = next_stack()
    own = adapter.own(inner)
    base, decode = own or (adapter.repeated(inner), lambda z: z)

    def through(z: PyTree, densities: bool) -> tuple[PyTree, Any]:
        x, total = decode(z), jnp.zeros(())
        for layer in reversed(outer):
            assert layer.transform is not None
            total += jnp.sum(layer.transform.log_determinant(x)) if densities else 0
            x = layer.transform.forward(x)
        return x, total

    return _Drawn(
        base, lambda z: through(z, False)[0], lambda z: through(z, True)[1], [base], bool(own)
    )


def _joined(parts: list[_Drawn], structure: Any, batch: Shape) -> _Drawn:
    def sample(key: jax.Array) -> list[PyTree]:
        keys = jax.random.split(key, len(parts))
        return [adapter.sample(part.base, keys[i]) for i, part in enumerate(parts)]

    def log_prob(z: list[PyTree]) -> jax.Array:
        terms = (part.base.log_prob(x) for part, x in zip(parts, z, strict=True))
        return functools.reduce(jnp.add, (x.reshape(math.prod(batch), -1).sum(1) for x in terms))

    return _Drawn(
        _Methods(sample, log_prob),
        lambda z: structure.unflatten(part.value(x) for part, x in zip(parts, z, strict=True)),
        lambda z: sum(part.log_determinant(x) for part, x in zip(parts, z, strict=True)),
        [base for part in parts for base in part.bases],
        all(part.trusted for part in parts),
    )


def _require_reparameterized(q: Any, bases: list[Any]) -> None:
    name, parts = type(q).__name__, [part for base in bases for part in adapter.parts(base)]
    samples = jax.tree.leaves([adapter.example(base) for base in bases])
    if any(map(adapter.is_discrete, parts)) or not all(
        jnp.issubdtype(x.dtype, jnp.floating) for x in samples
    ):
        raise TypeError(
            f"pathwise needs samples that move smoothly with params, but {name} makes a "
            "discrete choice. Use score_function or measure_valued."
        )
    if not all(map(adapter.is_reparameterized, parts)):
        raise TypeError(
            f"{name} is not reparameterised in full, so pathwise would be biased. "
            "Use score_function."
        )
