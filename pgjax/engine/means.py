"""The law of large numbers: the mean of independent samples, with its standard error."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from pgjax import printing
from pgjax.arguments import PyTree, any_traced, as_function, named_leaves, widened
from pgjax.engine.estimate import estimate
from pgjax.engine.moments import t_interval
from pgjax.failure import nan_unless, require


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mean:
    """A mean, and the standard error of each entry, from `draws` independent parts."""

    value: PyTree
    stderr: PyTree
    draws: int = dataclasses.field(metadata={"static": True})

    def interval(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """Returns `(low, high)`: a Student t interval for each entry on its own."""
        return t_interval(self.value, self.stderr, self.draws, level)

    def __repr__(self) -> str:
        title = f"Mean of {self.draws:,} independent parts"
        if any_traced(self):
            return title
        return printing.table(title, printing.entries("value", self.value, self.stderr))


def iid_mean(sample: Callable[[jax.Array], PyTree], key: jax.Array, *, draws: int) -> Mean:
    """Averages `sample(key)`, any pytree, over independent keys, in memory that does not grow.

    A sample that is not finite raises a ValueError. Under `jit` or `vmap` it makes the result NaN.
    """
    result = estimate(functools.partial(_as_estimator, as_function(sample)), key, 0.0, draws=draws)
    return Mean(result.value, result.value_stderr, result.draws)


def _as_estimator(
    sample: Callable[[jax.Array], PyTree], key: jax.Array, params: jax.Array
) -> tuple[PyTree, jax.Array]:
    """Its value is the sample, and its gradient only says whether that is finite."""
    value, finite = jax.tree.map(widened, sample(key)), jnp.array(True)
    for name, leaf in named_leaves("sample(key)", value).items():
        name = name.replace("{", "{{").replace("}", "}}")
        finite &= require(jnp.isfinite(leaf).all(), f"{name} is not finite.")
    return value, nan_unless(finite, params)
