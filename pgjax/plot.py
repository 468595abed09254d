"""Pictures of estimates, solutions and training. They need matplotlib: the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pgjax import printing
from pgjax.arguments import PyTree
from pgjax.engine.estimate import Estimate
from pgjax.envs.classics import read_map
from pgjax.exact.reference import gradient_of
from pgjax.exact.solution import Solution
from pgjax.training.loop import Run
from pgjax.vectors import Layout, as_array, flatten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000
_MOST_LABELS = 144
_GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}


def agreement(
    sampled: Estimate | Mapping[str, Estimate],
    exact: Solution | PyTree,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plots each entry of a sampled gradient, with its interval, against the exact one.

    Of more than 2,000 entries, it shows those that are largest in either. A mapping gives several
    estimates, with their labels.
    """
    ax = _axes(ax)
    for label, estimate in _labelled(sampled):
        x, y = _exact_vector(estimate, exact), flatten(estimate.grad)
        error = np.abs(flatten(estimate.interval(level)[1]) - y)
        shown = np.argsort(-np.maximum(np.abs(x), np.abs(y)))[:_MOST_POINTS]
        ax.errorbar(x[shown], y[shown], error[shown], fmt="o", ms=3, elinewidth=1, label=label)
    ax.axline((0, 0), slope=1, label="sampled = exact", **_GUIDE)
    ax.locator_params(nbins=6)
    return _finished(ax, "exact gradient", f"sampled gradient, with {100 * level:g}% intervals")


def convergence(
    sampled: Sequence[Estimate] | Mapping[str, Sequence[Estimate]],
    exact: Solution | PyTree,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plots ‖sampled − exact‖ for estimates from several numbers of draws. A bias levels it off.

    Each dashed line is the N^(−1/2) fall that an estimator's standard errors predict.
    """
    ax = _axes(ax)
    for label, estimates in _labelled(sampled):
        estimates = sorted(estimates, key=lambda estimate: estimate.draws)
        draws = np.array([estimate.draws for estimate in estimates])
        errors = [np.linalg.norm(flatten(x.grad) - _exact_vector(x, exact)) for x in estimates]
        (line,) = ax.loglog(draws, errors, "o-", ms=4, label=label)
        predicted = printing.norm(estimates[-1].grad_stderr) * np.sqrt(draws[-1] / draws)
        ax.loglog(draws, predicted, **_GUIDE | {"color": line.get_color()})
    ax.plot([], [], label="$N^{-1/2}$", **_GUIDE)
    return _finished(ax, "draws, N", "‖sampled − exact‖")


def grid(
    values: Any,
    layout: str | Sequence[str] | tuple[int, int] | None = None,
    *,
    label: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Colours a gridworld by a number for each state, such as `Solution.distribution` or `.v`.

    `layout` is the map that `envs.gridworld` took, Gymnasium's `desc`, or (rows, columns). Without
    it the grid must be square.
    """
    values = as_array("values", values).astype(float)
    cells = _cells(layout, values.size)
    if values.shape not in ((cells.size,), cells.shape):
        raise ValueError(f"values has shape {values.shape}, but the grid is {cells.shape}.")
    table = np.ma.masked_invalid(
        np.where(np.isin(cells, list("#GH")), np.nan, values.reshape(cells.shape))
    )
    ax = _axes(ax)
    ax.imshow(np.where(cells == "#", 0.25, 0.92), cmap="gray", vmin=0, vmax=1)
    image = ax.imshow(table)
    ax.figure.colorbar(image, ax=ax, label=label)
    # As many decimals in every cell as give the largest three digits.
    decimals = max(2 - math.floor(math.log10(np.abs(table.filled(0)).max() or 1)), 0)
    form = f".{decimals}f" if decimals < 6 else ".0e"
    for (row, column), cell in np.ndenumerate(cells if cells.size <= _MOST_LABELS else []):
        value = table[row, column]
        blank = value is np.ma.masked
        lines = [cell] * (cell in "SGH") + ([] if blank else [f"{value:{form}}"])
        colour = "white" if not blank and np.less(image.norm(value), 0.6) else "black"
        size = min(10, 48 / max(cells.shape))
        ax.text(column, row, "\n".join(lines), ha="center", va="center", color=colour, size=size)
    ax.set(xticks=[], yticks=[])
    return ax


def learning_curves(
    runs: Run | Any | Mapping[str, Run | Any],
    *,
    optimum: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plots J against the step, from a `Run` or an array [steps].

    Several seeds, as a list or as [seeds, steps], give their mean and a band from the 10th to the
    90th percentile. The mean of seeds ends where one of them failed.
    """
    ax = _axes(ax)
    for label, run in _labelled(runs):
        curves = _curves(run)
        (line,) = ax.plot(curves.mean(0), label=label, linewidth=1.2)
        if len(curves) > 1:
            low, high = np.quantile(curves, [0.1, 0.9], axis=0)
            ax.fill_between(line.get_xdata(), low, high, color=line.get_color(), alpha=0.2, lw=0)
    if optimum is not None:
        ax.axhline(optimum, label="optimum", **_GUIDE)
    return _finished(ax, "step", "J")


def _axes(ax: Axes | None) -> Axes:
    import matplotlib.pyplot as plt

    return ax or plt.subplots(layout="constrained")[1]


def _finished(ax: Axes, x: str, y: str) -> Axes:
    ax.set(xlabel=x, ylabel=y)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax


def _labelled(things: Any) -> list[tuple[str | None, Any]]:
    return list(things.items()) if isinstance(things, Mapping) else [(None, things)]


def _exact_vector(estimate: Estimate, exact: Solution | PyTree) -> np.ndarray:
    gradient = gradient_of(exact)
    return flatten(Layout("grad", estimate.grad).leaves("exact", gradient))


def _cells(layout: Any, states: int) -> np.ndarray:
    if layout is None:
        layout = (math.isqrt(states),) * 2
        if math.prod(layout) != states:
            raise ValueError(f"{states} states do not make a square. Pass the map or its shape.")
    return np.full(layout, ".") if isinstance(layout[0], int | np.integer) else read_map(layout)


def _curves(run: Any) -> np.ndarray:
    """Returns [seeds, steps]."""
    if isinstance(run, list | tuple):
        run = [x.values if isinstance(x, Run) else x for x in run]
    curves = np.atleast_2d(as_array("A curve", run.values if isinstance(run, Run) else run))
    if curves.ndim != 2:
        raise ValueError(f"A curve must be [steps] or [seeds, steps], not {list(curves.shape)}.")
    return curves
