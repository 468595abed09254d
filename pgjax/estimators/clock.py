"""What depends on the step number alone: the discount, the horizon and the limit on length.

A discounted episode may never end. Its weight falls as γᵗ down to FLOOR and stays there, and from
then on it survives each step with probability γ. Weight times survival is γᵗ throughout, so the
expected return is unchanged, and the noise of the random stop is only FLOOR in size.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.arguments import MAX_COUNT
from pgjax.estimators import bits

FLOOR = 1e-4
DEFAULT_MAX_STEPS = 2_000_000


class Clock(NamedTuple):
    """Describes tiles of `steps` steps, the first of which has the number `time`."""

    log_discount: jax.Array
    log_floor: jax.Array | None  # None if no episode is stopped at random.
    horizon: jax.Array
    max_steps: jax.Array
    endless: jax.Array  # Whether nothing but termination ends an episode.

    def within(self, time: jax.Array, steps: int) -> jax.Array:
        """Which of a tile's steps come before the horizon."""
        return time + jnp.arange(steps, dtype=jnp.int32) < self.horizon

    def weights(self, time: jax.Array, steps: int) -> jax.Array:
        """The weights of a tile's rewards: γᵗ over the chance of having survived until `time`."""
        first = time.astype(self.log_discount.dtype) * self.log_discount
        first = first if self.log_floor is None else jnp.maximum(first, self.log_floor)
        weights = jnp.exp(first + jnp.arange(steps, dtype=first.dtype) * self.log_discount)
        return jnp.where(self.within(time, steps), weights, 0)

    def survives(self, time: jax.Array, steps: int, words: Callable[[], jax.Array]) -> jax.Array:
        """Which episodes go on after a tile. `words()` gives a random word for each."""
        end = time + steps
        if self.log_floor is None:
            return end < self.horizon
        below_floor = end.astype(self.log_floor.dtype) * self.log_discount - self.log_floor
        hazard = -jnp.expm1(jnp.clip(below_floor, steps * self.log_discount, 0))
        return (end < self.horizon) & (bits.uniform(words()) >= bits.mass(hazard))


def make_clock(
    discount: float, horizon: int | None, max_steps: int | None, *, random_stops: bool
) -> Clock:
    endless = discount == 1 and horizon is None
    if max_steps is None:
        max_steps = DEFAULT_MAX_STEPS if endless else MAX_COUNT
    fields: tuple[Any, ...] = (
        # The log is taken in float64, where 1 − γ keeps its digits. It is finite, so that γ⁰ = 1.
        np.float64(math.log(discount) if discount else -1e3),
        np.float64(math.log(FLOOR)) if random_stops else None,
        np.int32(np.iinfo(np.int32).max if horizon is None else horizon),
        np.int32(max_steps),
        np.bool_(endless),
    )
    return Clock(*fields)
