"""The natural gradient F⁺∇J, where F = Σ_s μ(s) Σ_a π(a | s) ∇ log π ∇ log πᵀ.

With the scores as the rows of Φ, and W = μπ, the theorem says ∇J = ΦᵀW y for the advantages y. So
F⁺∇J is the shortest x that minimises ‖√W (Φx − y)‖ (Kakade's compatible approximation). LSQR finds
it from products with Φ and Φᵀ, at the square root of the condition number of F.
"""

import numpy as np
import scipy
from jax import numpy as jnp

from pgjax.arguments import PyTree
from pgjax.exact.gradient import FixedPolicy

_MOST_ITERATIONS = 20_000


def natural_gradient(
    policy: FixedPolicy, distribution: np.ndarray, advantages: np.ndarray, damping: float
) -> PyTree:
    """Returns (F + damping I)⁺ ∇J, for ∇J = Σ advantages ∇π."""
    if np.ndim(damping) or not 0 <= damping < np.inf:
        raise ValueError(f"damping must be a number that is at least 0, not {damping!r}.")
    taken = (distribution[:, None] > 0) & (policy.probs > 0)
    if policy.moves_off_zero((distribution[:, None] > 0) & ~taken):
        raise ValueError(
            "The Fisher information is infinite: an action has probability 0, which changes with "
            "params. Keep the probabilities above 0, or use logits."
        )
    y = np.divide(advantages, distribution[:, None], out=np.zeros(taken.shape), where=taken)
    scale = np.abs(y).max() or 1
    y, tolerance = (y / scale).ravel(), max(4 * float(jnp.finfo(policy.dtype).eps), 1e-14)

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
    if reason > 1:
        weights = np.sqrt(distribution[:, None] * policy.probs)
        x, reason = fit(weights, x if reason == 2 else None, _MOST_ITERATIONS)
    if reason > 2:
        raise ValueError(
            "The Fisher information is too nearly singular for the natural gradient to be found at "
            f"{policy.dtype}. Pass a larger damping, such as {max(100 * damping, 1e-3):g}."
        )
    assert x is not None
    return policy.layout.tree(scale * x)
