"""Whether an apparent bias is only that of outcomes too rare for the draws to have met."""

import functools
from collections.abc import Callable

import numpy as np

from pgjax import printing
from pgjax.checking.gauge import Gauge
from pgjax.checking.question import Question
from pgjax.exact.rarity import Rarity
from pgjax.vectors import flatten

_RATES = 0.25 ** np.arange(1, 64)  # For one episode or sample: the least that a draw holds.
_SURELY_MET = 20


class Unmet:
    def __init__(self, question: Question, rarity: Callable[[], Rarity]) -> None:
        self._question, self._make_rarity = question, rarity
        self._means: dict[int, list[np.ndarray]] = {}

    @functools.cached_property
    def _rarity(self) -> Rarity:
        return self._make_rarity()

    def explains(self, gauge: Gauge) -> bool:
        question, rarity = self._question, self._rarity
        rates = _RATES[_RATES * gauge.evidence.count <= _SURELY_MET]
        counts = sorted({rarity.how_many(rate) for rate in rates} - {0}, reverse=True)
        if counts and self._at_the_mercy_of_a_baseline(gauge, counts[0]):
            return True
        for count in counts:
            if count not in self._means:
                self._means[count] = [flatten(x) for x in rarity.gradients_without(count)]
            means = self._means[count]
            if all(np.linalg.norm(x - question.exact) <= question.tolerance / 2 for x in means):
                return False  # These do not matter, and still fewer will not.
            if self._fits(gauge, *means):
                return True
        return False

    def _at_the_mercy_of_a_baseline(self, gauge: Gauge, count: int) -> bool:
        """Where unseen actions hold most of the gradient, a baseline can turn the mean any way."""
        avoided = printing.norm(self._rarity.gradient_of_unlikely_actions(count))
        along, across = gauge.split(self._question.direction)
        return avoided > self._question.size / 2 and across.high > abs(along.estimate) / 4

    def _fits(self, gauge: Gauge, plain: np.ndarray, centred: np.ndarray) -> bool:
        """Other baselines lie on the line between those two, or a little beyond."""
        question, mean, shift = self._question, gauge.evidence.mean, centred - plain
        point = plain + shift * np.clip(_multiple(mean - plain, shift), -0.5, 1.5)
        right = question.exact
        if question.up_to_scale:
            point, right = (x * max(_multiple(mean, x), 0) for x in (point, right))
        left, bias = (gauge.distance(x, question.direction) for x in (point, right))
        return left.estimate < bias.estimate / 2 and left.low <= np.linalg.norm(point).item() / 4


def _multiple(x: np.ndarray, of: np.ndarray) -> float:
    """The multiple of a vector that is nearest to x."""
    return float(x @ of / (of @ of or 1))
