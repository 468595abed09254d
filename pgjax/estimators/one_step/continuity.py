"""Whether f jumps as params move, which no derivative of it shows.

Its program often tells: a jump that nothing can cancel is refused, and plain arithmetic is safe.
Anything else, such as a `where`, is a doubt for the witness to settle.
"""

import dataclasses
from typing import Any

import jax

from pgjax._core import jaxprs
from pgjax._core.jumps import Change, Dependence, follow
from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree, key_shape
from pgjax.distributions import Normal
from pgjax.estimators.witness import Observe, Observed, columns
from pgjax.integrand import Integrand

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Continuity:
    """The doubt. With `moving`, samples move with params, and any jump in x counts."""

    f: Traced
    distribution: Traced
    moving: bool = dataclasses.field(metadata=_STATIC)
    cause: str = dataclasses.field(metadata=_STATIC)

    def observer(self, params: PyTree, args: PyTree, key: jax.Array) -> Observe:
        def variable(params: PyTree) -> Any:
            return self.distribution(params, *args)

        def observe(moved: PyTree, keys: jax.Array) -> Observed:
            q = jaxprs.with_stops_held(variable, params, moved) if self.moving else variable(params)
            z = jax.vmap(q.base.sample)(keys)

            def values(params: PyTree) -> jax.Array:
                return Integrand(self.f, q, params, args).over(jax.vmap(q.value)(z))

            f = jaxprs.with_stops_held(values, params, moved).reshape(len(keys), -1)
            return Observed(f.sum(1, keepdims=True), None, columns(z) if self.moving else None)

        return observe


def doubts_of_continuity(
    name: str, f: Traced, distribution: Traced, params: PyTree, args: PyTree, *, moving: bool
) -> list[Continuity]:
    """Raises if f surely jumps. `params` and `args` are shapes."""
    if (like := distribution.shapes).discrete:
        return []

    def drawn(params: PyTree, key: jax.Array, fixed: PyTree, args: PyTree) -> jax.Array:
        return f(params, distribution(params if moving else fixed, *args).sample(key), *args)

    jaxpr = jax.make_jaxpr(drawn)(params, key_shape(), params, args).jaxpr
    inputs = [Dependence(change=Change.SMOOTH)] * len(jax.tree.leaves(params)) + [Dependence(True)]
    (result,) = follow(jaxpr, inputs + [Dependence()] * (len(jaxpr.invars) - len(inputs)))
    cause = (
        f"{name} jumps as x moves, and a pathwise derivative misses that. Use score_function."
        if moving
        else f"{name} jumps at a place that moves with params, which its gradient misses."
    )
    if result.change.surely_jumps:
        raise ValueError(f"{cause} If it is never reached, wrap it in jax.lax.stop_gradient.")
    if moving and not isinstance(like.base, Normal):
        cause = (
            f"Either {name} jumps as x moves, or the samples of {like.name} wrap around, jump or "
            "round to the edge of their range. A pathwise derivative misses that. Use "
            "score_function."
        )
    elif result.continuous:
        return []
    return [Continuity(f, distribution, moving, cause)]
