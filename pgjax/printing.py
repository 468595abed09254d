"""Results as a few lines of text."""

import math

import jax
import numpy as np
from tqdm.auto import tqdm

from pgjax.arguments import PyTree, named_leaves

_MOST_ENTRIES = 6
_PROGRESS_DELAY = 2.0


def progress_bar(total: int, unit: str = "draw") -> tqdm:
    """A bar that appears only after a while, and only where a person watches."""
    return tqdm(total=total, unit=unit, delay=_PROGRESS_DELAY, leave=False, disable=None)


def norm(tree: PyTree) -> float:
    """The Euclidean norm over all leaves, in float64."""
    return math.sqrt(sum(np.square(np.asarray(x, np.float64)).sum() for x in jax.tree.leaves(tree)))


def entries(name: str, tree: PyTree, stderr: PyTree = None) -> list[tuple[str, str]]:
    """Returns a label and a number for each entry of `tree`, or for its largest if it has many."""
    leaves = {label: np.asarray(x) for label, x in named_leaves(name, tree).items()}
    errors = dict(zip(leaves, map(np.asarray, jax.tree.leaves(stderr)), strict=False))
    places = [
        (label, tuple(map(int, np.unravel_index(i, x.shape))))
        for label, x in leaves.items()
        for i in np.sort(np.argsort(-np.abs(x), axis=None, kind="stable")[:_MOST_ENTRIES])
    ]
    hidden = sum(x.size for x in leaves.values()) - _MOST_ENTRIES
    if hidden > 0:
        places = sorted(places, key=lambda place: -abs(leaves[place[0]][place[1]]))[:_MOST_ENTRIES]
    rows = [
        (
            f"{label}{list(index) or ''}",
            f"{leaves[label][index]: .6g}" + (f" ± {errors[label][index]:.2g}" if errors else ""),
        )
        for label, index in places
    ]
    return [*rows, ("", f" and {hidden:,} smaller entries")] if hidden > 0 else rows


def table(title: str, rows: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join([title, *(f"  {label:{width}} {text}" for label, text in rows)])
