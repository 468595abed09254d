"""Checking draws that were made elsewhere, such as in PyTorch or NumPy."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from pgjax.arguments import PyTree, as_count, is_list_of_numbers
from pgjax.checking.buckets import BUCKETS
from pgjax.checking.evidence import FEWEST_FOR_SPREAD, Evidence
from pgjax.checking.inquiry import Inquiry
from pgjax.checking.report import Report
from pgjax.exact.reference import gradient_of
from pgjax.exact.solution import Solution
from pgjax.vectors import Layout, as_array, flatten

_CHUNK_ENTRIES = 2**17
_Take = Callable[[np.ndarray], np.ndarray]
"""Gives the flat draws of some numbers, or fewer when they run out."""


def check_samples(
    grads: PyTree,
    exact: Solution | PyTree,
    *,
    rtol: float = 0.05,
    atol: float = 0.0,
    alpha: float = 0.01,
    up_to_scale: bool = False,
    max_draws: int = 2**20,
) -> Report:
    """Like `check`, for independent draws that come from anywhere.

    Args:
        grads: Arrays in the structure of `exact`, with the draws along axis 0, or a list of single
            draws. All of those are judged at once. An iterator of single draws, which may be
            endless, is read only until there is a verdict or `max_draws`.
    """
    layout = _layout(grads, gradient_of(exact))
    inquiry = Inquiry(layout, exact, rtol=rtol, atol=atol, alpha=alpha, up_to_scale=up_to_scale)
    if isinstance(grads, Iterator):
        source = _Rows(layout, lambda numbers: _read(layout, zip(numbers, grads, strict=False)))
        return inquiry.in_turns(source, as_count("max_draws", max_draws, least=FEWEST_FOR_SPREAD))
    count, take = _indexed(layout, grads)
    return inquiry.at_once(_Rows(layout, take, count), count)


def _layout(grads: Any, exact: PyTree) -> Layout:
    """A list of numbers is an array, unless `grads` has a leaf of draws for each number."""
    columns = type(grads) is type(exact) and is_list_of_numbers(exact) and len(grads) == len(exact)
    is_leaf = None if columns and np.shape(grads[0]) != np.shape(exact) else is_list_of_numbers
    return Layout("exact", jax.tree.map(lambda x: as_array("exact", x), exact, is_leaf=is_leaf))


def _indexed(layout: Layout, grads: Any) -> tuple[int, _Take]:
    """Returns how many draws some stacked arrays, or else a list of draws, hold."""
    try:
        leaves = layout.leaves("grads", grads, stacked=True)
    except ValueError:
        if not isinstance(grads, list | tuple) or layout.has_structure_of(grads):
            raise
        return len(grads), lambda numbers: _read(layout, ((i, grads[i]) for i in numbers))
    return len(leaves[0]), lambda numbers: np.hstack(
        [x[numbers].reshape(len(numbers), x[0].size) for x in leaves]
    )


def _read(layout: Layout, numbered: Iterable[tuple[int, PyTree]]) -> np.ndarray:
    """Each draw is copied at once, since its owner may write the next into the same buffer."""
    rows = [flatten(layout.leaves(f"grads[{i}]", grad)) for i, grad in numbered]
    return np.reshape(rows, (len(rows), layout.size))


class _Rows:
    """A source of draws on the host.

    If their `total` is known, it reads them so that each bucket gets a run of neighbours. Then
    dependence between neighbours, as in the samples of one batch, still shows in the spread.
    """

    dtype = np.float64

    def __init__(self, layout: Layout, take: _Take, total: int | None = None) -> None:
        self._layout, self._take, self._total = layout, take, total

    def extend(self, evidence: Evidence, count: int, report: Callable[[int], object]) -> None:
        buckets, reached = evidence.blank(), evidence.count
        chunk = BUCKETS * max(_CHUNK_ENTRIES // (BUCKETS * self._layout.size), 1)
        while reached < count:
            numbers = self._in_runs(np.arange(reached, min(reached + chunk, count)))
            rows = self._take(numbers)
            if not (finite := np.isfinite(rows).all(1)).all():
                i = finite.argmin()
                self._layout.require_finite(f"In draw {numbers[i]}, grad", rows[i])
            buckets.add_rows(rows)
            report(len(rows))
            reached += len(rows)
            if len(rows) < len(numbers):
                break
        if reached < FEWEST_FOR_SPREAD:
            raise ValueError(f"grads has {reached} draws along axis 0: too few to show a spread.")
        evidence.add(buckets, reached)

    def is_random(self) -> bool:
        return True

    def _in_runs(self, turns: np.ndarray) -> np.ndarray:
        if self._total is None:
            return turns
        (run, longer), (place, bucket) = divmod(self._total, BUCKETS), divmod(turns, BUCKETS)
        return bucket * run + np.minimum(bucket, longer) + place
