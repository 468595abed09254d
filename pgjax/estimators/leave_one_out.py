"""Means that leave out a lane, and so can be subtracted from it without bias."""

import jax
import jax.numpy as jnp


def centred_mean(x: jax.Array) -> jax.Array:
    """The mean, measured from the first entry, so that a large constant costs no digits."""
    first = jax.lax.stop_gradient(x[:1])
    return first[0] + (x - first).mean(0) if len(x) > 1 else x[0]


def others_mean(lanes: jax.Array) -> jax.Array:
    """For each lane along axis 0, the mean of all the others. A single lane gets zero."""
    if len(lanes) == 1:
        return jnp.zeros_like(lanes)
    centre = centred_mean(lanes)[None]
    return centre + (centre - lanes) / (len(lanes) - 1)
