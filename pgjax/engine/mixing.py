"""Whether Markov chains have mixed, judged from the means of their batches.

If they have, they move, the chains differ no more than the batches within one chain suggest, and
the early batches agree with the late ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from pgjax.arguments import PyTree, any_key, named_leaves, widened

BATCHES = 8
"""In each chain."""

_FALSE_ALARM = 1e-5
# The ratio passes this when a chain is under five relaxation times long. Above that length the
# chains have mixed, though their batches are too short to be independent.
_HARMLESS_RATIO = 4.0
_STALL = 256  # Roundings. A contraction by ρ stalls 1 / (1 − ρ) of them from its fixed point.
_FAULTS = (
    "{entry} is not finite along a chain. Look for NaN in start, or a chain that diverges.",
    "The chains are stuck: the kernel is random, yet in most of them the state that {entry} reads "
    "never leaves its start. The chain is not ergodic, or rejects nearly every move. Propose "
    "smaller moves, or start elsewhere.",
    "The chains disagree: their averages of {entry} run from {low:.4g} to {high:.4g}, far more "
    "than their own fluctuation explains. The chain is not ergodic, or needs more steps to mix.",
    "The chains have not mixed: after the warm-up, {entry} still drifts, from {early:.4g} to "
    "{late:.4g}. Take more steps, or start nearer to the stationary distribution.",
)


class Report(NamedTuple):
    faults: jax.Array  # [len(_FAULTS), entries]
    means: jax.Array  # [chains, BATCHES, entries]


def faults(means: jax.Array, floor: jax.Array, stuck: jax.Array) -> jax.Array:
    """Tests each entry. Differences below `floor` do not count."""
    finite = jnp.isfinite(means).all((0, 1))
    return jnp.stack([~finite, stuck, _disagreement(means, floor), _drift(means, floor)])


def rounding_floor(
    observe: Callable[[PyTree], jax.Array], first: PyTree, last: PyTree, means: jax.Array
) -> jax.Array:
    """The differences in each entry of means [batches, chains, entries] that are only rounding.

    A chain that converges to a point has no fluctuation to be judged by. It has arrived once it is
    within the rounding of that point, or of the way that it has come. Both are measured by f's
    slope where the chain ends, since f may be vastly larger at the start.
    """
    eps, at_last = float(jnp.finfo(means.dtype).eps), observe(last)

    def change_along(direction: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
        def nudged(x0: jax.Array, x: jax.Array) -> jax.Array:
            floating = jnp.issubdtype(x.dtype, jnp.floating)
            return x + eps**0.5 * direction(x0, x) if floating else x

        change = observe(jax.tree.map(nudged, first, last)) - at_last
        return jnp.nan_to_num(jnp.abs(change) / eps**0.5, posinf=0)

    way, size = change_along(lambda x0, x: x0 - x).mean(0), change_along(lambda _, x: x).min(0)
    *_, earlier, later = (jnp.ptp(quarter, (0, 1)) for quarter in jnp.split(means, 4))
    converging, halted = later <= earlier / 2, (means[-1] == means[-2]).all(0)
    own = 4 * jnp.abs(means.mean((0, 1)))
    return eps * (own + jnp.where(converging, 1, eps) * way + halted * _STALL * size)


def stuck_entries(
    kernel: Callable[[jax.Array, PyTree], PyTree],
    f: Callable[[PyTree], PyTree],
    last: PyTree,
    farthest: PyTree,
) -> jax.Array:
    """Which entries of f read a leaf of the state that chance should have moved, and did not.

    `farthest` is the largest `distance` of each element from its start. A kernel that ignores its
    key is truly at a fixed point, and a leaf with no memory has nothing to forget.
    """
    leaves, structure = jax.tree.flatten(jax.tree.map(lambda x: x[0], last))
    key = any_key()
    x = jax.tree.unflatten(structure, leaves)
    sizes = np.array([leaf.size for leaf in jax.tree.leaves(jax.eval_shape(lambda: f(x)))], int)
    stuck = [*map(_stays_put, jax.tree.leaves(last), jax.tree.leaves(farthest))]
    random = np.flatnonzero(_depends(lambda key: kernel(key, x), key)).tolist()
    entries = jnp.zeros(sizes.sum(), bool)
    for i in random:

        def with_leaf(leaf: jax.Array, i: int = i) -> PyTree:
            return jax.tree.unflatten(structure, [*leaves[:i], leaf, *leaves[i + 1 :]])

        if _depends(lambda leaf: kernel(key, with_leaf(leaf)), leaves[i])[i]:
            read = np.repeat(_depends(lambda leaf: f(with_leaf(leaf)), leaves[i]), sizes)
            entries |= (read & stuck[i]) | jnp.stack([stuck[j] for j in random]).all()
    return entries


def distance(a: jax.Array, b: jax.Array) -> jax.Array:
    """|a − b|, or for discrete elements whether they differ."""
    return widened(jnp.abs(a - b) if jnp.issubdtype(a.dtype, jnp.floating) else a != b)


def _stays_put(last: jax.Array, farthest: jax.Array) -> jax.Array:
    """Whether most chains never moved, and none that did has come back to where they are."""
    within = tuple(range(1, last.ndim))
    farthest = farthest.max(within, initial=0)
    moved = farthest != 0
    back = distance(last, last[moved.argmin()]).max(within, initial=0) < farthest / 1000
    return (moved.mean() < 0.5) & ~back.any() & (last.size > 0)


def _depends(function: Callable[[jax.Array], PyTree], x: jax.Array) -> np.ndarray:
    """Which leaves of `function(x)` are computed from x: those that `vmap` has to batch."""
    found: list[bool] = []
    watch = jax.custom_batching.custom_vmap(lambda leaves: leaves)

    @watch.def_vmap
    def _(size: int, batched: list[list[bool]], leaves: list[jax.Array]) -> tuple[PyTree, PyTree]:
        found[:] = batched[0]
        return leaves, batched[0]

    jax.eval_shape(jax.vmap(lambda x: watch([x, *jax.tree.leaves(function(x))])), x[None])
    return np.array(found[1:], bool)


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
    """Which entries of means [chains, BATCHES, entries] differ between the chains.

    One wild chain can swamp the fluctuation of all the others, so the means are tested again with
    their extremes clipped, if what is left still holds a fifth of the standard error.
    """
    chains, _, entries = means.shape
    level = 1 - _FALSE_ALARM / (2 * entries)
    critical = float(scipy.special.fdtri(chains - 1, chains * (BATCHES - 1), level))

    def exceeds(x: jax.Array, least: jax.Array) -> jax.Array:
        between, within = x.mean(1).var(0, ddof=1), x.var(1, ddof=1).mean(0) / BATCHES
        return between > max(critical, _HARMLESS_RATIO) * within + least

    clipped = jnp.clip(means, *jnp.quantile(means, jnp.array([0.05, 0.95]), (0, 1)))
    return exceeds(means, floor**2) | exceeds(clipped, floor**2 + means.mean(1).var(0) / 25)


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
