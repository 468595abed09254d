"""Episodes as padded arrays, for writing one's own estimator."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pgjax.arguments import MAX_COUNT, PyTree, any_traced, as_count, as_key, as_params, as_pytree
from pgjax.envs.mdp import MDP, require_mdp
from pgjax.envs.memo import device_copy
from pgjax.estimators.tables import Tables, device_tables
from pgjax.estimators.walker import TableWalker, make_walker
from pgjax.failure import nan_unless, replay, spoiled_unless
from pgjax.hashing import seed_of
from pgjax.policies import Policy, Situations, require_valid, situations_of, tabulate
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

    observations: jax.Array
    actions: jax.Array
    log_probs: jax.Array
    rewards: jax.Array
    next_observations: jax.Array
    discounts: jax.Array
    mask: jax.Array
    terminated: jax.Array
    truncated: jax.Array


class _Problem(NamedTuple):
    tables: Tables
    situations: Situations
    discount: jax.Array


def sample_episodes(
    env: MDP, policy: Policy, key: jax.Array, params: PyTree, *, episodes: int, max_steps: int
) -> Episodes:
    """Runs independent episodes for at most `max_steps` steps each.

    An invalid policy raises a ValueError. Under `jit` it makes the rewards and log_probs NaN.
    """
    mdp, shape = (
        require_mdp(env),
        (as_count("episodes", episodes), as_count("max_steps", max_steps)),
    )
    if shape[0] * shape[1] > MAX_COUNT:
        raise ValueError(f"episodes × max_steps must be at most {MAX_COUNT:,}, not {shape}.")
    sample = functools.partial(
        _sample, shape=shape, horizon=min(mdp.horizon or MAX_COUNT, shape[1] + 1)
    )
    inputs = (_on_device(mdp), as_pytree(policy), as_key(key), as_params(params))
    sampled, valid = sample(*inputs)
    if not any_traced((sampled, valid)) and not valid:
        raise ValueError(replay(sample, *inputs)[0])
    return sampled


@device_copy
def _on_device(mdp: MDP) -> _Problem:
    discount = jax.device_put(np.float64(mdp.discount))
    return _Problem(device_tables(mdp, arrivals=True), situations_of(mdp), discount)


@functools.partial(jax.jit, static_argnames=("shape", "horizon"))
def _sample(
    problem: _Problem,
    policy: Policy,
    key: jax.Array,
    params: PyTree,
    shape: tuple[int, int],
    horizon: int,
) -> tuple[Episodes, jax.Array]:
    tables, situations, discount = problem
    table = tabulate(policy, params, situations, tables.num_actions)
    fixed_params, fixed_table = jax.lax.stop_gradient((params, table))
    valid = require_valid(policy, fixed_params, situations, fixed_table)
    walker = make_walker(tables, jnp.exp(fixed_table.log_probs), None)

    slots = _walk(walker, seed_of(key), shape[0], min(shape[1], horizon))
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
    log_probs = spoiled_unless(valid, take(table.log_probs.ravel(), pairs))
    assert tables.arrivals is not None
    return Episodes(
        observations=observations,
        actions=actions,
        log_probs=jnp.where(mask | ~valid, log_probs, 0),
        rewards=nan_unless(valid, jnp.where(mask, walker.rewards(slots), 0)),
        next_observations=jnp.where(mask, take(tables.arrivals, slots), observations),
        discounts=jnp.where(goes_on, discount, 0),
        mask=mask,
        terminated=~goes_on[:, -1],
        truncated=goes_on[:, -1],
    ), valid


def _walk(walker: TableWalker, seed: jax.Array, episodes: int, steps: int) -> jax.Array:
    """Returns the slot of each step, [episodes, steps]."""
    lanes = episodes + episodes % 2  # Noise comes in pairs.
    start = walker.reset(seed, jnp.int32(0), lanes)
    slots = walker.walk(start, walker.noise(seed, jnp.int32(1), steps, lanes))[1]
    # Transposed once here, or XLA would do it again for every field.
    return jax.lax.optimization_barrier(slots.T[:episodes])
