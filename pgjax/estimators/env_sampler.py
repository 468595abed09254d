"""The sampler of an Env."""

import dataclasses

import jax
import jax.numpy as jnp

from pgjax.arguments import PyTree
from pgjax.distributions.variables import Variable
from pgjax.draws import Test
from pgjax.estimators import traps
from pgjax.estimators.agreement import disagreement, score_observer
from pgjax.estimators.collectors import Collector, Gradient, Reservoir
from pgjax.estimators.credit import Weighting
from pgjax.estimators.env_walker import EnvWalker, require_sound
from pgjax.estimators.layout import env_layout
from pgjax.estimators.passes import Job, Totals
from pgjax.estimators.sampler import STATIC, Critic, Gradients, Sampler, Visits
from pgjax.estimators.scores import undifferentiable
from pgjax.estimators.simulation import Simulation
from pgjax.estimators.witness import Observe, Witness

REMEDY = "Use a Normal, with pgjax.envs.bounded."


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class EnvSampler(Sampler):
    """The policy and the critic run at each step, and once more for their gradients."""

    simulation: Simulation
    horizon: int | None = dataclasses.field(metadata=STATIC)
    endless: bool = dataclasses.field(metadata=STATIC)

    @property
    def observation(self) -> PyTree:
        return self.simulation.like.observation

    def test(self, key_of_policy: str | None = None) -> Test | None:
        actor = self.simulation.actor
        if actor.trusted:
            return None
        size = sum(x.size for x in jax.tree.leaves(actor.action))
        return Witness([_ScoresAgree(self.simulation, key_of_policy)], self.episodes, size)

    def gradients(
        self, key: jax.Array, params: PyTree, weighting: Weighting, critic: Critic | None
    ) -> Gradients:
        walker = self._walker(params, critic)
        both = walker.params, critic and critic.params

        def score(both: PyTree, observation: PyTree, choice: PyTree) -> jax.Array:
            log_prob = walker.actor.log_prob(both[0], observation, choice)
            if critic is None or critic.params is None:
                return log_prob
            return log_prob + critic.function(both[1], observation).astype(log_prob.dtype)

        totals, valid = self._collect(
            key, walker, weighting, Gradient(score, both, walker.blank_step, walker.actor.trusted)
        )
        means = jax.tree.map(lambda g: g / self.episodes, totals.sums.result)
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
            return jax.lax.stop_gradient(critic.function(critic.params, observation))

        fixed = undifferentiable(params)
        return EnvWalker(self.simulation, self.clock.horizon, fixed, critic and baseline)

    def _collect(
        self, key: jax.Array, walker: EnvWalker, weighting: Weighting, collector: Collector
    ) -> tuple[Totals, jax.Array]:
        layout = env_layout(self.episodes, self.horizon, walker.position, walker.blank_step)
        job = Job(weighting, collector, traps.run_ahead if self.endless else None)
        totals, valid = self._run(key, walker, layout, job, walker.require_fixed_zeros())
        return totals, require_sound(totals.sums.status) & valid


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _ScoresAgree:
    """That the policy's samples follow its scores, at an observation where episodes start."""

    simulation: Simulation
    key_of_policy: str | None = dataclasses.field(metadata=STATIC)

    @property
    def cause(self) -> str:
        return disagreement([x.name for x in self.simulation.actor.likes if not x.trusted], REMEDY)

    def observer(self, params: PyTree, args: PyTree, key: jax.Array) -> Observe:
        observation, actor = self.simulation.reset(key).observation, self.simulation.actor

        def doubtful(params: PyTree) -> list[Variable]:
            own = params[self.key_of_policy] if self.key_of_policy else params
            return [x for x in actor.variables(own, observation) if not x.trusted]

        return score_observer(doubtful, params, key)
