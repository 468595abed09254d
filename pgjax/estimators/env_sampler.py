"""The sampler of an Env."""

import dataclasses

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree
from pgjax.envs.env import Simulator
from pgjax.estimators import traps
from pgjax.estimators.collectors import Collector, Gradient, Reservoir
from pgjax.estimators.credit import Weighting
from pgjax.estimators.env_walker import EnvWalker, require_sound
from pgjax.estimators.layout import env_layout
from pgjax.estimators.passes import Job, Totals
from pgjax.estimators.sampler import STATIC, Critic, Gradients, Sampler, Visits
from pgjax.estimators.scores import undifferentiable


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class EnvSampler(Sampler):
    """The policy and the critic run at each step, and once more for their gradients."""

    simulator: Simulator
    horizon: int | None = dataclasses.field(metadata=STATIC)
    endless: bool = dataclasses.field(metadata=STATIC)

    def gradients(
        self, key: jax.Array, params: PyTree, weighting: Weighting, critic: Critic | None
    ) -> Gradients:
        walker = self._walker(params, critic)
        both = walker.params, critic and critic.params

        def score(both: PyTree, observation: PyTree, choice: PyTree) -> jax.Array:
            log_prob = walker.actor.log_prob(both[0], observation, choice)
            if critic is None or critic.params is None:
                return log_prob
            return log_prob + critic.at(both[1], observation).astype(log_prob.dtype)

        totals, valid = self._collect(
            key, walker, weighting, Gradient(score, both, walker.blank_step)
        )
        means = jax.tree.map(
            lambda g, p: (g / self.episodes).astype(p.dtype), totals.sums.result, both
        )
        return Gradients(totals.returns / self.episodes, means[0], means[1], valid)

    def visits(self, key: jax.Array, params: PyTree, most: int) -> Visits:
        walker = self._walker(params, None)
        totals, valid = self._collect(
            key, walker, Weighting("visits"), Reservoir(most, walker.blank_step)
        )
        log_probs = jax.vmap(walker.actor.log_prob, (None, 0, 0))
        decisions = totals.sums.result.decisions
        return Visits(lambda p: log_probs(p, *decisions), jnp.full(most, 1 / most), valid)

    def _walker(self, params: PyTree, critic: Critic | None) -> EnvWalker:
        def baseline(observation: PyTree) -> jax.Array:
            assert critic is not None
            return jax.lax.stop_gradient(critic.at(critic.params, observation))

        fixed = undifferentiable(params)
        return EnvWalker(
            self.simulator, self.clock.horizon, self.policy, fixed, critic and baseline
        )

    def _collect(
        self, key: jax.Array, walker: EnvWalker, weighting: Weighting, collector: Collector
    ) -> tuple[Totals, jax.Array]:
        layout = env_layout(self.episodes, self.horizon, walker.position, walker.blank_step)
        job = Job(weighting, collector, traps.run_ahead if self.endless else None)
        totals, valid = self._run(key, walker, layout, job, walker.require_fixed_support())
        return totals, require_sound(totals.sums.status) & valid
