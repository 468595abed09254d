"""Solving (I − γP) x = b and its transpose, by whichever method suits the chain.

Sweeps come first, and give up within a few steps unless the chain mixes fast. BiCGSTAB follows, for
as long as it is cheaper than factors would be. Factors come last. No iteration's answer is taken
until its residual has been checked.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from pgjax import threads
from pgjax.exact.dynamics import Dynamics
from pgjax.exact.elimination import Elimination, Factors, dense_factors
from pgjax.exact.graph import Matrix, edges
from pgjax.exact.iteration import Accuracy, Attempt, FixedPoint, refine, sweep
from pgjax.exact.products import WORTH_A_THREAD, Operator, in_single_precision, product_with
from pgjax.memory import require_memory

TOLERANCE = 1e-10
"""The error that iterations aim at, relative to the largest entry."""
ENTRYWISE = -1.0
"""A tolerance that asks for every entry to its own digits, however tiny."""

EPS = float(np.finfo(float).eps)
_TINY, _SMALL = 128, 2**15  # States. The first are always factored; the second if that is cheap.


class Equation(NamedTuple):
    b: np.ndarray
    transpose: bool = False
    guess: np.ndarray | None = None


class LinearSystem:
    """The matrix diag(`leak` + γ `moving`) − γ `moves`. A singular one gives NaN or infinity.

    Attributes:
        method: That of the last solve: "sweeps", "BiCGSTAB" or "LU". It only ever moves on.
        slack: The most that the last solve left of a residual, relative to the solution's norm.
            It is zero if each equation holds to the rounding of its own terms.
    """

    def __init__(
        self,
        moves: Matrix,
        moving: np.ndarray,
        discount: float,
        leak: np.ndarray,
        dynamics: Dynamics,
    ) -> None:
        self._moves, self._discount, self._dynamics = moves, discount, dynamics
        self._leak, self._diagonal, size = leak, leak + discount * moving, len(leak)
        small = size <= _SMALL and scipy.sparse.issparse(moves)
        direct = size <= _TINY or (small and self._iterations_for_factors() < 20)
        slow = dynamics.local and discount > 0.9
        self.method, self.slack = "LU" if direct else "BiCGSTAB" if slow else "sweeps", 0.0

    def solve(self, *equations: Equation, tolerance: float = TOLERANCE) -> list[np.ndarray]:
        if self.method != "LU":
            with np.errstate(all="ignore"):
                if solved := self._iterate(equations, tolerance):
                    return solved
        self.method, self.slack = "LU", 0.0
        return [self._factors(b, transpose) for b, transpose, _ in equations]

    def _iterate(self, equations: Sequence[Equation], tolerance: float) -> list[np.ndarray] | None:
        shortest = self._leak.min()  # One over the longest that an episode can last, on average.
        rounding = EPS * (16 + math.sqrt(len(self._leak)) / 4)
        accuracy = Accuracy(tolerance * shortest, tolerance, rounding, tolerance == ENTRYWISE)
        # Visits are solved for as flows out of each state, whose equations have a unit diagonal.
        units = [self._diagonal if equation.transpose else 1.0 for equation in equations]
        attempts = [
            Attempt(0 * b if guess is None or accuracy.entrywise else guess * unit, False)
            for (b, _, guess), unit in zip(equations, units, strict=True)
        ]

        def advance(method: Callable[[Equation, np.ndarray], Attempt]) -> bool:
            @np.errstate(all="ignore")
            def one(equation: Equation, last: Attempt) -> Attempt:
                return last if last.converged else method(equation, last.x)

            if len(equations) > 1 and self._moves.size > WORTH_A_THREAD:
                attempts[:] = threads.pool("equations").map(one, equations, list(attempts))
            else:
                attempts[:] = map(one, equations, list(attempts))
            return all(attempt.converged for attempt in attempts)

        def by_sweeps(single: Matrix, equation: Equation, x: np.ndarray) -> Attempt:
            rough = self._scaled(single, equation.transpose)
            return sweep(self._fixed_point(equation), x, accuracy, rough)

        def by_krylov(equation: Equation, x: np.ndarray) -> Attempt:
            preconditioner = functools.partial(self._preconditioner, equation.transpose)
            return refine(self._fixed_point(equation), x, accuracy, budget, preconditioner)

        swept = False
        if self.method == "sweeps" and not accuracy.entrywise:
            swept = advance(functools.partial(by_sweeps, in_single_precision(self._moves)))
        if not swept:
            self.method, budget = "BiCGSTAB", self._iterations_for_factors()
            # On a grid it takes about 15 √length iterations, and factors are the more accurate.
            digits = 10 if tolerance <= 0 else -math.log10(tolerance)
            expected = math.inf if accuracy.entrywise else 3 * digits / np.sqrt(shortest)
            if budget < min(expected, 1000):
                return None
            if not isinstance(self._moves, np.ndarray) and not self._moves.has_canonical_format:
                self._moves = edges(self._moves)
            if not advance(by_krylov):
                return None
        self.slack = 0.0 if accuracy.entrywise else max(accuracy.of_size, rounding)
        return [attempt.x / unit for attempt, unit in zip(attempts, units, strict=True)]

    def _iterations_for_factors(self) -> float:
        """How many of BiCGSTAB take as long as factoring."""
        plan = self._dynamics.elimination
        products = 2 * plan.entries if scipy.sparse.issparse(self._moves) else self._moves.size / 2
        return plan.work / (products + 3 * len(self._leak) + 30_000)

    def _fixed_point(self, equation: Equation) -> FixedPoint:
        b, transpose, _ = equation
        c = b if transpose else b / self._diagonal
        return FixedPoint(
            self._scaled(self._moves, transpose), c, self._leak / self._diagonal, transpose
        )

    def _scaled(self, moves: Matrix, transpose: bool) -> Operator:
        """The product with γ `moves` once its rows are divided by the diagonal."""
        scale = (self._discount / self._diagonal).astype(moves.dtype, copy=False)
        product = product_with(moves.T if transpose else moves)
        return (lambda x: product(scale * x)) if transpose else lambda x: scale * product(x)

    def _preconditioner(self, transpose: bool) -> Operator:
        """Follows each state's likeliest move exactly, which suits a nearly deterministic chain."""
        factors, diagonal = self._likeliest_factors, self._diagonal
        if transpose:
            return lambda b: diagonal * factors(b, True)
        return lambda b: factors(diagonal * b, False)

    @functools.cached_property
    def _likeliest_factors(self) -> Factors:
        moves = scipy.sparse.csr_array(self._moves)
        rows = np.repeat(np.arange(moves.shape[0]), np.diff(moves.indptr))
        moves = moves.copy()
        moves.data *= self._discount * (2 * self._discount * moves.data > self._diagonal[rows])
        return Elimination(moves).factor(self._diagonal, moves)  # One edge a state makes no fill.

    @functools.cached_property
    def _factors(self) -> Factors:
        if len(self._leak) <= _TINY:
            return dense_factors(self._diagonal, self._discount * self._moves)
        require_memory(
            f"Iterations do not converge on these {len(self._leak):,} states, so slowly does the "
            "policy's chain mix or end. A smaller discount would help. Factoring it",
            self._dynamics.elimination.bytes,
        )
        return self._dynamics.elimination.factor(self._diagonal, self._discount * self._moves)
