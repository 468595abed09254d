"""`jax.jit` for functions that take a user's traced functions, with a cache that stays small."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from pgjax import threads
from pgjax._core import lapack
from pgjax._core.signatures import Signature
from pgjax._core.tracing import primitives
from pgjax.arguments import PyTree
from pgjax.backend import on_cpu

T = TypeVar("T")

KEPT = 16
"""Programs of each function. A sampler's takes some 20 MB, and 450 of Linux's 65,530 mappings."""


class Jit(Generic[T]):
    """A jitted function, whose keyword arguments are static. It forgets its oldest programs.

    JAX keeps a function's programs for as long as the function lives, so each gets its own.
    """

    def __init__(self, function: Callable[..., T], **options: Any) -> None:
        @functools.lru_cache(maxsize=KEPT)
        def jitted(*kind: Hashable, **static: Hashable) -> tuple[Any, dict[Hashable, Any]]:
            def own(*args: PyTree) -> T:
                if on_cpu() and lapack.ROUTINES & primitives(args):
                    return lapack.one_matrix_at_a_time(functools.partial(function, **static), *args)
                return function(*args, **static)

            own.__name__ = function.__name__
            return jax.jit(own, **options), {}

        self._jitted = jitted

    def _find(self, args: PyTree, static: dict[str, Hashable]) -> tuple[Any, dict[Hashable, Any]]:
        leaves, structure = jax.tree.flatten(args)
        return self._jitted(structure, *[getattr(x, "shape", ()) for x in leaves], **static)

    def __call__(self, *args: PyTree, **static: Hashable) -> T:
        return self._find(args, static)[0](*args)

    def compiled(
        self, *args: PyTree, options: dict[str, Any] | None = None, **static: Hashable
    ) -> Callable[..., T]:
        """Compiles under this thread's JAX settings, for any thread to run."""
        jitted, programs = self._find(args, static)
        arrays = (x for x in jax.tree.leaves(args) if isinstance(x, jax.Array))
        places = (Signature.of(args), jax.default_device.value, *map(_place, arrays))
        if places not in programs:
            programs[places] = jitted.lower(*args).compile(options)
        return programs[places]


def run_to_end(program: Callable[..., T], *args: PyTree) -> T:
    """Runs what `Jit.compiled` gave, however long that takes, unless Ctrl-C comes first.

    Its results must hold a flag or a count, by which their end is seen.
    """

    def run() -> T:
        result = program(*args)
        # block_until_ready would keep taking the GIL, even while Python shuts down.
        np.asarray(next(x for x in jax.tree.leaves(result) if x.dtype in (bool, np.int32)))
        return result

    return threads.interruptibly(run)


def _place(x: jax.Array) -> Hashable:
    # A key's sharding is slow to read.
    return frozenset(x.devices()) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x.sharding
