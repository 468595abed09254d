"""Acting in an Env, with the policy evaluated at every step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pgjax import hashing
from pgjax.arguments import PyTree, any_key
from pgjax.distributions.support import require_fixed_zeros
from pgjax.envs.env import Situation
from pgjax.estimators.simulation import Simulation
from pgjax.failure import require
from pgjax.sums import RunningSum

NOT_TAKEN, TAKEN = 0, 1
FAULTS = (
    "The environment gave an observation that holds NaN, before its episode had ended.",
    "The environment's step returned a reward that is NaN or infinite.",
    "The environment's step returned a `terminated` that is neither true nor false.",
    "The baseline or critic is not finite at some observation.",
    "The policy's log-probability of its own action is not finite. Look for NaN in params, a scale "
    "that is not positive, an observation where every action is masked, or a sample that rounds to "
    "the edge of its support, which pgjax.envs.bounded avoids.",
)
"""The status of a step with fault i is TAKEN + 1 + i. It ends its episode, and fails the draw."""
POLICY_FAULT = TAKEN + len(FAULTS)


def with_policy_fault(status: jax.Array, faulty: jax.Array) -> jax.Array:
    """A fault of the environment's also makes a score NaN, and is the one to report."""
    return jnp.where(faulty & (status <= TAKEN), jnp.int8(POLICY_FAULT), status)


def require_sound(status: jax.Array) -> jax.Array:
    """Requires that the highest status of some steps is no fault."""
    return jnp.array(
        [require(status != TAKEN + 1 + i, text) for i, text in enumerate(FAULTS)]
    ).all()


class Position(NamedTuple):
    """Where an episode stands. One that has ended keeps the last situation that it acted in."""

    situation: Situation
    left: jax.Array  # Steps to the horizon, or 0 after the end.
    baseline: jax.Array | None


class Step(NamedTuple):
    observation: PyTree
    choice: list[PyTree]
    reward: jax.Array
    status: jax.Array
    baselines: tuple[jax.Array, jax.Array] | None  # Before and after.


class EnvWalker:
    """Moves a row of episodes. Its methods are those of `TableWalker`, for positions and steps.

    Attributes:
        position: The shapes of one episode's position.
        blank_step: Those of one step.
    """

    def __init__(
        self,
        simulation: Simulation,
        horizon: jax.Array,
        params: PyTree,
        baseline: Callable[[PyTree], jax.Array] | None,
    ) -> None:
        self.simulation, self.actor, self.params = simulation, simulation.actor, params
        self._horizon, self._baseline = horizon, baseline
        self.position = jax.eval_shape(self._reset, any_key())
        self.blank_step = jax.eval_shape(
            lambda x: self.advance(x, self._any_noise())[1], self.position
        )

    def _any_noise(self) -> tuple[jax.Array, list[jax.Array]]:
        return self._noise(jnp.zeros(2, jnp.uint32), jnp.int32(0), ())

    def require_fixed_zeros(self) -> jax.Array:
        """Tests the policy at one observation where episodes start."""
        observation = self.simulation.reset(any_key()).observation
        return require_fixed_zeros(
            lambda params: [z for x in self.actor.variables(params, observation) for z in x.zeros],
            self.params,
            "Use logits.",
        )

    def reset(self, seed: jax.Array, stream: jax.Array, count: int) -> Position:
        return jax.vmap(self._reset)(hashing.random_keys(seed, stream, (count,)))

    def _reset(self, key: jax.Array) -> Position:
        situation = self.simulation.reset(key)
        return Position(situation, self._horizon, self._baseline_at(situation))

    def idle_unless(self, busy: jax.Array, positions: Position) -> Position:
        return positions._replace(left=jnp.where(busy, positions.left, 0))

    def noise(self, seed: jax.Array, stream: jax.Array, steps: int, lanes: int) -> PyTree:
        return self._noise(seed, stream, (steps, lanes))

    def _noise(self, seed: jax.Array, stream: jax.Array, shape: tuple[int, ...]) -> PyTree:
        keys = hashing.random_keys(seed, stream, shape)
        return keys, self.actor.noise(hashing.derived_seed(seed, stream), shape)

    def walk(self, positions: Position, noise: PyTree) -> tuple[Position, Step]:
        def step(positions: Position, noise: PyTree) -> tuple[Position, Step]:
            return jax.vmap(self.advance)(positions, noise)[:2]

        return jax.lax.scan(step, positions, noise)

    def advance(self, now: Position, noise: PyTree) -> tuple[Position, Step, PyTree, PyTree]:
        """Takes one episode's step. The last two results are its action and next observation."""
        observation = now.situation.observation
        choice, action = self.actor.choose(self.params, observation, noise[1])
        after, reward, terminated = self.simulation.step(noise[0], now.situation, action)
        reward = reward.astype(float)

        faults = [
            _holds_nan(observation),
            ~jnp.isfinite(reward),
            terminated != terminated.astype(bool).astype(terminated.dtype),
            False if now.baseline is None else ~jnp.isfinite(now.baseline),
        ]
        status, taken = jnp.int8(TAKEN), now.left > 0
        for i, fault in reversed(list(enumerate(faults))):
            status = jnp.where(fault, jnp.int8(TAKEN + 1 + i), status)
        sound = taken & (status == TAKEN)
        left = jnp.where(sound & ~terminated.astype(bool), now.left - 1, 0)

        # Nothing is computed from what follows an end, which may be NaN.
        situation = optax.tree.where(left > 0, after, now.situation)
        baseline, baselines = self._baseline_at(situation), None
        if now.baseline is not None and baseline is not None:
            baselines = jnp.where(sound, now.baseline, 0), jnp.where(left > 0, baseline, 0)
        status = jnp.where(taken, status, jnp.int8(NOT_TAKEN))
        step = Step(observation, choice, jnp.where(sound, reward, 0), status, baselines)
        return Position(situation, left, baseline), step, action, after.observation

    def ended(self, positions: Position) -> jax.Array:
        return positions.left == 0

    def taken(self, steps: Step) -> jax.Array:
        return steps.status != NOT_TAKEN

    def earnings(self, steps: Step, weights: jax.Array) -> RunningSum:
        return RunningSum(weights * steps.reward, None)

    def baseline(self, steps: Step) -> jax.Array:
        assert steps.baselines is not None
        return steps.baselines[0]

    def next_baseline(self, steps: Step) -> jax.Array:
        assert steps.baselines is not None
        return steps.baselines[1]

    def _baseline_at(self, situation: Situation) -> jax.Array | None:
        return self._baseline(situation.observation).astype(float) if self._baseline else None


def _holds_nan(tree: PyTree) -> jax.Array:
    floating = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.array([jnp.isnan(x).any() for x in floating], bool).any()
