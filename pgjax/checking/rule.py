"""The verdict at one look at the draws.

With tol = atol + rtol ‖exact‖, an estimator passes when an upper bound for ‖bias‖ is at most tol,
and is biased when a lower bound exceeds tol / 2. Each bound spends α over all the looks.
"""

import enum
import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import scipy

from pgjax.checking.evidence import Evidence
from pgjax.checking.gauge import Gauge, Span
from pgjax.checking.intervals import Noise
from pgjax.checking.question import Question
from pgjax.checking.unmet import Unmet

Verdict: TypeAlias = Literal["pass", "biased", "inconclusive"]

FEWEST = 32
"""The fewest draws that give a verdict."""
# The draws before "biased", while more can be had and when they cannot. A mean that looks like
# zero is what a reward that was never met leaves, so without those outcomes it waits far longer.
_PATIENCE, _PATIENCE_AT_ZERO = (256, FEWEST), (2**16, 2**12)


class Doubt(enum.Enum):
    """What keeps a look from a verdict."""

    FEW = enum.auto()
    ALL_ZERO = enum.auto()
    ALL_EQUAL = enum.auto()
    UNMET = enum.auto()
    MEAN_ZERO = enum.auto()
    DOMINATED = enum.auto()
    ROUNDING = enum.auto()
    NOISE = enum.auto()


class Finding(NamedTuple):
    verdict: Verdict
    doubt: Doubt | None
    bias: Span
    draws_needed: float  # For a verdict.
    gauge: Gauge


def judge(
    question: Question,
    evidence: Evidence,
    unmet: Unmet | None,
    look: int | None,
    *,
    last: bool,
    random: bool = True,
) -> Finding:
    """Weighs the evidence.

    Args:
        unmet: Knows the problem's rare outcomes, if the reference holds them.
        look: How many came before, or None if this is the only one.
        last: Whether no more draws can be had.
        random: False if the draws are known not to depend on their keys.
    """
    gauge = _gauge(question, evidence, look)
    bias, tolerance, count = question.bias(gauge), question.tolerance, evidence.count

    def undecided(doubt: Doubt, draws_needed: float) -> Finding:
        return Finding("inconclusive", doubt, bias, max(draws_needed, count + 1), gauge)

    def missed(doubt: Doubt) -> Finding:
        """What was missed has a chance below 5 / count, and a pass must meet it many times."""
        events = (gauge.above * (question.size + tolerance) / tolerance) ** 2
        finding = undecided(doubt, count / 5 * events if random else math.inf)
        return finding._replace(bias=Span(0, bias.estimate, math.inf))

    if count < FEWEST:
        return undecided(Doubt.FEW, max(FEWEST, _draws_needed(question, gauge, bias)))
    if evidence.all_equal:
        zero = not evidence.mean.any()
        if bias.high <= tolerance and not (zero and question.size > 1e-3 * tolerance):
            return Finding("pass", None, bias, count, gauge)
        if zero or (random and bias.low > tolerance / 2):
            return missed(Doubt.ALL_ZERO if zero else Doubt.ALL_EQUAL)
        gauge = gauge._replace(wary=False)
        bias = question.bias(gauge)
    if bias.high <= tolerance:
        return Finding("pass", None, bias, count, gauge)
    if bias.low > tolerance / 2:
        if unmet and random and unmet.explains(gauge):
            return missed(Doubt.UNMET)
        origin = np.zeros_like(question.exact)
        at_zero = not unmet and gauge.distance(origin, question.direction).low == 0
        patience = (_PATIENCE_AT_ZERO if at_zero else _PATIENCE)[last]
        if count >= patience:
            return Finding("biased", None, bias, count, gauge)
        return undecided(Doubt.MEAN_ZERO if at_zero else Doubt.FEW, patience)
    if question.bias(gauge._replace(wary=False)).low > tolerance / 2:
        return undecided(Doubt.DOMINATED, 4 * count)
    if evidence.rounding >= question.tolerance_of_draws(evidence):
        return undecided(Doubt.ROUNDING, math.inf)
    return undecided(Doubt.NOISE, _draws_needed(question, gauge, bias))


def _gauge(question: Question, evidence: Evidence, look: int | None) -> Gauge:
    noise = Noise.from_gram(evidence.gram)

    def deviations(share: float) -> float:
        return -float(scipy.special.stdtrit(len(evidence.gram) - 1, question.alpha * share))

    def share(j: float) -> float:
        return 3 / ((j + 3) * (j + 4))  # Over j = 0, 1, …, these add up to 1.

    # The lower bound is the better of two, each with half of its α.
    if look is None:
        return Gauge(evidence, noise, deviations(1 / 4), deviations(1 / 2))
    # A look so noisy that no mean could pass spends nothing, so count from the first that could.
    least = noise.upper(0, deviations(share(0)))
    room = question.tolerance_of_draws(evidence) / least if least else math.inf
    since = min(4 * math.log2(max(room, 1)), look)
    return Gauge(evidence, noise, deviations(share(look) / 2), deviations(share(since)))


def _draws_needed(question: Question, gauge: Gauge, bias: Span) -> float:
    """Margins shrink as 1 / √n, and must fit between the bias and one of the two thresholds."""
    tolerance = question.tolerance_of_draws(gauge.evidence)
    margin = gauge.margin / tolerance if tolerance else math.inf
    known = bias.low > 0 or margin < 2
    share = bias.estimate / question.tolerance if known else 0
    return gauge.evidence.count * max((margin / max(1 - share, share - 1 / 2)) ** 2, 1.5)
