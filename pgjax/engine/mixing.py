"""Whether Markov chains have mixed, judged from the means of their batches.

If they have, the chains differ no more than the batches within one chain suggest, and the early
batches agree with the late ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from pgjax.arguments import PyTree, named_leaves

BATCHES = 8
"""In each chain."""

_FALSE_ALARM = 1e-5
# The ratio passes this when a chain is under five relaxation times long. Above that length the
# chains have mixed, though their batches are too short to be independent.
_HARMLESS_RATIO = 4.0
_FAULTS = (
    "{entry} is not finite along a chain. Look for NaN in start, or a chain that diverges.",
    "The chains disagree: their averages of {entry} run from {low:.4g} to {high:.4g}, far more "
    "than their own fluctuation explains. The chain is not ergodic, or needs more steps to mix.",
    "The chains have not mixed: after the warm-up, {entry} still drifts, from {early:.4g} to "
    "{late:.4g}. Take more steps, or start nearer to the stationary distribution.",
)


class Report(NamedTuple):
    faults: jax.Array  # [len(_FAULTS), entries]
    means: jax.Array  # [chains, BATCHES, entries]


def faults(means: jax.Array, floor: jax.Array) -> jax.Array:
    """Tests each entry. Differences below `floor` do not count."""
    finite = jnp.isfinite(means).all((0, 1))
    return jnp.stack([~finite, _disagreement(means, floor), _drift(means, floor)])


def require_mixed(value: PyTree, report: Report) -> None:
    """Raises for the first fault, and names its entry of `value`."""
    if len(found := np.argwhere(report.faults)):
        fault, entry = found[0]
        names = [
            f"{name}{list(index) or ''}"
            for name, leaf in named_leaves("f(x)", value).items()
            for index in np.ndindex(leaf.shape)
        ]
        means = report.means[..., entry]
        by_chain, (early, *_, late) = means.mean(1), means.mean(0)
        raise ValueError(
            _FAULTS[fault].format(
                entry=names[entry], low=by_chain.min(), high=by_chain.max(), early=early, late=late
            )
        )


def _disagreement(means: jax.Array, floor: jax.Array) -> jax.Array:
    """Which entries of means [chains, BATCHES, entries] differ between the chains."""
    chains, _, entries = means.shape
    critical = scipy.special.fdtri(chains - 1, chains * (BATCHES - 1), 1 - _FALSE_ALARM / entries)
    between, within = means.mean(1).var(0, ddof=1), means.var(1, ddof=1).mean(0) / BATCHES
    return between > max(float(critical), _HARMLESS_RATIO) * within + floor**2


def _drift(means: jax.Array, floor: jax.Array) -> jax.Array:
    """Which entries still move, in all the chains alike."""
    chains, _, entries = means.shape
    critical = float(-scipy.special.stdtrit(chains - 1, _FALSE_ALARM / (4 * entries)))

    residuals = means - means.mean(1, keepdims=True)
    pooled = residuals.var(0, ddof=1).sum(0) / (BATCHES - 1)

    def before_and_after(cut: int) -> jax.Array:
        change = means[:, :cut].mean(1) - means[:, cut:].mean(1)
        # The changes alone would look far too steady if no rare event fell before the cut.
        variance = jnp.maximum(change.var(0, ddof=1), pooled * (1 / cut + 1 / (BATCHES - cut)))
        return jnp.abs(change.mean(0)) > critical * jnp.sqrt(variance / chains) + floor

    return before_and_after(1) | before_and_after(BATCHES // 2)
