"""The doubt that a library's samples follow its score, as the witness observes it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pgjax._core import jaxprs
from pgjax.arguments import PyTree
from pgjax.derivatives import uneven
from pgjax.distributions.variables import Variable
from pgjax.estimators.witness import Observe, Observed, columns

_DISAGREES = (
    "The samples of {name} do not change with params as its log_prob says, so the score would be "
    "biased. Either the support of the distribution moves with params, or its sampler and its "
    "density differ, or its samples round to the edge of their range. {remedy}"
)


def disagreement(names: list[str], remedy: str) -> str:
    return _DISAGREES.format(name=" or ".join(names), remedy=remedy)


def score_observer(
    found: Callable[[PyTree], list[Variable]], params: PyTree, key: jax.Array
) -> Observe:
    """Observes the place and the width of variables, which their score must predict."""

    def draw(variables: list[Variable], keys: jax.Array) -> list[PyTree]:
        def one(key: jax.Array) -> list[PyTree]:
            return [x.base.sample(jax.random.fold_in(key, i)) for i, x in enumerate(variables)]

        return jax.vmap(one)(keys)

    pilot = columns(draw(found(params), jax.random.split(key, 9)))
    centre = jnp.median(pilot, 0, keepdims=True)
    spread = jnp.median(jnp.abs(pilot - centre), 0, keepdims=True)
    spread = jnp.where(spread > 0, spread, jnp.where(centre == 0, 1, jnp.abs(centre)))

    def observe(moved: PyTree, keys: jax.Array) -> Observed:
        variables = jaxprs.with_stops_held(found, params, moved)
        z = draw(jax.lax.stop_gradient(variables), keys)
        log_probs = [
            jax.vmap(lambda z, x=x: x.base.log_prob(z).sum())(own)
            for x, own in zip(variables, z, strict=True)
        ]
        y = jnp.clip((columns(z) - centre) / spread, -1e6, 1e6)
        place = y * jax.lax.rsqrt(1 + y**2)  # Bounded, whatever the tails.
        values = jnp.stack([(x * uneven(centre)).mean(1) for x in (place, place**2)], axis=1)
        return Observed(values, jnp.stack(log_probs).sum(0))

    return observe
