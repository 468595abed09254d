"""The sentences of a report."""

import math

from pgjax.checking.diagnosis import Diagnosis
from pgjax.checking.question import Question
from pgjax.checking.rule import Doubt, Finding
from pgjax.checking.suspects import SMALL_FACTOR, Cause

Rows = list[tuple[str, str]]

_CAUSES: dict[Cause, tuple[str, str]] = {
    "sign-flipped": (
        "it points downhill, like the gradient of a loss.",
        "Return ∇J: negate the loss before taking its gradient.",
    ),
    "missing-discount": (
        "returns are discounted, but step t lacks the weight γᵗ.",
        "Multiply each step's term by discount ** t.",
    ),
    "averaged-over-steps": (
        "it is divided by the number of steps, not of episodes.",
        "Sum over each episode's steps, then take the mean over episodes.",
    ),
    "scaled": (
        "it is multiplied by {factor:.3g}, which no other cause explains.",
        "Look for {guess}, or pass up_to_scale=True.",
    ),
}

_OTHER_MISTAKES = (
    "Look for episodes cut off with no bootstrap, advantages that are normalised or clipped, or a "
    "baseline that depends on the action."
)

_LOST = "A gradient lost to stop_gradient, to padding or to a second key would look the same."
_LIKELIER = "Put more episodes in a draw, or check at params that reach the reward."
_DOUBTS = {
    Doubt.FEW: ("These are too few draws to trust their spread.", "{more}"),
    Doubt.ALL_ZERO: (
        f"All draws are zero, as when no reward was ever seen. {_LOST}",
        _LIKELIER,
    ),
    Doubt.ALL_EQUAL: (
        "All draws are equal, as when a rare reward was never seen. If they cannot vary, as with a "
        "key or seed that is reused, the estimator is biased.",
        _LIKELIER,
    ),
    Doubt.UNMET: (
        "Much of the gradient comes from rare rewards or actions, or rare samples, and the mean is "
        "what a right estimator gives if it has never seen them.",
        "Put more episodes or samples in a draw, or check at params that make those more likely.",
    ),
    Doubt.MEAN_ZERO: (
        f"The draws are noise around zero, as when a rare reward was never seen. {_LOST}",
        f"{_LIKELIER} {{more}}",
    ),
    Doubt.DOMINATED: (
        "The mean is off, but a few draws dominate it, so larger ones may be yet to come.",
        "{more} A baseline, or more samples in a draw, tames the tail.",
    ),
    Doubt.ROUNDING: (
        "The tolerance is below the rounding of the draws, so no number of them can pass.",
        "If the exact gradient is nearly zero, pass atol. Otherwise raise rtol.",
    ),
    Doubt.NOISE: (
        "The draws are too noisy: one has a standard deviation of {deviation}.",
        "{more} A baseline, more samples in a draw or a larger tolerance needs fewer.",
    ),
}


def is_relative(question: Question) -> bool:
    """Whether lengths read best as shares of the exact gradient."""
    return question.size > question.atol


def length(question: Question, x: float) -> str:
    if x == math.inf:
        return "∞"
    if not is_relative(question):
        return f"{x:.3g}"
    percent = 100 * x / question.size
    return f"{percent:,.0f}%" if percent >= 10 else f"{percent:.2g}%"


def headline(question: Question, finding: Finding) -> str:
    gradient = " of the gradient" * is_relative(question)
    claims = {
        "pass": f"bias below {length(question, question.tolerance)}{gradient}",
        "biased": f"bias above {length(question, finding.bias.low)}{gradient}",
        "inconclusive": f"cannot tell whether bias is below {length(question, question.tolerance)}",
    }
    return (
        f"{finding.verdict}: {claims[finding.verdict]}, from {finding.gauge.evidence.count:,} draws"
    )


def on_causes(diagnosis: Diagnosis) -> Rows:
    causes, alternatives = diagnosis.causes, diagnosis.alternatives
    others = "; ".join(" + ".join(alternative) for alternative in alternatives)
    if not causes:
        if others:
            return [("cause", f"Unknown. The draws cannot tell whether it is any of: {others}.")]
        return [("cause", "None of the classic mistakes fits."), ("remedy", _OTHER_MISTAKES)]
    rows = [
        (
            "cause" if all(x in other for other in alternatives) else "likely",
            f"{x}: {_CAUSES[x][0]}",
        )
        for x in causes
    ]
    if others:
        rows += [("or", f"The draws cannot tell this from: {others}.")]
    rows += [("" if i else "remedy", _CAUSES[cause][1]) for i, cause in enumerate(causes)]
    words = {"factor": diagnosis.factor, "guess": _guess(diagnosis.factor)}
    return [(label, text.format(**words)) for label, text in rows]


def _guess(factor: float) -> str:
    if factor > 1:
        return "a sum in place of a mean, or rescaled rewards"
    if factor < SMALL_FACTOR:
        return f"a mean over about {1 / factor:,.0f} padded steps or entries"
    return "a baseline that holds its own sample, which gives (N − 1) / N"


def on_doubt(question: Question, finding: Finding) -> Rows:
    """Says why there is no verdict, or what the verdict assumes."""
    evidence = finding.gauge.evidence
    if finding.verdict == "biased" and evidence.all_equal:
        return [("note", "The gradient does not depend on the key, so every draw is the same.")]
    if finding.doubt is None:
        chance = 100 * question.alpha
        assumed = (
            f"Draws are independent, and no event that all {evidence.count:,} missed is far larger "
            f"than those seen. Then the verdict is wrong in at most {chance:g}% of runs."
        )
        return [("assumes", assumed)]
    needed = f"{float(f'{finding.draws_needed:.2g}'):,.0f}"
    words = {
        "more": f"About {needed} draws would decide.",
        "deviation": length(question, math.sqrt(evidence.variance)),
    }
    why, remedy = _DOUBTS[finding.doubt]
    return [("why", why.format(**words)), ("remedy", remedy.format(**words))]
