"""Whether every optimiser of Optax climbs J, whatever its sign, or is refused by name.

Run `python -m benchmarks.optimizers [part of a name ...]`. The exit status is 1 on a failure.
"""

import collections
import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from optax import contrib

import pgjax

STEPS, RATE = 600, 0.05
START = {"w": np.full((2, 2), 0.5, np.float32), "b": np.full(2, 2.0, np.float32)}
CURVATURE = {"w": np.array([[0.2, 0.4], [0.6, 0.8]]), "b": np.array([0.3, 0.5])}
RISE = 1.3  # From START to the top.
TOPS = {"J < 0": -0.1, "J crosses 0": 0.4, "J > 0": 10.0}
REFUSED = ("dpsgd", "differentially_private_aggregate", "monitor")
# These drop part of the gradient on purpose, measure something, or return another factory.
NOT_OPTIMISERS = ("set_to_zero", "centralize", "hutchinson_", "measure_with_ema", "inject_")

# A value for each argument that Optax gives no default, or none that suits so short a run.
ARGUMENTS: dict[str, Any] = {
    **dict.fromkeys(["learning_rate", "step_size", "clipping"], RATE),
    **dict.fromkeys(["max_delta", "threshold", "max_norm", "l2_norm_clip", "gamma"], 1.0),
    **dict.fromkeys(["decay", "slow_step_size"], 0.5),
    **dict.fromkeys(["eta", "noise_multiplier"], 1e-4),
    **dict.fromkeys(["max_backtracking_steps", "max_linesearch_steps"], 15),
    **dict.fromkeys(["sync_period", "max_consecutive_errors", "every_k_schedule"], 2),
    **dict.fromkeys(["inner", "opt", "optimizer", "tx"], optax.sgd(RATE)),
    **dict.fromkeys(["base_optimizer", "fast_optimizer"], optax.sgd(RATE)),
    "adv_optimizer": optax.sgd(0.01),
    "transforms": {"w": optax.sgd(RATE), "b": optax.adam(RATE)},
    "param_labels": {"w": "w", "b": "b"},
    "mask": False,
    "freeze_mask": False,
    "should_transform_fn": lambda step: step >= 0,
    "step_size_fn": lambda step: RATE,
    "f": lambda updates, params: updates,
    "measure": optax.tree.norm,
    "measures": {"norm": optax.tree.norm},
    "measure_name": "norm",
    "key": 0,
}
SPECIAL: dict[str, Callable[[], Any]] = {
    "chain": lambda: optax.chain(optax.clip(1), optax.sgd(RATE)),
    "named_chain": lambda: optax.named_chain(("sgd", optax.sgd(RATE))),
    "adadelta": lambda: optax.adadelta(1.0),
    "lars": lambda: optax.lars(1.0),
    "scale_by_adadelta": lambda: optax.chain(optax.scale_by_adadelta(), optax.scale(-1)),
    "scale_by_cocob": contrib.scale_by_cocob,
    "scale_by_distance_over_gradients": lambda: optax.chain(
        optax.scale_by_distance_over_gradients(), optax.scale(-1)
    ),
    "scale_by_muon": lambda: optax.chain(
        optax.masked(
            contrib.scale_by_muon(
                weight_dimension_numbers=lambda tree: jax.tree.map(
                    lambda _: contrib.MuonDimensionNumbers(), tree
                )
            ),
            {"w": True, "b": False},
        ),
        optax.scale(-0.01),
    ),
}

READ_THE_LOSS: dict[str, Callable[[], Any]] = {
    "plateau": lambda: optax.chain(optax.sgd(RATE), contrib.reduce_on_plateau()),
    "polyak_sgd": optax.polyak_sgd,
    "momo": contrib.momo,
    "lbfgs": optax.lbfgs,
}
WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "chain": lambda inner: optax.chain(optax.clip(10), inner),
    "named_chain": lambda inner: optax.named_chain(("inner", inner)),
    "partition": lambda inner: optax.partition({"w": inner, "b": inner}, ARGUMENTS["param_labels"]),
    "inject_hyperparams": lambda inner: optax.inject_hyperparams(
        lambda size: optax.chain(optax.clip(size), inner)
    )(10.0),
    "MultiSteps": lambda inner: optax.MultiSteps(inner, 2),
    "apply_if_finite": lambda inner: optax.apply_if_finite(inner, 2),
    "flatten": optax.flatten,
    "lookahead": lambda inner: optax.lookahead(inner, 2, 0.5),
    "sam": lambda inner: contrib.sam(inner, optax.sgd(0.01), opaque_mode=True),
}
VARIANTS: dict[str, Callable[[], Any]] = {
    "polyak_sgd, true f_min": lambda: optax.polyak_sgd(f_min=-10.0),
    "polyak_sgd, sps+": lambda: optax.polyak_sgd(variant="sps+"),
    "polyak_sgd, injected": optax.inject_hyperparams(optax.polyak_sgd),
    "polyak_sgd, plateau": lambda: optax.chain(optax.polyak_sgd(), contrib.reduce_on_plateau()),
    "momo, adaptive bound": lambda: contrib.momo(adapt_lower_bound=True),
    "momo_adam, adaptive bound": lambda: contrib.momo_adam(adapt_lower_bound=True),
    "backtracking, stored gradient": lambda: optax.chain(
        optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15, store_grad=True)
    ),
    "adam, injected": lambda: optax.inject_hyperparams(optax.adam)(RATE),
}


def hill(key: jax.Array, params: Any, top: float) -> tuple[jax.Array, Any]:
    def value(params: Any) -> Any:
        return top - sum(jnp.sum(CURVATURE[k] * (params[k] - 1) ** 2) for k in params)

    return jax.value_and_grad(value)(params)


def from_factory(factory: Callable[..., Any]) -> Any:
    """Builds it, and follows it with a learning rate if it only transforms the gradient."""
    needed = [
        name
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.default is parameter.empty
        or (parameter.default is None and name in ("learning_rate", "key"))
    ]
    built = factory(**{name: ARGUMENTS[name] for name in needed})
    if "linesearch" in factory.__name__:
        return optax.chain(optax.sgd(1.0), built)
    # The convention is that of a loss whose gradient is one: an optimiser then steps down.
    ones, state, total = optax.tree.ones_like(START), built.init(START), 0.0
    try:
        for _ in range(4):
            extras = {"value": jnp.ones(()), "obj_fn": optax.tree.norm}
            updates, state = optax.with_extra_args_support(built).update(
                ones, state, START, **extras
            )
            total += optax.tree.sum(updates)
    except (TypeError, AttributeError, ValueError):  # It needs more than a gradient.
        return built
    return built if total < 0 else optax.chain(built, optax.scale(-RATE))


def optimizers() -> Iterator[tuple[str, Callable[[], Any]]]:
    """Every public function that returns a transformation, and wrappers round the harder ones."""
    seen = set()
    for module in (optax, contrib):
        for name, factory in inspect.getmembers(module, inspect.isfunction):
            if name.startswith(("_", *NOT_OPTIMISERS)) or factory in seen:
                continue
            seen.add(factory)
            returns = inspect.signature(factory).return_annotation
            undeclared = returns is inspect.Signature.empty
            if "GradientTransformation" in (
                inspect.getsource(factory) if undeclared else str(returns)
            ):
                yield name, SPECIAL.get(name, functools.partial(from_factory, factory))
    yield from VARIANTS.items()
    for wrapper, wrap in WRAPPERS.items():
        for name, inner in READ_THE_LOSS.items():
            yield f"{wrapper}({name})", functools.partial(wrap, inner())


def shares_climbed(name: str, optimizer: Any) -> Iterator[float]:
    """For each top, the lesser share of the rise that `train` and `make_step` achieve."""
    key, step = jax.random.key(0), pgjax.make_step(hill, optimizer)
    paired = name.startswith("lookahead")
    start = optax.LookaheadParams.init_synced(START) if paired else START
    for top in TOPS.values():
        run = pgjax.train(hill, optimizer, key, start, steps=STEPS, args=(top,))
        params, state = start, optimizer.init(start)
        for _ in range(STEPS):
            params, state, value = step(key, params, state, top)
        yield 1 - (top - np.minimum(run.values[-1], value)) / RISE


def outcome(name: str, build: Callable[[], Any]) -> tuple[str, str]:
    try:
        shares = [*shares_climbed(name, build())]
    except Exception as error:
        named = isinstance(error, ValueError | TypeError) and name in REFUSED and name in str(error)
        return "refused" if named else "FAILED", f"{type(error).__name__}: {error!s:.90}"
    # Stopping at J = 0 would be a share of 0.69.
    verdict = "climbs" if all(share > 0.9 for share in shares) else "FAILED"
    return verdict, "".join(f"{share:14.3f}" for share in shares)


def main(wanted: list[str]) -> int:
    logging.disable(logging.WARNING)
    print(f"{'share of the rise climbed':50}" + "".join(f"{sign:>14}" for sign in TOPS))
    counts: collections.Counter[str] = collections.Counter()
    for name, build in optimizers():
        if not wanted or any(part in name for part in wanted):
            verdict, details = outcome(name, build)
            counts[verdict] += 1
            print(f"{name:42}{verdict:8}{details}", flush=True)
            jax.clear_caches()
    print(f"JAX {jax.__version__}, Optax {optax.__version__}: {dict(counts)}")
    return int(counts["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
