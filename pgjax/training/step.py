"""One step of gradient ascent."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from pgjax.arguments import Estimator, PyTree, as_key, as_params
from pgjax.draws import draw
from pgjax.failure import is_finite, nan_unless


def make_step(
    estimator: Estimator, optimizer: optax.GradientTransformation
) -> Callable[..., tuple[PyTree, PyTree, PyTree]]:
    """Makes a jitted step `(key, params, opt_state, *args) -> (params, opt_state, value)`.

    It climbs J, by handing the optimiser −∇J. If the draw fails, the new params are NaN.
    """
    require_optimizer(optimizer)

    def step(
        key: jax.Array, params: PyTree, opt_state: PyTree, *args: Any
    ) -> tuple[PyTree, PyTree, PyTree]:
        params, opt_state, value, ok = ascend(
            estimator, optimizer, as_key(key), as_params(params), opt_state, args
        )
        return nan_unless(ok, params), opt_state, value

    return jax.jit(step)


def require_optimizer(optimizer: Any) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"Expected an optimiser such as optax.adam(0.1), but got {optimizer!r}.")


def ascend(
    estimator: Estimator,
    optimizer: optax.GradientTransformation,
    key: jax.Array,
    params: PyTree,
    opt_state: PyTree,
    args: tuple[Any, ...],
) -> tuple[PyTree, PyTree, PyTree, jax.Array]:
    """Returns the new params and state, the value drawn, and whether the draw succeeded."""

    def descent(params: PyTree) -> tuple[PyTree, PyTree]:
        value, grad = draw(estimator, key, params, args)
        return value, jax.tree.map(lambda g, p: -g.astype(p.dtype), grad, params)

    @jax.custom_vjp
    def loss(params: PyTree) -> jax.Array:
        return -descent(params)[0]

    loss.defvjp(
        lambda params: (-(drawn := descent(params))[0], drawn[1]),
        lambda downhill, scale: (jax.tree.map(lambda g: scale * g, downhill),),
    )

    value, downhill = descent(params)
    # Line searches, Polyak steps and plateau schedules also ask for the loss.
    scalar = isinstance(value, jax.Array) and value.shape == ()
    extras = {"value": jnp.negative(value.astype(float)), "value_fn": loss} if scalar else {}
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        downhill, opt_state, params, grad=downhill, **extras
    )
    return optax.apply_updates(params, updates), opt_state, value, is_finite(value, downhill)
