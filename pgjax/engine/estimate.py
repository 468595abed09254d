"""The mean of many draws, with its standard error."""

import dataclasses
import math
import warnings
from typing import Any

import jax
from jax.sharding import Mesh

from pgjax import printing
from pgjax.arguments import Estimator, PyTree, any_traced, as_count, has_critic
from pgjax.backend import aimed_at
from pgjax.engine.devices import as_mesh
from pgjax.engine.moments import t_interval
from pgjax.engine.runner import Runner
from pgjax.failure import spoiled_unless


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The means of `draws` independent draws, and the standard error of each entry."""

    value: PyTree
    grad: PyTree
    value_stderr: PyTree
    grad_stderr: PyTree
    draws: int = dataclasses.field(metadata={"static": True})

    def interval(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """Returns `(low, high)`: a Student t interval for each entry of the gradient on its own."""
        return t_interval(self.grad, self.grad_stderr, self.draws, level)

    def __repr__(self) -> str:
        title = f"Estimate from {self.draws:,} draws"
        if any_traced(self):
            return title
        size, error = printing.norm(self.grad), printing.norm(self.grad_stderr)
        rows = [
            *printing.entries("value", self.value, self.value_stderr),
            ("‖grad‖", f"{size: .6g}, with ‖grad_stderr‖ {error:.2g}"),
            *printing.entries("grad", self.grad, self.grad_stderr),
        ]
        return printing.table(title, rows)


def estimate(
    estimator: Estimator,
    key: jax.Array,
    params: PyTree,
    *,
    args: tuple[Any, ...] = (),
    draws: int = 64,
    mesh: Mesh | None = None,
    precision: float | None = None,
    max_draws: int = 2**20,
) -> Estimate:
    """Averages independent draws of an estimator, in memory that does not grow with their number.

    A draw that is not finite raises a ValueError that names the cause. Under `jit` or `vmap` it
    makes the result NaN.

    Args:
        estimator: A pure JAX function `(key, params, *args) -> (value, grad)`.
        key: Draw i gets `jax.random.fold_in(key, i)`.
        params: Where to estimate the gradient.
        args: The estimator's trailing arguments.
        draws: How many to make, or with `precision` how many to start with.
        mesh: Devices to share the draws among. They change only the rounding.
        precision: Go on until ‖grad_stderr‖ ≤ precision · ‖grad‖. With a critic in params, that
            must hold for the policy's part too.
        max_draws: Where `precision` gives up, with a warning.
    """
    count = as_count("draws", draws, least=2)  # One draw has no standard error.
    if precision is not None:
        if not 0 < precision < math.inf:
            raise ValueError(f"precision must be a positive number, not {precision!r}.")
        max_draws = as_count("max_draws", max_draws, least=2)
        count = min(count, max_draws)
    with aimed_at(as_mesh(mesh), params):
        runner = Runner(estimator, key, params, args, mesh)
        result = _mean(runner, count, precision, max_draws)
        sound = runner.test(result.grad, result.draws)
    return result if sound is None else spoiled_unless(sound, result)


def _mean(runner: Runner, count: int, precision: float | None, max_draws: int) -> Estimate:
    if precision is None and runner.takes_one_call(count):
        return _estimate(runner.run_in_one_call(count), count)
    if runner.traced:
        raise TypeError("precision= cannot run under jit or vmap. Pass a fixed number of draws.")

    with printing.progress_bar(count) as bar:
        moments = runner.run(0, count, bar.update)
        result = _estimate(runner.shaped(moments), count)
        while precision is not None and (more := _draws_to_add(result, precision, max_draws)):
            bar.total = count = result.draws + more
            moments = moments.merge(runner.run(result.draws, count, bar.update))
            result = _estimate(runner.shaped(moments), count)
    return result


def _estimate(shaped: tuple[PyTree, PyTree], draws: int) -> Estimate:
    (value, grad), (value_stderr, grad_stderr) = shaped
    return Estimate(value, grad, value_stderr, grad_stderr, draws)


def _draws_to_add(so_far: Estimate, precision: float, max_draws: int) -> int:
    count, parts = so_far.draws, [(so_far.grad, so_far.grad_stderr)]
    if has_critic(so_far.grad):  # A critic's gradient may be far larger, and hide its error.
        parts.append((so_far.grad["policy"], so_far.grad_stderr["policy"]))
    sizes = [(printing.norm(grad), printing.norm(stderr)) for grad, stderr in parts]
    # Draws that are all zero have no spread, but may only have missed a rare reward.
    reached = max(error / size if size else math.inf for size, error in sizes)
    if reached <= precision:
        return 0
    if count == max_draws:
        state = f"‖grad_stderr‖ is {reached:.3g} ‖grad‖"
        state = state if reached < math.inf else "the gradient is exactly zero"
        warnings.warn(
            f"precision={precision:g} was not reached: after max_draws={max_draws} {state}.",
            RuntimeWarning,
            stacklevel=4,
        )
    # The error falls as 1 / √n. Growth is capped, because an early estimate of it is rough.
    growth = 1.1 * min(reached / precision, 2) ** 2
    return min(math.ceil(count * growth), max_draws) - count
