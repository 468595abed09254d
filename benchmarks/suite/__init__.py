"""The cases of `python -m benchmarks`."""

from typing import Any

from benchmarks.suite import episodes, exact, expectations, functions, gaussian
from benchmarks.suite.case import measure

CASES = {
    case.name: case
    for module in (episodes, exact, gaussian, expectations, functions)
    for case in module.CASES
}


def measure_named(name: str, runs: int) -> dict[str, Any]:
    """A name can be sent to another process, and a case cannot."""
    return measure(CASES[name], runs)
