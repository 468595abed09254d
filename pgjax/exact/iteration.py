"""Solving x = Mx + c by iteration, for a matrix M ≥ 0 whose rows or columns sum to at most 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from pgjax.exact.products import Operator

_PATIENCE = 12  # Sweeps, which must shrink the residual fivefold to be worth going on with.
_NEGLIGIBLE = 1e-280
_TRUSTED = 2e-7  # How far a residual may shrink in single precision before it is worked out afresh.


class Accuracy(NamedTuple):
    """How small the residual must be."""

    of_size: float  # Relative to the solution's size.
    of_spread: float  # Relative to the range of its entries, on which advantages depend.
    rounding: float  # Relative to its size again, but enough in any case.
    entrywise: bool  # Whether each equation must instead hold to the rounding of its own terms.


class FixedPoint(NamedTuple):
    apply: Operator  # M
    c: np.ndarray
    leak: np.ndarray  # What each row of M lacks of summing to 1, or each column.
    by_columns: bool

    def norm(self, x: np.ndarray) -> float:
        """The norm that M does not increase."""
        return float(np.abs(x).sum() if self.by_columns else max(x.max(), -x.min()))

    def allowed(self, x: np.ndarray, accuracy: Accuracy) -> float:
        """The norm of a residual that is small enough."""
        if self.by_columns:
            return max(accuracy.of_size, accuracy.rounding) * self.norm(x)
        low, high = x.min(), x.max()
        size = max(high, -low)
        goal = min(accuracy.of_size * size, accuracy.of_spread * (high - low))
        return float(max(goal, accuracy.rounding * size))


class Attempt(NamedTuple):
    x: np.ndarray
    converged: bool


def sweep(problem: FixedPoint, x: np.ndarray, accuracy: Accuracy, rough: Operator) -> Attempt:
    """Repeats x ← Mx + c, with the slowest mode taken out, for as long as that converges fast.

    That mode is the level of the values, or the total of the visits, and a sum gives it away. What
    is left falls as fast as the chain mixes. On a random graph no Krylov method does better.

    Each change in x is M times the last, so `rough`, which is M in single precision, can find them.
    """
    apply, c, leak, by_columns = problem
    total_leak, norms = leak.sum(), list[float]()

    def fast() -> bool:
        return len(norms) <= _PATIENCE or norms[-1] < max(norms[-1 - _PATIENCE :]) / 5

    while fast():
        residual = c + apply(x) - x if x.any() else c
        norms.append(scale := problem.norm(residual))
        if scale <= (goal := problem.allowed(x, accuracy)):
            return Attempt(x + residual, True)
        # The slow mode is a vector that I − M takes to `image`, whose entries sum to 1.
        if not by_columns:
            mode, image = 1 / total_leak, leak / total_leak
        elif (outflow := np.einsum("s,s", leak, x)) * c.sum() > 0:
            mode, image = x / outflow, (c - residual) / outflow
        else:
            x = x + residual
            continue
        change, level, image = np.zeros_like(x), 0.0, image.astype(np.float32)
        residual = np.divide(residual, scale, out=np.empty_like(image))
        goal = goal or problem.allowed(c, accuracy)
        while fast():
            residual -= (excess := residual.sum()) * image
            level += float(excess)
            change += residual
            if norms[-1] < 2 * goal:
                break
            residual = rough(residual)
            norms.append(scale * problem.norm(residual))
            goal = max(goal, _TRUSTED * norms[-1])
        x = x + scale * (change + level * mode)
    return Attempt(x, False)


def refine(
    problem: FixedPoint,
    x: np.ndarray,
    accuracy: Accuracy,
    budget: float,
    preconditioner: Callable[[], Operator],
) -> Attempt:
    """Corrects x by rounds of BiCGSTAB, for at most `budget` iterations in all.

    BiCGSTAB can break down, diverge, or misjudge its own residual, so each round is judged afresh.
    After one that gains little, the rest are longer and use `preconditioner()`.
    """

    def operator(function: Operator) -> scipy.sparse.linalg.LinearOperator:
        return scipy.sparse.linalg.LinearOperator((len(x), len(x)), function, dtype=float)

    def subtract(x: np.ndarray) -> np.ndarray:
        moved = problem.apply(x)
        return np.subtract(x, moved, out=moved)

    def fault(x: np.ndarray) -> tuple[np.ndarray, float]:
        """Returns the residual, and the share of it that may be left."""
        residual = problem.c - subtract(x)
        if not accuracy.entrywise:
            return residual, problem.allowed(x, accuracy) / (problem.norm(residual) + _NEGLIGIBLE)
        # Equations that hold are left alone, or their rounding would drown those of tiny entries.
        terms = np.abs(x) + problem.apply(np.abs(x)) + np.abs(problem.c)
        residual[np.abs(residual) <= accuracy.rounding * terms + _NEGLIGIBLE] = 0
        return residual, 1e-8

    residual, share = fault(x)
    length, setbacks, inverse = 250, 0, None
    while share < 1 and residual.any():
        if budget < 1 or setbacks > 5:
            return Attempt(x, False)
        scale, steps = np.abs(residual).max(), list[None]()
        correction, _ = scipy.sparse.linalg.bicgstab(
            operator(subtract),
            residual / scale,
            rtol=max(share / 8, 1e-13),
            maxiter=int(min(length, budget)),
            M=inverse,
            callback=lambda _: steps.append(None),  # noqa: B023
        )
        budget -= len(steps) + 5
        trial = x + scale * correction
        left, left_share = fault(trial)
        if left_share < 1 and not problem.norm(left) < problem.norm(residual) / 100:
            length, setbacks = 2 * length, setbacks + 1
            inverse = inverse or operator(preconditioner())
        if left_share >= 1 or problem.norm(left) < problem.norm(residual):
            x, residual, share = trial, left, left_share
    return Attempt(x, True)
