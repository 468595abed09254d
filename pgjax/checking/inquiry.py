"""A check from start to end: ask for draws, judge them, diagnose a bias, and report."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pgjax import printing
from pgjax.arguments import PyTree
from pgjax.checking import rule, schedule
from pgjax.checking.buckets import BUCKETS
from pgjax.checking.diagnosis import Diagnosis, diagnose
from pgjax.checking.evidence import Evidence
from pgjax.checking.question import Question
from pgjax.checking.report import Report, make_report
from pgjax.checking.suspects import Suspect, suspects
from pgjax.checking.unmet import Unmet
from pgjax.exact.rarity import rarity_of
from pgjax.exact.reference import gradient_of
from pgjax.exact.solution import Solution
from pgjax.vectors import Layout, flatten

MAX_ENTRIES = 2**23


class Source(Protocol):
    """Where draws come from."""

    dtype: Any

    def extend(self, evidence: Evidence, count: int, report: Callable[[int], object]) -> None:
        """Adds draws until there are `count`, or none are left."""

    def is_random(self) -> bool:
        """False if the draws are known to be all the same."""


class Inquiry:
    """The arguments that every form of check shares."""

    def __init__(
        self,
        layout: Layout,
        exact: PyTree,
        *,
        rtol: float,
        atol: float,
        alpha: float,
        up_to_scale: bool,
    ) -> None:
        for name, value in (("rtol", rtol), ("atol", atol)):
            if np.ndim(value) or not 0 <= value < math.inf:
                raise ValueError(f"{name} must be a number that is not negative, not {value!r}.")
        if np.ndim(alpha) or not 0 < alpha < 0.5:
            raise ValueError(f"alpha must be a small probability, such as 0.01, not {alpha!r}.")
        if not 0 < layout.size <= MAX_ENTRIES:
            raise ValueError(
                f"The gradient has {layout.size:,} entries, but a check takes 1 to {MAX_ENTRIES:,}."
            )
        self._layout, self._solution = layout, exact if isinstance(exact, Solution) else None
        vector = flatten(layout.leaves("exact", gradient_of(exact)))
        layout.require_finite("exact", vector)
        self._question = Question(vector, float(rtol), float(atol), float(alpha), up_to_scale)
        self._require_tolerance()
        if self._solution and self._solution.mdp.average_reward:
            self._solution = None  # The mistakes that it serves are of episodes.
        self._unmet = Unmet(self._question, rarity) if (rarity := rarity_of(exact)) else None

    def at_once(self, source: Source, count: int) -> Report:
        """Judges all of `count` draws in one look, which has more power than several."""
        evidence = Evidence(self._layout.size, source.dtype)
        with printing.progress_bar(count) as bar:
            for stop in sorted({min(BUCKETS, count), count}):
                source.extend(evidence, stop, bar.update)
        finding = rule.judge(self._question, evidence, self._unmet, None, last=True)
        return make_report(self._question, self._layout, finding, self._diagnose(finding))

    def in_turns(self, source: Source, max_draws: int) -> Report:
        """Draws until there is a verdict, and then for a while until its causes are clear."""
        question, evidence = self._question, Evidence(self._layout.size, source.dtype)
        count, limit = min(BUCKETS, max_draws), math.inf
        with printing.progress_bar(max_draws) as bar:
            for look in itertools.count():
                source.extend(evidence, count, bar.update)
                random = not evidence.all_equal or source.is_random()
                last = count == max_draws or evidence.count < count or not random
                finding = rule.judge(
                    question, evidence, self._unmet, look, last=last, random=random
                )
                diagnosis = self._diagnose(finding)
                if finding.verdict == "inconclusive":
                    done = schedule.hopeless(question, finding, max_draws)
                else:  # A Solution brings many more suspects to tell apart.
                    limit = min(limit, count * (64 if self._solution else 8))
                    done = diagnosis.settled or count >= limit
                if done or last:
                    break
                count = min(schedule.next_look(finding), max_draws)
                bar.total = math.ceil(min(max(finding.draws_needed, count), max_draws))
        return make_report(question, self._layout, finding, diagnosis)

    def _diagnose(self, finding: rule.Finding) -> Diagnosis:
        if finding.verdict != "biased":
            return Diagnosis()
        return diagnose(self._question, finding, self._suspects)

    @functools.cached_property
    def _suspects(self) -> list[Suspect]:
        return suspects(self._question.exact, self._solution, self._question.up_to_scale)

    def _require_tolerance(self) -> None:
        question, solution = self._question, self._solution
        # A solve leaves its rounding in a gradient that is zero.
        terms = solution.visits @ np.nan_to_num(np.abs(solution.v)) if solution else 0
        zero = question.size <= 1e-14 * terms
        if zero and question.up_to_scale:
            raise ValueError(
                "The exact gradient is zero, so it has no scale. Drop up_to_scale, and pass atol."
            )
        if zero and not question.atol:
            raise ValueError(
                "The exact gradient is zero, so rtol leaves no tolerance. Pass atol, the largest "
                "‖bias‖ that does not matter, or check at other params."
            )
        if not question.tolerance:
            raise ValueError("rtol and atol are both zero, which no random estimator can meet.")
