"""The natural gradient F⁺∇J, where F = Σ_s μ(s) Σ_a π(a | s) ∇ log π ∇ log πᵀ.

With the scores as the rows of Φ, and W = μπ, the theorem says ∇J = ΦᵀW y for the advantages y. So
F⁺∇J is the shortest x that minimises ‖√W (Φx − y)‖ (Kakade's compatible approximation). LSQR finds
it from products with Φ and Φᵀ, at the square root of the condition number of F. Where W
spans more than that can resolve, a small Φ is formed and fitted directly.
"""

import copy

import numpy as np
import scipy
from jax import numpy as jnp

from pgjax.arguments import PyTree
from pgjax.exact.gradient import FixedPolicy
from pgjax.policies import tabulate

_MOST_ITERATIONS = 20_000
_MOST_COLUMNS, _MOST_ENTRIES = 256, 2**22  # Of a Φ that is formed.
_LEAST_SHARE = 2.0**-1054  # Of the visits. A smaller float64 has under 20 bits.


def natural_gradient(
    policy: FixedPolicy, distribution: np.ndarray, advantages: np.ndarray, damping: float
) -> PyTree:
    """Returns (F + damping I)⁺ ∇J, for ∇J = Σ advantages ∇π."""
    if np.ndim(damping) or not 0 <= damping < np.inf:
        raise ValueError(f"damping must be a number that is at least 0, not {damping!r}.")
    visited, positive = distribution[:, None] >= _LEAST_SHARE, policy.probs > 0
    log_probs, eps = _log_probs(policy), float(jnp.finfo(policy.dtype).eps)
    taken = visited & np.isfinite(log_probs) & ~np.isnan(advantages)
    policy = copy.copy(policy)  # An action whose π has underflowed still has its score.
    policy.probs = np.maximum(policy.probs, taken * np.finfo(float).smallest_subnormal)
    if policy.moves_off_zero(visited & ~taken):
        raise ValueError(
            "The Fisher information is infinite: an action has probability 0, which changes with "
            "params. Keep the probabilities above 0, or use logits."
        )
    y = np.divide(advantages, distribution[:, None], out=np.zeros(taken.shape), where=taken)
    scale = np.abs(y).max() or 1
    y, tolerance = (y / scale).ravel(), max(4 * eps, 1e-14)

    def fit(weights: np.ndarray, x: np.ndarray | None, most: int) -> tuple[np.ndarray, int]:
        """Returns x, and LSQR's reason to stop: 0 or 1 if it is exact, 2 if it is the best."""
        rows = weights.ravel()
        scores = scipy.sparse.linalg.LinearOperator(
            (len(y), policy.layout.size),
            lambda x: rows * policy.scores(x).ravel(),
            lambda u: policy.sum_of_scores((rows * u).reshape(taken.shape)),
            dtype=float,
        )
        stops = {"atol": tolerance, "btol": tolerance, "conlim": 0, "iter_lim": most}
        return scipy.sparse.linalg.lsqr(scores, rows * y, np.sqrt(damping), x0=x, **stops)[:2]

    # Where the scores can match the advantages, as a table's do, the weights do not matter. Without
    # them, a state that is seen once in 10²⁰ episodes gets its answer too.
    x, reason = (None, 7) if damping else fit(taken.astype(float), None, 200)
    if reason > 1 and not damping and (taken & ~positive).any():  # A mask such as a logit of −10⁹.
        x, reason = fit((taken & positive).astype(float), None, 200)
    if reason > 1:
        log_weights = (np.log(np.where(visited, distribution[:, None], 1)) + log_probs)[taken]
        stiff = taken.any() and np.ptp(log_weights) > -2 / 3 * np.log(eps)
        small = policy.layout.size <= min(_MOST_COLUMNS, _MOST_ENTRIES / taken.size)
        if stiff and small and not damping:
            scores = np.stack([policy.scores(e) for e in np.eye(policy.layout.size)], -1)
            largest = np.linalg.norm(scores * taken[..., None], axis=2).max(1, keepdims=True)
            noise = (16 * eps * largest * taken)[taken]
            x = _graded_fit(scores[taken], y[taken.ravel()], log_weights, noise)
            return policy.layout.tree(scale * x)
        weights = np.sqrt(distribution[:, None]) * np.sqrt(policy.probs) * (taken & positive)
        x, reason = fit(weights, x if reason == 2 else None, _MOST_ITERATIONS)
    if reason > 2:
        raise ValueError(
            "The Fisher information is too nearly singular for the natural gradient to be found at "
            f"{policy.dtype}. Pass a larger damping, such as {max(100 * damping, 1e-3):g}."
        )
    assert x is not None
    return policy.layout.tree(scale * x)


def _log_probs(policy: FixedPolicy) -> np.ndarray:
    """log π, or −∞ where the policy gives a probability too near underflow to differentiate."""
    least = 1024 * float(jnp.finfo(policy.dtype).tiny)
    if policy.probs.min() >= least:
        return np.log(policy.probs)
    table = tabulate(*policy.inputs)
    lost = False if table.probs is None else policy.probs < least
    return np.where(lost, -np.inf, np.asarray(table.log_probs, np.float64))


def _graded_fit(
    rows: np.ndarray, y: np.ndarray, log_weights: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """The shortest x that minimises Σ weights (rows · x − y)², however far apart the weights are.

    Gram–Schmidt, heaviest row first, gives rows = L Q. What is left of a row counts as zero once it
    is within its `noise`, so a heavy row has no say in the directions that only light ones span.
    Each normal equation is then divided by the weight of its own pivot (after Hough and Vavasis).
    """
    rows, basis, columns, pivots = rows.copy(), [], [], []
    for _ in range(min(rows.shape)):
        lengths = np.linalg.norm(rows, axis=1)
        rows[lengths <= noise] = 0
        if not len(live := np.flatnonzero(lengths > noise)):
            break
        pivot = live[(log_weights[live] + 2 * np.log(lengths[live])).argmax()]
        basis.append(rows[pivot] / lengths[pivot])
        columns.append(rows @ basis[-1])
        pivots.append(log_weights[pivot] + 2 * np.log(lengths[pivot]))
        rows -= np.outer(columns[-1], basis[-1])
        noise = np.hypot(noise, columns[-1] * noise[pivot] / lengths[pivot])
    if not basis:
        return np.zeros(rows.shape[1])
    lower = np.array(columns)  # Lᵀ
    weighted = lower * np.exp(np.where(lower == 0, 0, log_weights - np.array(pivots)[:, None]))
    return np.linalg.solve(weighted @ lower.T, weighted @ y) @ np.array(basis)
