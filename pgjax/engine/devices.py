"""Sharing draws among the devices of a mesh, in one process or several."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pgjax._core.compiling import Jit, run_to_end
from pgjax.arguments import PyTree
from pgjax.draws import Draws
from pgjax.engine.batching import NO_FAILURE, Tally, accumulate


def as_mesh(mesh: Any) -> Mesh | None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(
            f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}. "
            'Make one with jax.make_mesh((jax.device_count(),), ("draws",)).'
        )
    return mesh


def replicated(tree: PyTree, mesh: Mesh) -> PyTree:
    """Across processes, JAX checks that each gives the same values."""
    sharding = NamedSharding(mesh, PartitionSpec())

    def spread(x: Any) -> jax.Array:
        if isinstance(x, jax.core.Tracer):
            placed = any(jax.typeof(x).sharding.spec)  # Only explicit axes show in a type.
            return jax.sharding.reshard(x, sharding) if placed else x
        local = not sharding.is_fully_addressable and getattr(x, "is_fully_addressable", True)
        return jax.device_put(np.asarray(x) if local else x, sharding)

    return _moved(spread, tree)


def at_home(tree: PyTree) -> PyTree:
    """A replicated result as plain arrays, which mix with any others."""
    return _moved(lambda x: jax.device_put(np.asarray(x)), tree)


def _moved(move: Callable[[Any], jax.Array], tree: PyTree) -> PyTree:
    def leaf(x: Any) -> jax.Array:
        if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(
                move(jax.random.key_data(x)), impl=jax.random.key_impl(x)
            )
        return move(x)

    return jax.tree.map(leaf, tree)


@Jit
def accumulate_across(
    draws: Draws, empty: Tally, start: jax.Array, stop: jax.Array, *, width: int, mesh: Mesh
) -> Tally:
    """Like `accumulate`, from an empty tally. Each device takes a run of whole batches."""

    def merged(total: Tally, part: tuple[Tally, jax.Array]) -> tuple[Tally, None]:
        both = Tally(total.summary.merge(part[0].summary), part[0].failure)
        return optax.tree.where(part[1] & (total.failure == NO_FAILURE), both, total), None

    # With JAX's default check_vma, a gradient by replicated params is summed over the devices.
    everywhere = {"in_specs": PartitionSpec(), "out_specs": PartitionSpec(), "check_vma": False}

    @functools.partial(jax.shard_map, mesh=mesh, **everywhere)
    def on_each(draws: Draws, empty: Tally, start: jax.Array, stop: jax.Array) -> Tally:
        share = width * -((start - stop) // (width * mesh.size))
        first = start + share * jax.lax.axis_index(mesh.axis_names)
        own = accumulate(draws, empty, first, jnp.minimum(first + share, stop), width=width)
        parts = jax.lax.all_gather((own, first < stop), mesh.axis_names)
        return jax.lax.scan(merged, empty, parts)[0]

    return on_each(draws, empty, start, stop)


class MeshProgram(NamedTuple):
    """Stands for a `Program`. It never goes by the clock, on which processes would disagree."""

    mesh: Mesh
    width: int

    def run_slice(self, draws: Draws, empty: Tally, start: int, stop: int) -> tuple[Tally, int]:
        inputs = replicated((draws, empty, np.int32(start), np.int32(stop)), self.mesh)
        program = accumulate_across.compiled(*inputs, width=self.width, mesh=self.mesh)
        return at_home(run_to_end(program, *inputs)), stop
