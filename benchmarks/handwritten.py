"""Exact softmax policy gradients as people write them by hand: in JAX, and in SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, special
from scipy.sparse import linalg

import pgjax

Gradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
Solver = Callable[[sparse.csr_array, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Arrays(NamedTuple):
    transitions: sparse.csr_array  # [S*A, S]
    rewards: np.ndarray  # [S, A]
    start: np.ndarray
    discount: float


def arrays_of(mdp: pgjax.envs.MDP) -> Arrays:
    pairs, next_states, probs, rewards, ends = mdp.outcomes
    shape = (mdp.num_states * mdp.num_actions, mdp.num_states)
    transitions = sparse.csr_array((probs[~ends], (pairs[~ends], next_states[~ends])), shape)
    paid = np.bincount(pairs, probs * rewards, shape[0]).reshape(shape[1], -1)
    return Arrays(transitions, paid, mdp.start, mdp.discount)


def through_a_dense_solve(arrays: Arrays) -> Gradient:
    """It needs JAX's x64 mode."""

    @jax.jit
    @jax.value_and_grad
    def value(logits: jax.Array, transitions: jax.Array) -> jax.Array:
        policy = jax.nn.softmax(logits)
        steps = jnp.einsum("sa,sat->st", policy, transitions)
        matrix = jnp.eye(len(steps)) - arrays.discount * steps
        return arrays.start @ jnp.linalg.solve(matrix, (policy * arrays.rewards).sum(1))

    transitions = jnp.asarray(arrays.transitions.toarray().reshape(*arrays.rewards.shape, -1))
    return lambda logits: value(logits, transitions)


def by_the_theorem(arrays: Arrays, solver: Solver) -> Gradient:
    transitions, rewards, start, discount = arrays
    columns = np.arange(rewards.size, dtype=np.int32)
    offsets = np.arange(0, rewards.size + 1, rewards.shape[1], dtype=np.int32)
    identity = sparse.eye_array(len(start), format="csr")

    def gradient(logits: np.ndarray) -> tuple[float, np.ndarray]:
        policy = special.softmax(logits, axis=1)
        steps = sparse.csr_array((policy.ravel(), columns, offsets)) @ transitions
        v, visits = solver(identity - discount * steps, (policy * rewards).sum(1), start)
        q = rewards + discount * (transitions @ v).reshape(rewards.shape)
        return start @ v, visits[:, None] * policy * (q - v[:, None])

    return gradient


def bicgstab(
    matrix: sparse.csr_array, rewards: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return (
        linalg.bicgstab(matrix, rewards, rtol=1e-12)[0],
        # From zero, a uniform start would break it down: that is an eigenvector of the matrix.
        linalg.bicgstab(matrix.T, start, np.linspace(0, 2, len(start)) * start, rtol=1e-12)[0],
    )


def superlu(
    matrix: sparse.csr_array, rewards: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With the order that SciPy offers for a symmetric pattern, which beats its default here."""
    factors = linalg.splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A")
    return factors.solve(rewards), factors.solve(start, "T")
