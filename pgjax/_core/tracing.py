"""A user's function as it is now: a program, and the numbers that it closes over.

`jax.jit` knows a function by its identity. It misses a change to what the function reads, and
compiles a new `lambda` again. A `Traced` is known by what it computes, and its numbers are
arguments, so neither happens.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from pgjax._core import jaxprs, rules
from pgjax._core.closures import state_of
from pgjax._core.fingerprints import Fingerprint, contents, fingerprint
from pgjax._core.signatures import Signature
from pgjax.arguments import PyTree

_NOT_JAX = (
    "It is traced as under jax.jit, so its arguments are not NumPy arrays or Python numbers. Wrap "
    "a table in jnp.asarray before indexing it, write jnp.where for `if`, and put other code "
    "inside jax.pure_callback. For a whole estimator that is not JAX, there is check_samples."
)
_INTEGERS = (
    "If the index comes from params, every leaf of params is made floating, since it is "
    "differentiated. Close over integers, or pass them in args."
)


@dataclasses.dataclass(frozen=True)
class Program:
    """A jaxpr that takes a function's constants, its scalars, and then its arguments."""

    fingerprint: Fingerprint
    results: Any  # Their tree structure.
    jaxpr: core.Jaxpr = dataclasses.field(compare=False, repr=False)

    @functools.cached_property
    def shapes(self) -> PyTree:
        avals: list[Any] = [x.aval for x in self.jaxpr.outvars]
        shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in avals)
        return self.results.unflatten(shapes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A pytree that is called like the function, with arguments of the shapes it was traced at."""

    constants: list[Any]
    scalars: list[Any]  # A vector for each dtype.
    program: Program = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: PyTree) -> Any:
        jaxpr = self.program.jaxpr
        inputs = [*self.constants, *(x for vector in self.scalars for x in jnp.unstack(vector))]
        for x, wanted in zip(jax.tree.leaves(args), jaxpr.invars[len(inputs) :], strict=True):
            dtype = wanted.aval.dtype  # type: ignore[attr-defined]
            inputs.append(x if jax.typeof(x).dtype == dtype else jnp.asarray(x).astype(dtype))
        results = jax.core.eval_jaxpr(jaxpr, [], *inputs)
        return self.program.results.unflatten(map(jnp.asarray, results))

    @property
    def shapes(self) -> PyTree:
        """Those of its results."""
        return self.program.shapes


def primitives(tree: PyTree) -> set[str]:
    """The names of those in its traced functions, and in any that these return."""
    names: set[str] = set()
    for x in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Traced)):
        if isinstance(x, Traced):
            names |= jaxprs.primitives(x.program.jaxpr) | primitives(x.shapes)
    return names


def on_device(tree: PyTree) -> PyTree:
    """Copies host arrays now, at the precision that this thread has set, and even under `jit`."""
    if all(isinstance(x, jax.Array) for x in jax.tree.leaves(tree)):
        return tree
    with jax.ensure_compile_time_eval():
        return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), tree)


def unplaced() -> contextlib.AbstractContextManager[Any]:
    """For tracing a draw, which runs on one device wherever its inputs lie now."""
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


def trace(name: str, function: Callable[..., Any], *args: PyTree) -> Traced:
    """Reads `function`, for arguments like these. `name` is what errors call it."""
    if (state := state_of(function)) is None:
        return _trace(name, function, args)
    kept = _kept(state, Signature.of(args), jax.sharding.get_abstract_mesh())
    if not kept:
        kept.append(on_device(_trace(name, function, args)))
    return kept[0]


@functools.lru_cache(maxsize=64)
def _kept(*key: Hashable) -> list[Traced]:
    return []


def _trace(name: str, function: Callable[..., Any], args: tuple[PyTree, ...]) -> Traced:
    def read() -> Traced:
        with _remedies(name):
            return _read(function, args)

    first = read()
    if hash(_numbers(first)) in _first_of_its_kind(first.program)[1]:
        return first
    # The first trace may differ for good reason, if it fills a cache.
    if not _alike(first, traced := read()) and not _alike(traced, read()):
        raise ValueError(
            f"{name} gives other numbers each time that it is traced, as np.random does. It is "
            "compiled, so every sample would share one of them. Draw with jax.random, from the "
            "key. For an estimator that is not JAX, use check_samples."
        )
    repeatable = _first_of_its_kind(traced.program)[1]
    repeatable[:] = [hash(_numbers(traced)), *repeatable[:15]]
    return traced


def trace_by_params(
    name: str, function: Callable[..., Any], params: PyTree, *args: PyTree
) -> Traced:
    """Like `trace`, with params in at least single precision, where their gradient is summed."""
    if all(x.dtype.itemsize >= 4 for x in jax.tree.leaves(params)):
        return trace(name, function, params, *args)
    given = Signature.of(params).shapes()
    wide = jax.tree.map(lambda x: x.update(dtype=np.float32) if x.dtype.itemsize < 4 else x, given)
    with contextlib.suppress(TypeError):  # A convolution, say, may insist on equal dtypes.
        return trace(name, function, wide, *args)

    def narrowed(params: PyTree, *args: PyTree) -> Any:
        return function(jax.tree.map(lambda x, like: x.astype(like.dtype), params, given), *args)

    return trace(name, narrowed, wide, *args)


def _read(function: Callable[..., Any], args: tuple[PyTree, ...]) -> Traced:
    # The lambda is new each time, or JAX would answer from its own cache.
    closed, shapes = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*args)
    jaxpr, scalars = _with_numbers_as_inputs(closed.jaxpr)
    # A NumPy array is copied, since it may later be changed in place.
    constants = [x if isinstance(x, jax.Array) else np.array(x) for x in closed.consts]
    program = Program(fingerprint(jaxpr), jax.tree.structure(shapes), jaxpr)
    return Traced(constants, scalars, _first_of_its_kind(program)[0])


@functools.lru_cache(maxsize=64)
def _first_of_its_kind(program: Program) -> tuple[Program, list[int]]:
    """Equal programs become one object. Its list has the hashes of numbers that it has repeated."""
    return program, []


def _with_numbers_as_inputs(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, list[np.ndarray]]:
    """Lifts out numbers such as a temperature or a step size, but not those that XLA exploits."""
    lifted: dict[Any, dict[core.Var, Any]] = {}

    def lift(x: Any) -> Any:
        if not isinstance(x, core.Literal):
            return x
        aval: Any = x.aval
        if aval.shape or aval.dtype not in (np.float32, np.float64) or abs(x.val) in (0, 1, np.inf):
            return x
        lifted.setdefault(aval.dtype, {})[variable := core.Var(aval)] = x.val
        return variable

    equations = [
        e if e.primitive.name == "pow" else e.replace(invars=list(map(lift, e.invars)))
        for e in jaxpr.eqns
    ]
    variables = {*jaxpr.invars, *(x for e in equations for x in e.outvars)}
    equations = [rules.self_contained(e, variables) for e in equations]
    inputs = [*jaxpr.constvars, *(x for group in lifted.values() for x in group), *jaxpr.invars]
    scalars = [np.array(list(group.values()), dtype) for dtype, group in lifted.items()]
    return jaxpr.replace(constvars=[], invars=inputs, eqns=equations), scalars


def _numbers(traced: Traced) -> Hashable:
    """Its scalars, and the first entries of its NumPy arrays."""
    arrays = (x.ravel()[:8] for x in traced.constants if isinstance(x, np.ndarray))
    return tuple(x.tobytes() for x in (*traced.scalars, *arrays))


def _alike(*pair: Traced) -> bool:
    """Whether all their numbers agree. Their programs may differ in a callback's identity."""

    def literals(jaxpr: core.Jaxpr) -> Hashable:
        operands = [*jaxpr.outvars, *(x for e in jaxprs.nested(jaxpr.eqns) for x in e.invars)]
        return tuple(contents(x.val) for x in operands if isinstance(x, core.Literal))

    return len({(_numbers(x), literals(x.program.jaxpr)) for x in pair}) == 1


@contextlib.contextmanager
def _remedies(name: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        if isinstance(error, jax.errors.UnexpectedTracerError):
            raise
        raise TypeError(f"{name} is not a JAX function. {_NOT_JAX}") from error
    except TypeError as error:
        if "integer" not in str(error) or "float" not in str(error):
            raise
        raise TypeError(f"{name} uses a float for an integer: {error}. {_INTEGERS}") from error
