"""What training leaves, whether it ends, fails or is stopped."""

import dataclasses
from typing import Any

import jax

from pgjax import printing
from pgjax.arguments import PyTree, any_traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The end of training, and a record of each step.

    Attributes:
        values: The value drawn at each step, stacked.
        history: `monitor(params)` at the params of that draw, stacked; None with no monitor.
        step: The number of the next step, which is the `start_step` that resumes it.
    """

    params: PyTree
    opt_state: PyTree
    values: PyTree
    history: PyTree
    step: Any

    def __repr__(self) -> str:
        if any_traced(self):
            return "Run"
        curve = isinstance(self.values, jax.Array) and self.values.ndim == 1 and len(self.values)
        rows = [("values", f"{self.values[0]: .6g} … {self.values[-1]:.6g}")] if curve else []
        title = f"Run of {len(self.values):,} steps" if curve else "Run"
        return printing.table(title, rows + printing.entries("params", self.params))


class _CutShort(BaseException):
    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run
        self.add_note("This error's .run has the last good params. At a prompt: sys.last_value.run")


class TrainingFailed(_CutShort, ValueError):
    """A step was not finite. `run` holds the steps before it."""


class TrainingInterrupted(_CutShort, KeyboardInterrupt):
    """Ctrl-C was pressed. `run` holds the steps that had finished."""
