"""The weight of each step's score: a return, less a baseline that its action cannot affect."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from pgjax.estimators.layout import LANE_MULTIPLE
from pgjax.estimators.rollout import Rollout, Tile


class Weighting(NamedTuple):
    reward_to_go: bool
    baseline: Literal["leave-one-out", "user"] | None

    def __call__(
        self, rollout: Rollout, tile: Tile, to_go: jax.Array, returns: jax.Array, others: jax.Array
    ) -> jax.Array:
        """Returns a tile's weights, [steps, lanes].

        Args:
            to_go: Σ γᵗ r_t from each step to the end of its episode, [steps, lanes].
            returns: The whole return of each lane's episode.
            others: For each lane, the mean return of the group's other episodes.
        """
        walker, clock, steps = rollout.walker, rollout.clock, rollout.layout.steps
        if self.reward_to_go:
            scale = clock.weights(tile.time, steps)[:, None]
            if self.baseline == "leave-one-out":
                return _less_the_others(to_go, walker.taken(tile.steps), scale * others)
            weights = to_go
        else:
            scale = clock.within(tile.time, steps).astype(returns.dtype)[:, None]
            weights = scale * (returns - others if self.baseline == "leave-one-out" else returns)
        return weights - scale * walker.baseline(tile.steps) if self.baseline == "user" else weights


def _less_the_others(to_go: jax.Array, taken: jax.Array, fallback: jax.Array) -> jax.Array:
    """Subtracts the mean reward to go of the other episodes that are running at the same step.

    With n of them in all, G − (ΣG − G) / (n − 1) = (G − ΣG / n) n / (n − 1). A step not taken has
    nothing to go, so it adds nothing to ΣG. An episode that runs alone subtracts `fallback`.
    """
    n = _row_sums(taken.astype(to_go.dtype))
    alone = n < 2
    mean = _row_sums(to_go) / jnp.maximum(n, 1)
    return (to_go - jnp.where(alone, fallback, mean)) * jnp.where(alone, 1, n / (n - 1))


def _row_sums(x: jax.Array) -> jax.Array:
    # Adding slices first keeps the sum in vector code: XLA's own is many times slower on a CPU.
    first, *rest = jnp.split(x, LANE_MULTIPLE, axis=1)
    return sum(rest, first).sum(1, keepdims=True)
