"""Keeping batches of matrices away from LAPACK on a CPU.

jaxlib 0.10 shares such a batch among XLA's threads, and waits for them on one of those threads.
When every thread is waiting, none is left to work: two solves side by side hang two cores for ever.
One matrix at a time is solved on the spot.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from pgjax._core import jaxprs

ROUTINES = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"),
    *("ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"),
}


def one_matrix_at_a_time(function: Callable[..., Any], *args: Any) -> Any:
    """Returns `function(*args)`, with a loop for each batch of matrices, however deep it lies."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    results = core.jaxpr_as_fun(_rewritten(program))(*jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rewritten(x: Any) -> Any:
    """Takes any setting of an equation, and rewrites the programs in it."""
    if isinstance(x, core.Jaxpr):
        return x.replace(eqns=list(map(_looped, x.eqns))) if ROUTINES & jaxprs.primitives(x) else x
    if isinstance(x, core.ClosedJaxpr):
        return x.replace(jaxpr=_rewritten(x.jaxpr))
    if isinstance(x, tuple) and any(isinstance(y, core.Jaxpr | core.ClosedJaxpr) for y in x):
        return getattr(x, "_make", tuple)(map(_rewritten, x))
    return x


def _looped(equation: jaxprs.Equation) -> jaxprs.Equation:
    if equation.primitive.name not in ROUTINES:
        return equation.replace(params={k: _rewritten(x) for k, x in equation.params.items()})
    avals: list[Any] = [x.aval for x in equation.invars]

    def loop(*operands: jax.Array) -> Any:
        if max(x.ndim for x in operands) <= 2:
            return jaxprs.bind(equation, operands)
        return jax.lax.map(lambda each: loop(*each), operands)

    with equation.ctx.manager:
        (call,) = jax.make_jaxpr(jax.jit(loop))(*avals).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
