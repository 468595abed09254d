"""What depends on the hardware."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

_aim = jax.make_user_context(None)


def on_cpu() -> bool:
    """A CPU is fastest on small arrays that stay in its cache, and does no needless work.

    An accelerator is fastest with few kernels, however large, and no decisions on the host.
    """
    return _platform() == "cpu"


def _platform() -> str:
    device = _aim.value or jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device)


def aimed_at(mesh: Mesh | None, arrays: Any) -> AbstractContextManager[Any]:
    """Within it, `on_cpu` speaks of a mesh's devices, or else of those that arrays were put on."""
    concrete = (x for x in jax.tree.leaves(arrays) if not isinstance(x, jax.core.Tracer))
    placed = (next(iter(x.devices())) for x in concrete if getattr(x, "committed", False))
    device = next(placed, None) if mesh is None else mesh.devices.flat[0]
    return _aim(device.platform) if device and device.platform != _platform() else nullcontext()


def unroll() -> int:
    """For a scan over steps. An accelerator launches the kernels of unrolled steps all at once."""
    return 1 if on_cpu() else 20


def room() -> int:
    """The elements of one array of a batch: what a cache holds, or what fills a card."""
    return 2**15 if on_cpu() else 2**25


def power_of_two_below(count: int) -> int:
    """The largest that is at most `count`, or else 1."""
    return 1 << max(count.bit_length() - 1, 0)


def in_memory(make: Callable[[], jax.Array]) -> jax.Array:
    """Returns `make()`, computed in a kernel of its own.

    XLA's CPU backend would fuse a random hash with the reshape that follows, lose its vector code,
    and run over ten times more slowly. It fuses through a barrier, but not through a branch.
    """
    if not on_cpu():
        return make()
    unknown_to_xla = jax.lax.optimization_barrier(jnp.array(True))
    make = jax.jit(make)  # Traced once.
    return jax.lax.cond(unknown_to_xla, make, lambda: jnp.zeros_like(jax.eval_shape(make)))
