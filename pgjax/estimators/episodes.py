"""Episodes as padded arrays, for writing one's own estimator."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pgjax._core.compiling import Jit
from pgjax._core.tracing import Traced
from pgjax.arguments import (
    MAX_COUNT,
    PyTree,
    any_traced,
    as_count,
    as_function,
    as_key,
    as_params,
    widened,
)
from pgjax.envs.env import Env, require_problem
from pgjax.envs.mdp import MDP
from pgjax.envs.memo import device_copy
from pgjax.estimators.env_walker import EnvWalker, Position, require_sound, with_policy_fault
from pgjax.estimators.simulation import Simulation, read_simulation
from pgjax.estimators.tables import Tables, lay_out
from pgjax.estimators.walker import TableWalker, make_walker
from pgjax.failure import nan_unless, replay, spoiled_unless
from pgjax.hashing import seed_of
from pgjax.policies import Policy, Situations, read_policy, require_valid, situations_of, tabulate
from pgjax.rows import take


class Episodes(NamedTuple):
    """Episodes as arrays [episodes, max_steps].

    After an episode's end, rewards, discounts and log_probs are zero. Observations and actions
    there repeat its first step, so that a policy or a critic is finite on them.

    Attributes:
        log_probs: log π(action | observation). `jax.grad` passes through them to params.
        discounts: γ, or 0 at a true end. An episode that is cut off ends on γ.
        mask: Which steps were taken.
        terminated: [episodes]: whether it came to a true end, which the horizon is too.
        truncated: [episodes]: whether it was cut off at max_steps instead.
    """

    observations: PyTree
    actions: PyTree
    log_probs: jax.Array
    rewards: jax.Array
    next_observations: PyTree
    discounts: jax.Array
    mask: jax.Array
    terminated: jax.Array
    truncated: jax.Array


class _Problem(NamedTuple):
    tables: Tables
    situations: Situations
    policy: Traced


def sample_episodes(
    env: Env | MDP, policy: Policy, key: jax.Array, params: PyTree, *, episodes: int, max_steps: int
) -> Episodes:
    """Runs independent episodes for at most `max_steps` steps each.

    An invalid policy or step raises a ValueError. Under `jit` it makes rewards and log_probs NaN.
    """
    env = require_problem(env)
    shape = as_count("episodes", episodes), as_count("max_steps", max_steps)
    if shape[0] * shape[1] > MAX_COUNT:
        raise ValueError(f"episodes × max_steps must be at most {MAX_COUNT:,}, not {shape}.")
    sample = functools.partial(
        _sample, shape=shape, horizon=min(env.horizon or MAX_COUNT, shape[1] + 1)
    )
    policy, params = as_function(policy), as_params(params)
    if isinstance(env, Env):
        problem: Any = read_simulation(env, policy, params, densities=True)
    else:
        problem = _Problem(_tables(env), situations_of(env), read_policy(policy, params, env))
    inputs = (problem, env.discount, as_key(key), jax.tree.map(widened, params))
    sampled, valid = sample(*inputs)
    if not any_traced((sampled, valid)) and not valid:
        raise ValueError(replay(sample, *inputs)[0])
    return sampled


_tables = device_copy(functools.partial(lay_out, arrivals=True))


@Jit
def _sample(
    problem: _Problem | Simulation,
    discount: jax.Array,
    key: jax.Array,
    params: PyTree,
    *,
    shape: tuple[int, int],
    horizon: int,
) -> tuple[Episodes, jax.Array]:
    walk: Any = _in_env if isinstance(problem, Simulation) else _in_mdp
    steps, valid = walk(problem, seed_of(key), params, shape, horizon)
    mask, goes_on = steps.mask, steps.goes_on
    return Episodes(
        observations=steps.observations,
        actions=steps.actions,
        log_probs=jnp.where(mask | ~valid, spoiled_unless(valid, steps.log_probs), 0),
        rewards=nan_unless(valid, jnp.where(mask, steps.rewards, 0)),
        next_observations=_where(mask, steps.next_observations, steps.observations),
        discounts=jnp.where(goes_on, discount, 0).astype(steps.rewards.dtype),
        mask=mask,
        terminated=~goes_on[:, -1],
        truncated=goes_on[:, -1],
    ), valid


class _Steps(NamedTuple):
    """Arrays [episodes, max_steps]. Only the first two are padded as they must be."""

    observations: PyTree
    actions: PyTree
    log_probs: jax.Array
    rewards: jax.Array
    next_observations: PyTree
    mask: jax.Array
    goes_on: jax.Array


_where = jax.vmap(jax.vmap(optax.tree.where))


def _in_env(
    simulation: Simulation,
    seed: jax.Array,
    params: PyTree,
    shape: tuple[int, int],
    horizon: int,
) -> tuple[_Steps, jax.Array]:
    walker = EnvWalker(simulation, jnp.int32(horizon), jax.lax.stop_gradient(params), None)

    def advance(now: Position, noise: PyTree) -> tuple[Position, PyTree]:
        after, step, action, seen = walker.advance(now, noise)
        # What is seen at the very end is never acted on, so an environment may leave it NaN.
        seen = jax.tree.map(lambda x, y: jnp.where(jnp.isnan(x), y, x), seen, step.observation)
        return after, (step, action, seen, ~walker.ended(after))

    start = walker.reset(seed, jnp.int32(0), shape[0])
    _, walked = jax.lax.scan(
        jax.vmap(advance), start, walker.noise(seed, jnp.int32(1), *shape[::-1])
    )
    steps, actions, seen, goes_on = jax.tree.map(
        lambda x: jax.lax.stop_gradient(x).swapaxes(0, 1), walked
    )
    mask, decisions = walker.taken(steps), (steps.observation, steps.choice, actions)
    firsts = jax.tree.map(lambda x: jnp.broadcast_to(x[:, :1], x.shape), decisions)
    observations, choices, actions = _where(mask, decisions, firsts)
    log_probs = jax.vmap(jax.vmap(functools.partial(walker.actor.log_prob, params)))(
        observations, choices
    )
    status = with_policy_fault(steps.status.max(), ~jnp.isfinite(log_probs).all())
    return _Steps(
        observations, actions, log_probs, steps.reward, seen, mask, goes_on
    ), require_sound(status)


def _in_mdp(
    problem: _Problem,
    seed: jax.Array,
    params: PyTree,
    shape: tuple[int, int],
    horizon: int,
) -> tuple[_Steps, jax.Array]:
    tables, situations, policy = problem
    table = tabulate(policy, params, situations)
    fixed_params, fixed_table = jax.lax.stop_gradient((params, table))
    valid = require_valid(policy, fixed_params, situations, fixed_table)
    walker = make_walker(tables, jnp.exp(fixed_table.log_probs), None)

    slots = _walk(walker, seed, shape[0], min(shape[1], horizon))
    slots = jnp.pad(slots, ((0, 0), (0, shape[1] - slots.shape[1])), mode="edge")
    time = jnp.arange(shape[1], dtype=jnp.int32)[None]
    mask = walker.taken(slots) & (time < horizon)
    goes_on = ~walker.ended(slots) & (time + 1 < horizon)

    # An episode that starts at its end has no first step to repeat.
    likeliest = fixed_table.log_probs[0].argmax().astype(jnp.int32)
    stand_in = situations.states[0] * tables.num_actions + likeliest
    first = jnp.where(mask[:, :1], tables.pair(slots[:, :1]), stand_in)
    pairs = jnp.where(mask, tables.pair(slots), first)
    observations, actions = jnp.divmod(pairs, np.int32(tables.num_actions))
    assert tables.arrivals is not None
    log_probs, seen = take(table.log_probs.ravel(), pairs), take(tables.arrivals, slots)
    return _Steps(
        observations, actions, log_probs, walker.rewards(slots), seen, mask, goes_on
    ), valid


def _walk(walker: TableWalker, seed: jax.Array, episodes: int, steps: int) -> jax.Array:
    """Returns the slot of each step, [episodes, steps]."""
    lanes = episodes + episodes % 2  # Noise comes in pairs.
    start = walker.reset(seed, jnp.int32(0), lanes)
    slots = walker.walk(start, walker.noise(seed, jnp.int32(1), steps, lanes))[1]
    # Transposed once here, or XLA would do it again for every field.
    return jax.lax.optimization_barrier(slots.T[:episodes])
