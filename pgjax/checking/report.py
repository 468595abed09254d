"""The result of a check."""

import dataclasses
import math
import textwrap

import numpy as np

from pgjax import printing
from pgjax.checking import advice
from pgjax.checking.diagnosis import Diagnosis
from pgjax.checking.question import Question
from pgjax.checking.rule import Finding, Verdict
from pgjax.checking.suspects import Cause
from pgjax.vectors import Layout


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What a check found. Print it to read that; it is true only for a pass.

    Attributes:
        causes: The classic mistakes that explain a bias. It is empty when none does.
        alternatives: Other sets of causes that fit too, the likeliest first.
        leaves: The paths of the leaves that hold a bias, such as `grad['w']`, largest first.
        bias: ‖mean draw − exact‖, less what noise adds. Up to scale, of the mean over |scale|.
        bias_interval: The bounds for it that the verdict rests on.
        tolerance: atol + rtol ‖exact‖.
        scale: The mean draw's part along the exact gradient, as a multiple of it.
        angle: Between the two, in degrees, less what noise adds. NaN if either is zero.
        variance: Of one draw, summed over its entries.
        draws: How many were used.
        draws_needed: About how many a verdict takes in all. It is infinite if none would do.
    """

    verdict: Verdict
    causes: tuple[Cause, ...]
    alternatives: tuple[tuple[Cause, ...], ...]
    leaves: tuple[str, ...]
    bias: float
    bias_interval: tuple[float, float]
    tolerance: float
    scale: float
    angle: float
    variance: float
    draws: int
    draws_needed: int | float
    _title: str
    _rows: tuple[tuple[str, str], ...]

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def noting(self, label: str, text: str) -> "Report":
        """Returns the report with one more printed line, at the top."""
        return dataclasses.replace(self, _rows=((label, text), *self._rows))

    def __repr__(self) -> str:
        rows = [
            ("" if i else label, f" {line}")
            for label, text in self._rows
            for i, line in enumerate(textwrap.wrap(text, 88, break_on_hyphens=False))
        ]
        return printing.table(self._title, rows)


def make_report(
    question: Question, layout: Layout, finding: Finding, diagnosis: Diagnosis
) -> Report:
    evidence, bias = finding.gauge.evidence, finding.bias
    scale = angle = math.nan
    rows = [("bias", _bias_text(question, finding))]
    if question.size:
        along, across = finding.gauge._replace(wary=False).split(question.direction)
        scale = along.estimate / question.size
        stderr = np.linalg.norm(evidence.along(question.direction)) / question.size
        rows += [("scale", f"{scale:#.3g} ± {stderr:.2g}")]
        if evidence.mean.any():
            angle = math.degrees(math.atan2(across.estimate, along.estimate))
            rows += [("angle", f"{angle:.1f}°")]

    leaves: dict[str, float] = {}
    if finding.verdict == "biased":
        target = question.exact * (abs(scale) if question.up_to_scale else 1)
        leaves = _biased_leaves(layout, finding, target)
        if not diagnosis.causes:
            rows += _places(layout, finding, target, leaves)
        rows += advice.on_causes(diagnosis)
    rows += advice.on_doubt(question, finding)

    needed = finding.draws_needed
    return Report(
        verdict=finding.verdict,
        causes=diagnosis.causes,
        alternatives=diagnosis.alternatives,
        leaves=tuple(leaves),
        bias=bias.estimate,
        bias_interval=(bias.low, bias.high),
        tolerance=question.tolerance,
        scale=scale,
        angle=angle,
        variance=evidence.variance,
        draws=evidence.count,
        draws_needed=math.ceil(needed) if math.isfinite(needed) else needed,
        _title=advice.headline(question, finding),
        _rows=tuple(rows),
    )


def _bias_text(question: Question, finding: Finding) -> str:
    low, bias, high = (advice.length(question, x) for x in finding.bias)
    unit = f" of ‖exact‖ = {question.size:.4g}" if advice.is_relative(question) else ""
    return f"{bias} ({low} to {high}){unit}" + question.up_to_scale * ", up to scale"


def _biased_leaves(layout: Layout, finding: Finding, target: np.ndarray) -> dict[str, float]:
    """Returns the share of ‖bias‖² in each leaf that surely has some, and over 1% of it."""
    gauge = finding.gauge._replace(wary=False)
    spans = {f"grad{path}": gauge.part(target, at) for path, at in layout.columns.items()}
    total = sum(span.estimate**2 for span in spans.values()) or 1
    shares = {name: span.estimate**2 / total for name, span in spans.items()}
    ranked = sorted(shares, key=lambda name: -shares[name])
    return {x: shares[x] for x in ranked if shares[x] > 0.5 or (shares[x] > 0.01 and spans[x].low)}


def _places(
    layout: Layout, finding: Finding, target: np.ndarray, leaves: dict[str, float]
) -> list[tuple[str, str]]:
    evidence = finding.gauge.evidence
    rows = []
    if len(layout.columns) > 1 and leaves:
        listed = ", ".join(f"{name} ({share:.0%})" for name, share in list(leaves.items())[:5])
        rows += [("where", f"{listed} of ‖bias‖²")]
    error, stderr = evidence.mean - target, evidence.stderr()
    # The entries that are most surely wrong, and by the most.
    surplus = np.abs(error) - finding.gauge.below * stderr
    for i in np.argsort(-surplus)[: min(3, np.count_nonzero(surplus > surplus.max() / 4))]:
        text = f"is {evidence.mean[i]:.4g} ± {stderr[i]:.2g}, not {target[i]:.4g}"
        rows += [("" if rows else "where", f"grad{layout.entry(i)} {text}")]
    return rows
