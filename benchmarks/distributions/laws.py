"""Distributions as nodes and weights in float64, from SciPy alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

_LOGITS = np.linspace(-22, 22, 8001)
_LEVELS = special.expit(_LOGITS)  # Dense near both ends.


class Law(NamedTuple):
    nodes: np.ndarray
    weights: np.ndarray

    def mean(self, h: Callable[[np.ndarray], np.ndarray]) -> float:
        return float(self.weights @ h(self.nodes))

    def quantiles(self, *levels: float) -> np.ndarray:
        order = np.argsort(self.nodes)
        return self.nodes[order][np.searchsorted(np.cumsum(self.weights[order]), levels)]

    def mapped(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Law":
        return Law(transform(self.nodes), self.weights)


def weighted(nodes: Any, weights: Any) -> Law:
    return Law(np.asarray(nodes, float), np.asarray(weights) / np.sum(weights))


def by_quantiles(quantile: Callable[[np.ndarray], np.ndarray]) -> Law:
    return weighted(quantile(_LEVELS), _LEVELS * (1 - _LEVELS))


def continuous(frozen: Any, low: float = -np.inf, high: float = np.inf) -> Law:
    """One of SciPy's, truncated to [low, high]."""
    if frozen.cdf(low) > 0.5:  # The upper tail has its digits in the survival function.
        start, end = frozen.sf([low, high])
        return by_quantiles(lambda u: frozen.isf(start + u * (end - start)))
    start, end = frozen.cdf([low, high])
    return by_quantiles(lambda u: frozen.ppf(start + u * (end - start)))


def discrete(frozen: Any, low: int = 0, high: int = 20_000) -> Law:
    nodes = np.arange(low, high + 1)
    return weighted(nodes, frozen.pmf(nodes))


def by_density(log_density: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> Law:
    nodes = low + (high - low) * (np.arange(200_000) + 0.5) / 200_000
    return weighted(nodes, special.softmax(log_density(nodes)))


def point(x: float) -> Law:
    return weighted([x], [1])


def mixed(share: float, first: Law, second: Law) -> Law:
    weights = np.append(share * first.weights, (1 - share) * second.weights)
    return Law(np.append(first.nodes, second.nodes), weights)
