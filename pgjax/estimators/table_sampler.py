"""The sampler of an MDP."""

import dataclasses

import jax
import jax.numpy as jnp

from pgjax._core.tracing import Traced
from pgjax.arguments import PyTree
from pgjax.estimators import traps
from pgjax.estimators.collectors import TableSums
from pgjax.estimators.credit import Weighting
from pgjax.estimators.layout import table_layout
from pgjax.estimators.passes import Job
from pgjax.estimators.sampler import STATIC, Critic, Gradients, Sampler, Visits
from pgjax.estimators.scores import scored_policy
from pgjax.estimators.tables import Tables
from pgjax.estimators.walker import make_walker
from pgjax.failure import require
from pgjax.policies import STATE, Situations, require_in_range, tabulate


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TableSampler(Sampler):
    """The policy and the critic run once for each state. The tables are leaves, not constants."""

    policy: Traced
    tables: Tables
    situations: Situations
    rough_horizon: int | None = dataclasses.field(metadata=STATIC)

    @property
    def observation(self) -> PyTree:
        return STATE

    def gradients(
        self, key: jax.Array, params: PyTree, weighting: Weighting, critic: Critic | None
    ) -> Gradients:
        probs, gradient, valid = scored_policy(self.policy, params, self.situations)
        if critic is None:
            value, weights, valid = self._weights(key, probs, None, weighting, valid)
            return Gradients(value, gradient(weights), None, valid)

        states = self.situations.states
        values, pullback = jax.vjp(
            lambda p: jax.vmap(critic.function, (None, 0))(p, states), critic.params
        )
        finite = jnp.isfinite(values)
        valid &= require_in_range(
            critic.name, lambda s: critic.function(critic.params, s), len(states)
        )
        valid &= require(
            finite.all(),
            f"The {critic.name} is not finite in state {{state}}.",
            state=states[finite.argmin()],
        )
        baselines = jax.lax.stop_gradient(values)
        value, weights, valid = self._weights(key, probs, baselines, weighting, valid)
        (fit,) = pullback(weights.sum(1).astype(values.dtype))
        return Gradients(value, gradient(weights), fit, valid)

    def visits(self, key: jax.Array, params: PyTree, most: int) -> Visits:
        probs, _, valid = scored_policy(self.policy, params, self.situations)
        _, weights, valid = self._weights(key, probs, None, Weighting("visits"), valid)
        shares = weights.sum(1, keepdims=True).astype(probs.dtype) * probs

        def log_probs(params: PyTree) -> jax.Array:
            return jnp.where(probs > 0, tabulate(self.policy, params, self.situations).log_probs, 0)

        return Visits(log_probs, shares / jnp.where(shares.any(), shares.sum(), 1), valid)

    def _weights(
        self,
        key: jax.Array,
        probs: jax.Array,
        baselines: jax.Array | None,
        weighting: Weighting,
        valid: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The mean return, the mean weight of each state and action, and whether all went well."""
        walker = make_walker(self.tables, probs, baselines)
        job = Job(weighting, TableSums(walker), traps.search_table)
        layout = table_layout(self.episodes, self.rough_horizon, self.tables.remainders is not None)
        totals, valid = self._run(key, walker, layout, job, valid)
        weights = walker.by_state(totals.sums) * (1 / self.episodes)
        return totals.returns / self.episodes, weights, valid
