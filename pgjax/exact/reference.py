"""What stands for the true gradient in a check or a plot."""

from pgjax.arguments import PyTree
from pgjax.exact.enumeration import Expectation
from pgjax.exact.solution import Solution


def gradient_of(exact: Solution | Expectation | PyTree) -> PyTree:
    return exact.grad if isinstance(exact, Solution | Expectation) else exact
