"""The Optax rules that need more than a gradient, fitted to the loss −J.

They are written for a loss that is never negative, and −J can have either sign. Each is also handed
the loss directly, since wrappers such as `sam` and `lookahead` pass none on.
"""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from pgjax.arguments import PyTree
from pgjax.training.parts import Update, map_parts, settings_of, with_settings

_HALVINGS = 20
_POLYAK = "A Polyak step (polyak_sgd, momo)"


class Loss(NamedTuple):
    """−J, as drawn with one step's key."""

    params: PyTree
    value: jax.Array | None  # None unless the estimator's value is one number.
    grad: PyTree
    at: Callable[[PyTree], jax.Array]

    def scalar(self, name: str) -> jax.Array:
        if self.value is None:
            raise TypeError(
                f"{name} needs the loss, but the estimator's value is not one number. Return the "
                "estimate of J alone, or use an optimiser such as optax.adam."
            )
        return self.value

    def of_part(self, part: PyTree) -> "Loss":
        """As a function of what a wrapper shows of params: some leaves, or one flat vector."""
        if not jax.tree.leaves(part):
            return self._replace(params=part, grad=part, at=lambda _: self.at(self.params))
        if [*map(id, jax.tree.leaves(part))] == [*map(id, jax.tree.leaves(self.params))]:
            return self

        def masked(x: PyTree) -> bool:
            return isinstance(x, optax.MaskedNode)

        def at(part: PyTree) -> jax.Array:
            if isinstance(part, jax.Array):
                whole, unravel = ravel_pytree(self.params)
                if part.size != whole.size:
                    raise ValueError(
                        "A rule that evaluates the loss cannot tell which params optax.flatten "
                        "has joined inside a mask or a partition. Leave flatten out."
                    )
                return self.at(unravel(part.ravel()))
            filled = jax.tree.map(
                lambda x, whole: whole if masked(x) else x, part, self.params, is_leaf=masked
            )
            return self.at(filled)

        return Loss(part, *jax.value_and_grad(at)(part), at)


def fitted(optimizer: optax.GradientTransformation, loss: Loss) -> Update:
    """Returns the optimiser's `update`, with each rule in it fitted to `loss`."""

    def fit(function: Any) -> Any:
        if rule := _rules().get(function.__code__):
            return functools.partial(rule, function, loss)
        if factory := settings_of(function).get("inner_factory"):  # optax.inject_hyperparams
            return with_settings(function, inner_factory=functools.partial(injected, factory))
        return function

    def injected(factory: Callable[..., Any], **settings: Any) -> Any:
        try:
            return map_parts(fit, factory(**settings))
        except jax.errors.ConcretizationTypeError as error:
            raise TypeError(
                f"optax.inject_hyperparams traces a setting that {factory.__name__} needs as a "
                "number. Name such settings in static_args."
            ) from error

    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    return map_parts(fit, optax.with_extra_args_support(optimizer).update)


def _plateau(
    update: Update, loss: Loss, updates: PyTree, state: Any, params: PyTree = None, **extras: Any
) -> tuple[PyTree, Any]:
    """Makes the test of progress loss < best − rtol |best| − atol.

    Optax tests loss < (1 − rtol) best − atol, by which a constant negative loss improves for ever.
    The two agree once every loss is shifted so that the best is |best|.
    """

    def shifted(state: Any, shift: jax.Array) -> Any:
        mean = jnp.where(state.count > 0, state.avg_value + shift, state.avg_value)
        return state._replace(best_value=state.best_value + shift, avg_value=mean)

    value = extras.get("value", loss.scalar("reduce_on_plateau"))
    shift = 2 * jnp.maximum(-state.best_value, 0)
    updates, state = update(updates, shifted(state, shift), params, value=value + shift)
    return updates, shifted(state, -shift)


def _polyak(
    update: Update, loss: Loss, updates: PyTree, state: Any, params: PyTree, **extras: Any
) -> tuple[PyTree, Any]:
    """Lowers the bound f* of a step (loss − f*) / ‖g‖² to any smaller loss found along the step.

    A true bound is left as it is. A false one, such as the default 0 where J can be positive, would
    hold J at −f*.
    """
    name = "f_min" if "f_min" in settings_of(update) else "lower_bound"
    bound = settings_of(update)[name]
    value = extras.get("value", loss.scalar(_POLYAK))
    far = bound + 1024 * (jnp.abs(value) + jnp.abs(bound) + 1)
    longest, _ = update(updates, state, params, value=far)
    least = value - _fall_along(loss.of_part(params), longest, value - bound)
    lowered = jnp.minimum(bound, least)
    if name == "lower_bound":  # MoMo has a copy in its state, which it may have raised.
        lowered = lowered.astype(state.lb.dtype)
        state = state._replace(lb=jnp.where(least < bound, lowered, state.lb))
    return with_settings(update, **{name: lowered})(updates, state, params, value=value)


def _fall_along(loss: Loss, step: PyTree, gap: jax.Array) -> jax.Array:
    """How far the loss is seen to fall along ±`step`, if that can be more than `gap`.

    One draw tries twice the Polyak step, which on a parabola ends at the minimum. If that beats the
    bound, the whole step is halved until it meets Armijo's condition.
    """
    value, slope = loss.scalar(_POLYAK), optax.tree.vdot(loss.grad, step)

    def fall(length: jax.Array) -> jax.Array:
        moved = optax.apply_updates(loss.params, optax.tree.scale(-jnp.sign(slope) * length, step))
        return jnp.nan_to_num(value - loss.at(moved), posinf=0).astype(gap.dtype)

    def too_long(search: _Search) -> jax.Array:
        return (search.fall < jnp.abs(slope) * search.length / 4) & (search.length > 2**-_HALVINGS)

    def halve(search: _Search) -> _Search:
        return _Search(search.length / 2, jnp.maximum(search.fall, fall(search.length / 2)))

    def backtrack() -> jax.Array:
        untried = _Search(jnp.full_like(gap, 2), jnp.zeros_like(gap))
        return jax.lax.while_loop(too_long, halve, untried).fall

    # A step much shorter than this would be lost in the rounding of params.
    shortest = jnp.finfo(slope.dtype).eps ** 0.5
    trial = jnp.clip(2 * gap / jnp.abs(slope), shortest, 1)
    beaten = jax.lax.cond(
        (gap > 0) & (gap < jnp.abs(slope)), lambda: fall(trial) > gap, lambda: gap <= 0
    )
    return jax.lax.cond(beaten & (slope != 0), backtrack, lambda: jnp.zeros_like(gap))


class _Search(NamedTuple):
    length: jax.Array  # The last one tried, as a share of the step.
    fall: jax.Array  # The most so far.


def _line_search(
    update: Update, loss: Loss, updates: PyTree, state: Any, params: PyTree, **_: Any
) -> tuple[PyTree, Any]:
    loss.scalar("A line search (as in lbfgs)")
    part = loss.of_part(params)
    return update(updates, state, params, value=part.value, grad=part.grad, value_fn=part.at)


def _hessian_diagonal(
    update: Update, loss: Loss, updates: PyTree, state: Any, params: PyTree, **_: Any
) -> tuple[PyTree, Any]:
    try:
        return update(updates, state, params, obj_fn=loss.of_part(params).at)
    except TypeError as error:
        raise TypeError(
            "optax.contrib.sophia needs second derivatives, which this estimator does not give. "
            f"Use an optimiser such as optax.adam. {error}"
        ) from error


def _sam(
    update: Update, loss: Loss, updates: PyTree, state: Any, params: PyTree, **_: Any
) -> tuple[PyTree, Any]:
    """Sharpness-aware minimisation takes further gradients, and no other extra argument."""
    inner = jax.tree.leaves(state, lambda x: isinstance(x, optax.contrib.ReduceLROnPlateauState))
    if state.cache is not None and any(isinstance(x, tuple) for x in inner):
        raise ValueError(
            "optax.contrib.sam turns the best loss of a reduce_on_plateau inside it into NaN. Pass "
            "opaque_mode=True to sam."
        )
    return update(updates, state, params, grad_fn=lambda moved, _: loss.of_part(moved).grad)


def _lookahead(
    update: Update, loss: Loss, updates: PyTree, state: Any, params: PyTree, **_: Any
) -> tuple[PyTree, Any]:
    if not isinstance(params, optax.LookaheadParams):
        raise TypeError(
            "optax.lookahead keeps fast and slow weights in params. Make it the outermost "
            "optimiser, start from optax.LookaheadParams.init_synced(params), and read the result "
            "from params.slow."
        )
    return update(updates, state, params)


def _private_aggregate(*_: Any, **__: Any) -> tuple[PyTree, Any]:
    raise ValueError(
        "optax.contrib.dpsgd and differentially_private_aggregate need each example's gradient, "
        "and an estimator gives their mean. For clipping and noise without privacy, chain "
        "optax.clip_by_global_norm with optax.noisy_sgd."
    )


@functools.cache
def _rules() -> dict[types.CodeType, Update]:
    """What to call in place of each `update`, by its code."""
    contrib, plain = optax.contrib, optax.identity()
    examples: list[tuple[Any, Update]] = [
        (contrib.reduce_on_plateau(), _plateau),
        (optax.scale_by_polyak(), _polyak),
        (contrib.momo(), _polyak),
        (contrib.momo_adam(), _polyak),
        (optax.scale_by_backtracking_linesearch(1), _line_search),
        (optax.scale_by_zoom_linesearch(1), _line_search),
        (contrib.hutchinson_estimator_diag_hessian(), _hessian_diagonal),
        (contrib.sam(plain, plain), _sam),
        (contrib.sam(plain, plain, opaque_mode=True), _sam),
        (optax.lookahead(plain, 1, 1), _lookahead),
        (contrib.differentially_private_aggregate(1, 1, key=0), _private_aggregate),
    ]
    return {example.update.__code__: rule for example, rule in examples}
