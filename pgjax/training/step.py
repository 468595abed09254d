"""One step of gradient ascent."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from pgjax.arguments import Estimator, PyTree, as_key, as_params
from pgjax.draws import draw
from pgjax.failure import is_finite, nan_unless
from pgjax.training.optimizers import Loss, fitted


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


def drawn_at(params: PyTree) -> PyTree:
    """The params that an estimator is given."""
    return params.fast if isinstance(params, optax.LookaheadParams) else params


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

    def as_loss(value: PyTree) -> jax.Array | None:
        scalar = isinstance(value, jax.Array) and value.shape == ()
        return jnp.negative(value.astype(float)) if scalar else None

    def loss_and_grad(params: PyTree) -> tuple[jax.Array, PyTree]:
        value, downhill = descent(params)
        return jnp.zeros(()) if (loss := as_loss(value)) is None else loss, downhill

    @jax.custom_vjp
    def loss_at(params: PyTree) -> jax.Array:
        return loss_and_grad(params)[0]

    loss_at.defvjp(
        loss_and_grad,
        lambda downhill, scale: (jax.tree.map(lambda g: (scale * g).astype(g.dtype), downhill),),
    )

    here = drawn_at(params)
    value, downhill = descent(here)
    loss = Loss(here, as_loss(value), downhill, loss_at)
    # Optax's names for the loss, which an optimiser of your own may ask for.
    extras = {} if loss.value is None else {"value": loss.value, "value_fn": loss_at}
    updates, opt_state = fitted(optimizer, loss)(
        downhill, opt_state, params, grad=downhill, **extras
    )
    return optax.apply_updates(params, updates), opt_state, value, is_finite(value, downhill)
