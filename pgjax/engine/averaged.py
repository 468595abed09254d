"""The mean of several draws, as an estimator."""

import dataclasses
from typing import Any

import jax
from jax.sharding import Mesh

from pgjax.arguments import Estimator, PyTree
from pgjax.draws import make_draws
from pgjax.engine.runner import Runner


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Averaged:
    """Called eagerly, it raises if a draw fails, and names the cause."""

    estimator: Estimator
    draws: int = dataclasses.field(metadata={"static": True})
    mesh: Mesh | None = dataclasses.field(metadata={"static": True})

    def __call__(self, key: jax.Array, params: PyTree, *args: Any) -> tuple[PyTree, PyTree]:
        runner = Runner(make_draws(self.estimator, key, params, args), self.mesh)
        return runner.run_in_one_call(self.draws)[0]
