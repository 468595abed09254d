"""A problem and a policy, set up to run episodes and to sum over their steps.

An MDP and an Env share the rollout, the weights and the passes. They differ in how a step is taken,
and in how the weighted scores are summed.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced, trace, trace_by_params
from pgjax.arguments import PyTree, as_function, widened
from pgjax.backend import on_cpu
from pgjax.batching import one_at_a_time
from pgjax.draws import Test
from pgjax.estimators import traps
from pgjax.estimators.clock import Clock
from pgjax.estimators.credit import Weighting
from pgjax.estimators.layout import Layout
from pgjax.estimators.passes import Job, Totals, run_batch
from pgjax.estimators.rollout import Rollout
from pgjax.failure import require
from pgjax.hashing import seed_of

STATIC = {"static": True}
_REMEDY = "Give the problem a horizon or a discount below 1"


class Critic(NamedTuple):
    """A baseline, `function(params, observation)`. With params of None it does not learn."""

    name: str
    function: Callable[[PyTree, PyTree], jax.Array]
    params: PyTree = None


def read_critic(name: str, function: Callable[..., Any], *inputs: PyTree, learns: bool) -> Traced:
    """Traces a function that must give a scalar. If it `learns`, its first input is its params."""

    def scalar(*inputs: PyTree) -> jax.Array:
        value = widened(as_function(function)(*inputs))
        if value.size != 1:
            raise ValueError(f"The {name} must return a scalar, not shape {value.shape}.")
        return value.reshape(())

    return (trace_by_params if learns else trace)(f"The {name}", scalar, *inputs)


class Gradients(NamedTuple):
    """The means over episodes of the return, of Σ weight ∇ log π, and of Σ weight ∇ critic."""

    value: jax.Array
    policy: PyTree
    critic: PyTree
    valid: jax.Array


class Visits(NamedTuple):
    """Decisions whose `shares` are, in the mean, in proportion to μ(s) π(a | s)."""

    log_probs: Callable[[PyTree], jax.Array]  # Of each, as a function of params.
    shares: jax.Array
    valid: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler(abc.ABC):
    clock: Clock
    episodes: int = dataclasses.field(metadata=STATIC)

    @property
    @abc.abstractmethod
    def observation(self) -> PyTree:
        """The shapes of what the policy and a critic see."""

    def test(self, key_of_policy: str | None = None) -> Test | None:
        """The test of what the scores assume, for the policy's part of params."""
        return None

    @abc.abstractmethod
    def gradients(
        self, key: jax.Array, params: PyTree, weighting: Weighting, critic: Critic | None
    ) -> Gradients: ...

    @abc.abstractmethod
    def visits(self, key: jax.Array, params: PyTree, most: int) -> Visits:
        """An Env keeps `most` decisions. An MDP has room for all."""

    def _run(
        self, key: jax.Array, walker: Any, layout: Layout, job: Job, valid: jax.Array
    ) -> tuple[Totals, jax.Array]:
        size = jnp.where(valid, jnp.int32(self.episodes), 0)
        rollout = Rollout(walker, self.clock, layout, seed_of(key), size)
        # A batched while_loop copies its tape at every turn, so on a CPU a loop is far faster.
        if on_cpu():
            totals = one_at_a_time(lambda: run_batch(rollout, job))
        else:
            totals = run_batch(rollout, job)
        return totals, valid & require(
            ~totals.too_long & (totals.trap != traps.OUTLASTED),
            "An episode did not terminate within max_steps={limit}, and cutting it short would "
            f"bias the estimate. {_REMEDY}, or raise max_steps.",
            limit=self.clock.max_steps,
        ) & require(
            totals.trap < 0,
            "The policy never terminates: from state {state} it has no real chance to end an "
            f"episode within max_steps={{limit}}. {_REMEDY}, or change the policy.",
            state=totals.trap,
            limit=self.clock.max_steps,
        )
