"""The mean of several draws, as an estimator."""

import dataclasses
from typing import Any

import jax
from jax.sharding import Mesh

from pgjax.arguments import Estimator, PyTree
from pgjax.engine.runner import Runner


@dataclasses.dataclass(frozen=True, eq=False)
class Averaged:
    """Called eagerly, it raises if a draw fails, and names the cause."""

    estimator: Estimator
    draws: int
    mesh: Mesh | None

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[PyTree, PyTree]:
        runner = Runner(self.estimator, key, params, args, self.mesh)
        return runner.run_in_one_call(self.draws)[0]
