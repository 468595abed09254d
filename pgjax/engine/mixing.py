"""Whether Markov chains have mixed, judged from the means of their batches.

If they have, the chains differ no more than the batches within one chain suggest, and the early
batches agree with the late ones.
"""

import jax
import jax.numpy as jnp
from scipy import special

BATCHES = 8
"""In each chain."""

_FALSE_ALARM = 1e-5
# The ratio passes this when a chain is under five relaxation times long. Above that length the
# chains have mixed, though their batches are too short to be independent.
_HARMLESS_RATIO = 4.0


def disagreement(means: jax.Array, floor: jax.Array) -> jax.Array:
    """Which entries of means [chains, BATCHES, entries] differ between the chains."""
    chains, _, entries = means.shape
    critical = special.fdtri(chains - 1, chains * (BATCHES - 1), 1 - _FALSE_ALARM / entries)
    between, within = means.mean(1).var(0, ddof=1), means.var(1, ddof=1).mean(0) / BATCHES
    return between > max(float(critical), _HARMLESS_RATIO) * within + floor**2


def drift(means: jax.Array, floor: jax.Array) -> jax.Array:
    """Which entries still move, in all the chains alike."""
    chains, _, entries = means.shape
    critical = float(-special.stdtrit(chains - 1, _FALSE_ALARM / (4 * entries)))

    residuals = means - means.mean(1, keepdims=True)
    pooled = residuals.var(0, ddof=1).sum(0) / (BATCHES - 1)

    def before_and_after(cut: int) -> jax.Array:
        change = means[:, :cut].mean(1) - means[:, cut:].mean(1)
        # The changes alone would look far too steady if no rare event fell before the cut.
        variance = jnp.maximum(change.var(0, ddof=1), pooled * (1 / cut + 1 / (BATCHES - cut)))
        return jnp.abs(change.mean(0)) > critical * jnp.sqrt(variance / chains) + floor

    return before_and_after(1) | before_and_after(BATCHES // 2)
